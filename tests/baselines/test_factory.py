"""The factory contract, and the built-in networks at tiny sizes."""

from importlib.util import find_spec

import pytest
import torch

from unveil.baselines.factory import FactoryNetwork
from unveil.baselines.trust import BUILT_IN_FACTORIES, TRUST_VARIABLE, check_factory_trusted
from unveil.files.errors import ConfigError, ModelError
from unveil.files.identity import diff_settings
from unveil.training.migration import migrate_settings

TINY_OPTIONS = {
    "restorers:build_nafnet": {"width": 4, "enc_blk_nums": [1], "middle_blk_num": 1, "dec_blk_nums": [1]},
    "restorers:build_restormer": {"dim": 4, "num_blocks": [1, 0, 0, 1], "num_refinement_blocks": 0},
    "restorers:build_swinir": {"embed_dim": 4, "depths": [2], "num_heads": [1]},
    "restorers:build_uformer": {"embed_dim": 2, "depths": [1] * 9, "win_size": 2},
    "sr3:build_sr3": {"widths": [8, 8], "layers_per_block": 1, "sampling_steps": 2},
}


@pytest.mark.parametrize("factory", sorted(BUILT_IN_FACTORIES))
def test_built_in_network_preserves_any_size_and_trains_every_parameter(factory):
    if "restormer" in factory and not find_spec("spandrel_extra_arches"):
        pytest.skip("needs the restormer extra")
    torch.manual_seed(0)
    network = FactoryNetwork(factory, TINY_OPTIONS[factory.removeprefix("unveil.baselines.")]).eval()
    images = torch.rand(2, 3, 5, 19)
    output = network(images)
    assert output.shape == images.shape
    assert torch.allclose(network(images[1:]), output[1:], atol=1e-3)
    (network.compute_losses(images, images)["diffusion"] if network.defines_loss else output.sum()).backward()
    assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []


@pytest.mark.parametrize("prediction_type", ["epsilon", "v_prediction"])
def test_sr3_with_exact_denoiser_has_zero_loss_and_recovers_target(prediction_type):
    options = TINY_OPTIONS["sr3:build_sr3"] | {"prediction_type": prediction_type}
    sr3 = FactoryNetwork("unveil.baselines.sr3:build_sr3", options).module

    def predict_exactly(noisy, timesteps, inputs):
        alpha, clean = sr3.scheduler.alphas_cumprod[timesteps].view(-1, 1, 1, 1), 2 * inputs - 1
        noise = (noisy - alpha.sqrt() * clean) / (1 - alpha).sqrt()
        return noise if prediction_type == "epsilon" else alpha.sqrt() * noise - (1 - alpha).sqrt() * clean

    torch.manual_seed(0)
    sr3._predict_target, images = predict_exactly, torch.rand(4, 3, 8, 8)
    assert sr3.compute_losses(images, images)["diffusion"] < 1e-6
    assert torch.allclose(sr3(images), images, atol=1e-3)


def test_padding_is_cropped_from_output():
    network = FactoryNetwork("torch.nn:PReLU")
    network.module.size_multiple, network.module.requires_square, shapes = 8, True, []
    network.module.register_forward_hook(lambda module, inputs, output: shapes.append(output.shape))
    images = torch.rand(1, 3, 3, 10)
    assert torch.equal(network(images), images) and shapes == [(1, 3, 16, 16)]


@pytest.mark.parametrize(
    ("factory", "options", "message"),
    [
        ("missing_package:build", {}, "cannot import factory missing_package:build"),
        ("torch.nn:Missing", {}, "cannot import"),
        ("torch.nn:PReLU", {"widht": 1}, "widht"),
        ("builtins:dict", {}, "must return a torch.nn.Module, got dict"),
        ("torch.nn:ReLU", {}, "no parameters"),
        ("torch.nn:LazyConv2d", {"out_channels": 1, "kernel_size": 1}, r"\(1, 3, 4, 4\), got \(1, 1, 4, 4\)"),
    ],
)
def test_invalid_factory_raises_config_error(factory, options, message):
    with pytest.raises(ConfigError, match=message):
        FactoryNetwork(factory, options)(torch.rand(1, 3, 4, 4))


def test_only_built_in_or_listed_factories_are_trusted(monkeypatch):
    monkeypatch.setenv(TRUST_VARIABLE, "first:build, second:build_network")
    for factory in (*BUILT_IN_FACTORIES, "first:build", "second:build_network"):
        check_factory_trusted(factory, "model")
    for factory in ("second:build", "unveil.baselines.restorers:Path"):
        with pytest.raises(ModelError, match=f"{TRUST_VARIABLE}={factory}"):
            check_factory_trusted(factory, "model")


def test_options_are_not_migrated_and_added_option_changes_run_identity():
    stored = {"options": {"decay": 1}}
    assert migrate_settings(stored) == stored
    assert diff_settings(stored, stored) == []
    assert diff_settings(stored, {"options": {"decay": 1, "width": 2}})
