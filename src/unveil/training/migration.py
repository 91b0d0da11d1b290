"""Format 1 of training runs and exported models: its setting and tensor names, migrated on load."""

from collections.abc import Container, Mapping
from typing import Any

from unveil.files.config import rename_keys
from unveil.files.identity import CONTENT_KEY

# The keys of both jobs' runs. See `rename_keys` for the syntax.
SETTING_NAMES = {
    "decoded": "decoded_fraction",
    "recogniser": "classifier",
    "recogniser_batch": "classifier_batch_size",
    "recognition": "classification",
    "smallest_crop": "min_crop_size",
    "unlabelled": "label_dropout_prob",
    "prompt_width": "prompt_dim",
    "network.layers": "layers_per_block",
    "autoencoder.codes": "codebook_size",
    "autoencoder.latent": "latent_channels",
    "autoencoder.patch": "patch_size",
    "autoencoder.vector": "flat_latent_dim",
    "loss.features_zoom": "features_scale_factor",
    "loss.lpips_crop": "lpips_crop_size",
    "loss.vgg_crop": "vgg_crop_size",
    "loss.vgg_share": "vgg_batch_fraction",
    "optimiser": "optimizer",
    "warmup": "warmup_fraction",
    "decay": "decay_fraction",
    "trainer.average": "ema_decay",
    "trainer.clip": "max_grad_norm",
    "prompt.size": "dim",
    "prompt.tokens": "num_tokens",
    "prompt.predicts": "prediction_type",
    "loss.matched": "tone_matched_rms",
}
STATE_NAMES = {"best_merit": "best_selection_metric"}
TENSOR_NAMES = {
    "places": "position_embedding",
    "enlarge": "upsample",
    "across": "token_mixing",
    "centre": "input_mean",
    "spread": "input_std",
    "joins": "zero_convs",
    "loss.critic": "discriminator",
    "former": "promptformer",
    "truth_encoder": "target_encoder",
    "widen": "down_proj",
    "narrow": "up_proj",
    "decide": "classifier",
    "start": "initial_noise",
}


def migrate_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    migrated = rename_keys(settings, SETTING_NAMES)
    if "options" in settings:  # A factory's keyword arguments may have any name.
        migrated["options"] = settings["options"]
    if migrated.get("network", {}).get("condition") == "folder":
        migrated["network"]["condition"] = "external"
    if isinstance(migrated.get("data"), str):  # An NLOS run's digest.
        migrated[CONTENT_KEY] = {"inputs": migrated.pop("data")}
    return migrated


def migrate_weights(weights: Mapping[str, Any], current_names: Container[str]) -> dict[str, Any]:
    """Rename the tensors that are not in `current_names`. A resumed format 1 run can hold both kinds."""
    outdated = {name: tensor for name, tensor in weights.items() if name not in current_names}
    current = {name: tensor for name, tensor in weights.items() if name in current_names}
    return current | rename_keys(outdated, TENSOR_NAMES)
