"""Configuration shared by all training jobs."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from unveil.files.config import UnitInterval


@dataclass(frozen=True)
class StageConfig:
    steps: PositiveInt  # With --steps or --minutes, this stage's weight in the split.
    optimizer: Literal["adamw", "adam", "muon"] = "adamw"
    rate: PositiveFloat = 1e-4  # Peak learning rate.
    weight_decay: NonNegativeFloat = 0.0
    warmup_fraction: UnitInterval = 0.0  # Initial linear increase of the learning rate from zero.
    decay_fraction: UnitInterval = 0.0  # Final linear decrease to zero.
    compile: bool = False  # torch.compile: takes minutes, which --minutes excludes.

    def get_learning_rate(self, progress: float) -> float:
        """The learning rate at `progress`, which runs from 0 to 1 over the stage."""
        warmup_scale = progress / self.warmup_fraction if self.warmup_fraction else 1.0
        decay_scale = (1 - progress) / self.decay_fraction if self.decay_fraction else 1.0
        return self.rate * max(0.01, min(1.0, warmup_scale, decay_scale))


@dataclass(frozen=True)
class TrainerConfig:
    seed: NonNegativeInt = 0
    batch: PositiveInt = 8  # Global batch size.
    cpu_batch: PositiveInt = 8  # Maximum micro-batch size on a CPU; gradients are accumulated.
    accelerator: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"] = "auto"
    workers: NonNegativeInt | None = None  # Loader processes for each device; by default 4 on a GPU, else 0.
    reuse: PositiveInt = 1  # Data echoing factor: steps per sample, for input-bound training.
    ema_decay: Annotated[float, Field(ge=0, lt=1)] = 0.999
    max_grad_norm: NonNegativeFloat = 0.0  # 0 disables gradient clipping.
    validate_every: PositiveInt = 5000  # Steps.
    checkpoint_seconds: NonNegativeFloat = 60.0
    clock: Literal["wall", "cpu"] = "wall"  # What --minutes counts. CPU time excludes loader processes.
