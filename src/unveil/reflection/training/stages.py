"""The paper's three stages: prompt pre-training, the diffusion models alone, and joint training."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F

from unveil.reflection.factory_model import FactoryModel
from unveil.reflection.promptrr.model import FrozenFeatures, PreparedInput, PromptRR
from unveil.reflection.synthesis.example import Crops
from unveil.reflection.synthesis.loading.sampler import CropSampler
from unveil.reflection.synthesis.renderer import render_batch
from unveil.reflection.training.losses import PerceptualLoss, compute_image_losses
from unveil.reflection.training.presets import LossConfig, ReflectionConfig
from unveil.reflection.training.validation import Validator
from unveil.training.stage import Stage

type Losses = dict[str, Tensor]


class TrainingBatch(NamedTuple):
    """A rendered `Batch`, with the features that need not be computed again when it is reused."""

    blended: Tensor
    transmission: Tensor
    has_reflection: Tensor
    frozen: FrozenFeatures


@dataclass(frozen=True)
class PromptRRLosses:
    model: PromptRR
    weights: LossConfig
    perceptual_loss: PerceptualLoss | None

    def compute_pretrain_losses(self, batch: TrainingBatch) -> Losses:
        """Eq. 6: restore with prompts encoded from the target."""
        inputs = self.model.prepare_input(batch.blended, batch.frozen)
        return self._compute_output_losses(
            inputs, self.model.encode_target_prompts(inputs, batch.transmission), batch
        )

    def compute_diffusion_losses(self, batch: TrainingBatch) -> Losses:
        """Eq. 7: generate those prompts from the photo alone."""
        model, inputs = self.model, self.model.prepare_input(batch.blended, batch.frozen)
        condition, target = (
            model.encode_condition(inputs),
            model.encode_target_prompts(inputs, batch.transmission),
        )
        return {"diffusion": model.generator.compute_loss(condition, target)}

    def compute_joint_losses(self, batch: TrainingBatch) -> Losses:
        """Eq. 9: restore with generated prompts. Gradients pass through every reverse step."""
        model, inputs = self.model, self.model.prepare_input(batch.blended, batch.frozen)
        if isinstance(model, FactoryModel) and model.network.defines_loss:
            return model.network.compute_losses(batch.blended, batch.transmission)
        if not model.config.prompt.enabled:
            return self._compute_output_losses(inputs, None, batch)
        prompts = model.generator(condition := model.encode_condition(inputs))
        loss = model.generator.compute_loss(
            condition, model.encode_target_prompts(inputs, batch.transmission), prompts
        )
        losses = self._compute_output_losses(inputs, prompts, batch)
        return losses | {"diffusion": self.weights.diffusion * loss}

    def _compute_output_losses(
        self, inputs: PreparedInput, prompts: Tensor | None, batch: TrainingBatch
    ) -> Losses:
        _, target, has_reflection, _ = batch
        transmission, logit = self.model.restore_image(inputs, prompts)
        losses = compute_image_losses(self.weights, transmission, target, self.perceptual_loss)
        if logit is not None:
            losses["gate"] = self.weights.gate * F.binary_cross_entropy_with_logits(logit, has_reflection)
        return losses


def build_stages(
    model: PromptRR, config: ReflectionConfig, sampler: CropSampler, validator: Validator, finetune: bool
) -> list[Stage]:
    losses = PromptRRLosses(model, config.loss, PerceptualLoss() if config.loss.perceptual else None)
    samplers = [partial(sampler.sample_crops, size=size) for size in config.data.patch_sizes]

    def prepare_batch(crops: Crops[Tensor]) -> TrainingBatch:
        if losses.perceptual_loss is not None:  # It is outside the model, so the trainer does not move it.
            losses.perceptual_loss.to(crops.scene.device)
        batch = render_batch(config.data, crops)
        # Otherwise they are better computed in the step, under autocast and torch.compile.
        is_reused = config.trainer.reuse > 1
        return TrainingBatch(*batch, model.extract_frozen_features(batch[0]) if is_reused else {})

    restorer: list[nn.Module]
    if isinstance(model, FactoryModel):
        restorer = [model.network]
    else:
        restorer = [x for x in (model.promptformer, model.head, model.gate) if x is not None]
    scales: dict[str, float] = {}
    for name, encoder in model.dinov2_encoders.items():
        restorer += encoder.trainable_modules
        scales |= {f"{name}.{layer}.": scale for layer, scale in encoder.learning_rate_scales.items()}

    def create_stage(
        name: str, modules: list[nn.Module], compute_losses: Callable[[TrainingBatch], Losses]
    ) -> Stage:
        validate = partial(validator, "target" if name == "pretrain" else "generated")
        stage_config = getattr(config, name)
        return Stage(name, stage_config, modules, samplers, compute_losses, validate, prepare_batch, scales)

    generator: list[nn.Module] = [model.generator] if model.config.prompt.enabled else []
    joint = create_stage(
        "finetune" if finetune else "joint", restorer + generator, losses.compute_joint_losses
    )
    if finetune or not generator:
        return [joint]
    return [
        create_stage("pretrain", [*restorer, model.target_encoder], losses.compute_pretrain_losses),
        create_stage("diffusion", generator, losses.compute_diffusion_losses),
        joint,
    ]
