"""Running the stages, whether the linear one is calibrated or geometric. Networks are loaded lazily."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unveil.files.errors import UsageError
from unveil.nlos.coarse.inference import CoarseStage, load_coarse_stage
from unveil.nlos.common.serialization import read_config
from unveil.nlos.data.walls import Crop, WallSource, parse_crop
from unveil.nlos.fine.config import CONTROL_FILE, FineConfig
from unveil.nlos.fine.inference import ConditionedSampler, FineStage, load_fine_stage
from unveil.nlos.pipeline.model_directory import StageName, check_stage

SpreadFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]  # The samples' mean and variance to σ.


class PreparedWall(NamedTuple):
    values: np.ndarray  # H×W×3
    messages: list[str]  # For the user.


class Pipeline(ABC):
    learned: dict[str, Path]  # The path of each learned stage.
    mean_scene: np.ndarray  # The baseline prediction.

    @property
    @abstractmethod
    def scene_size(self) -> tuple[int, int]: ...

    @abstractmethod
    def prepare_wall(
        self, source: WallSource, crop: Crop | None = None, force: bool = False, allow_black: bool = False
    ) -> PreparedWall:
        """Read a wall. If it does not fit, raise `WallMismatchError`, or with `force` add a message."""

    @abstractmethod
    def estimate_scenes(self, walls: np.ndarray) -> np.ndarray:
        """The linear stage's scenes for stacked `prepare_wall` values."""

    @property
    def stages(self) -> tuple[str, ...]:
        return "linear", *self.learned

    @property
    def default_stage(self) -> str:
        return "linear"

    @property
    def predict_spread(self) -> SpreadFunction | None:
        """None if the fine stage's error is not calibrated."""
        return None

    @cached_property
    def condition(self) -> str | None:
        """What the fine stage starts from: "coarse", "wall" or "external"."""
        path = self.learned.get(StageName.FINE)
        return read_config(path / CONTROL_FILE, FineConfig).condition if path else None

    @cached_property
    def coarse(self) -> CoarseStage:
        return load_coarse_stage(self.learned[StageName.COARSE])

    @cached_property
    def fine(self) -> FineStage:
        return load_fine_stage(self.learned[StageName.FINE])

    def select_stage(self, stage: str | None) -> str:
        """Validate `stage`. None selects `default_stage`."""
        check_stage(stage)
        stage = stage or self.default_stage
        if stage not in self.stages:
            raise UsageError(f"the model has no {stage} stage; train it with unveil nlos fit --stage {stage}")
        return stage

    def build_warnings(self, stage: str, walls: Sequence[Path] = ()) -> list[str]:
        return []

    def reconstruct(
        self,
        wall: WallSource,
        stage: str | None = None,
        crop: Crop | None = None,
        seed: int = 0,
        force: bool = False,
    ) -> np.ndarray:
        """The H×W×3 scene in 0–1 behind one wall photo, or behind an array of linear light.

        A wall that does not fit raises `WallMismatchError`, unless `force` is set.
        """
        stage, walls = self.select_stage(stage), self.prepare_wall(wall, parse_crop(crop), force).values[None]
        results = self.run_stages(walls, stage)
        if stage == StageName.FINE:
            return self.create_sampler(walls, results).sample_images(seed)[0]
        return results[stage][0]

    def run_stages(self, walls: np.ndarray, stage: str) -> dict[str, np.ndarray]:
        """The N×H×W×3 scenes of each faithful stage up to `stage`, for stacked `prepare_wall` values."""
        results = {"linear": self.estimate_scenes(walls)}
        if stage != StageName.LINEAR and StageName.COARSE in self.learned:
            results["coarse"] = self.coarse.reconstruct(walls, results["linear"])
        return results

    def create_sampler(
        self, walls: np.ndarray, results: dict[str, np.ndarray], coarse_images: np.ndarray | None = None
    ) -> ConditionedSampler:
        """Condition the fine stage on `walls`. `results` holds the earlier stages' outputs."""
        sources = {"wall": walls, "coarse": results.get("coarse"), "external": coarse_images}
        if (condition_images := sources[str(self.condition)]) is None:
            raise UsageError("the fine stage needs coarse images, from a coarse stage or --coarse-images")
        # Noise is seeded by the wall's pixels, so results are independent of file name and batch.
        keys = [zlib.crc32(np.rint(wall * 255).astype(np.int64).tobytes()) for wall in walls]
        return self.fine.create_sampler(condition_images, keys, self.scene_size)
