"""A calibrated model: reads and corrects walls, and saves and loads its stages."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np

from unveil.files.atomic import atomic_directory, write_atomic
from unveil.files.digests import hash_file
from unveil.files.errors import ImageError, ModelError
from unveil.nlos.coarse.config import CoarseMetadata, CoarseScore
from unveil.nlos.common.graph import GRAPH_DIRECTORY
from unveil.nlos.common.serialization import (
    SHIPPED_DIRECTORY,
    read_arrays,
    read_config,
    save_tensors,
    wrap_load_errors,
)
from unveil.nlos.data.ambient_light import describe_uncorrected_walls, read_ambient_corrected
from unveil.nlos.data.mismatch import report_mismatch
from unveil.nlos.data.walls import Crop, Framing, WallSource, get_wall_name
from unveil.nlos.fine.spread import SpreadCalibration
from unveil.nlos.linear.nuisance import NuisanceModel
from unveil.nlos.linear.ridge import LinearConfig, LinearStage
from unveil.nlos.linear.wall_correction import WallLimits, correct_wall
from unveil.nlos.pipeline.model_directory import (
    StageName,
    check_fine_replaceable,
    find_learned_stages,
    get_stage_path,
    hash_stage,
)
from unveil.nlos.pipeline.stages import Pipeline, PreparedWall, SpreadFunction

# Accepted ratio of a wall's mean intensity to the calibration maximum. Outside it, the units differ.
BRIGHTNESS_RANGE = (1e-4, 20)
MIN_REPORTED_SHIFT = 0.015  # As a fraction of the frame. Smaller estimates also occur with a fixed camera.

# Reader threads would otherwise each build the cached estimators.
_CORRECTION_LOCK = threading.Lock()


@dataclass(frozen=True)
class HeldOutScore:
    """Mean PSNR in dB over `count` pairs, each estimated with itself left out of the regression."""

    count: int
    psnr: float
    mean_image_psnr: float
    patterns_only: bool

    @property
    def informative(self) -> bool:
        """Whether the gain exceeds chance and the bias of a small sample's mean image."""
        return self.psnr - self.mean_image_psnr > 0.5 + 10 / self.count


@dataclass(frozen=True)
class ModelConfig:
    framing: Framing
    linear: LinearConfig
    score: HeldOutScore | None = None
    brightest: float | None = None  # The mean light of the brightest sampled calibration wall.
    source: str = ""  # A digest of the calibration files, which lets `fit` reuse the stage.
    # The `source` of each learned stage that was kept when the linear stage was refitted, by `hash_stage`.
    stage_sources: dict[str, str] = field(default_factory=dict)
    limits: WallLimits | None = None  # Format 1 has none, so its walls are neither corrected nor tested.


@dataclass
class Model(Pipeline):
    config: ModelConfig
    linear: LinearStage
    mean_scene: np.ndarray  # The baseline prediction.
    fitted: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))  # `hash_file` of each wall.
    ambient: np.ndarray | None = None  # The wall under a black screen, if `capture` took the pairs.
    learned: dict[str, Path] = field(default_factory=dict)

    @property
    def scene_size(self) -> tuple[int, int]:
        return self.config.linear.scene_size

    @property
    def stale_stages(self) -> list[str]:
        """The learned stages that were trained on other pairs than the linear stage."""
        sources, source = self.config.stage_sources, self.config.source
        paths = self.learned.items() if sources else ()
        return [stage for stage, path in paths if sources.get(hash_stage(path), source) != source]

    @cached_property
    def nuisance(self) -> NuisanceModel:
        return NuisanceModel(self.linear, self.config.framing.grid)

    @cached_property
    def coarse_score(self) -> CoarseScore | None:
        """None if the stage is stale, since its score was measured against another linear stage."""
        path = self.learned.get(StageName.COARSE)
        is_current = path and StageName.COARSE not in self.stale_stages
        return read_config(path, CoarseMetadata).score if path and is_current else None

    @property
    def default_stage(self) -> str:
        """Linear or coarse, whichever has the higher held-out PSNR."""
        score = self.coarse_score
        return "coarse" if score and score.psnr > score.linear_psnr else "linear"

    @cached_property
    def predict_spread(self) -> SpreadFunction | None:
        calibration = SpreadCalibration.load(self.learned[StageName.FINE])
        if calibration is None or self.linear.error_variance is None:
            return None
        return partial(calibration.predict_std, linear_variance=self.linear.error_variance)

    def build_warnings(self, stage: str, walls: Sequence[Path] = ()) -> list[str]:
        """Messages for stale stages up to `stage`, and for `walls` that get no ambient correction."""
        messages = [
            f"The {name} stage was trained on other pairs than the linear stage, so it is not the default. "
            f"To retrain it, run unveil nlos fit --stage {name} --overwrite"
            for name in self.stale_stages
            if name in self.stages[: self.stages.index(stage) + 1]
        ]
        if self.config.limits:
            return messages
        messages.append(
            "This model is from an earlier version, so walls are not tested or corrected for a change of "
            "light or a moved camera. To upgrade it, repeat unveil nlos fit with --stage linear --overwrite"
        )
        return messages + ([] if self.ambient is None else describe_uncorrected_walls(walls))

    def read_wall(
        self, source: WallSource, crop: Crop | None = None, allow_black: bool = False
    ) -> np.ndarray:
        """Camera values on the model's grid."""
        gamma = self.config.linear.camera_gamma
        measurement = read_ambient_corrected(self.config.framing, self.ambient, source, crop, allow_black)
        wall = measurement.to_camera_values(gamma)
        if self.config.brightest:
            ratio = compute_mean_intensity(wall, gamma) / self.config.brightest
            if ratio > BRIGHTNESS_RANGE[1] or (ratio < BRIGHTNESS_RANGE[0] and not allow_black):
                raise ImageError(
                    f"{get_wall_name(source)}: has {ratio:.2g} times the light of the brightest calibration "
                    "photo; use the calibration's exposure and units"
                )
        return wall

    def prepare_wall(
        self, source: WallSource, crop: Crop | None = None, force: bool = False, allow_black: bool = False
    ) -> PreparedWall:
        """Read a wall, and correct it to the calibration's ambient light and camera position."""
        wall, name = self.read_wall(source, crop, allow_black), get_wall_name(source)
        if self.config.limits is None:
            return PreparedWall(wall, [])
        with _CORRECTION_LOCK:
            values, (down, right), mismatch = correct_wall(self.nuisance, self.config.limits, wall)
        if mismatch:
            return PreparedWall(values, [report_mismatch(name, "calibration", mismatch, force)])
        if (distance := float(np.hypot(down, right))) >= MIN_REPORTED_SHIFT:
            return PreparedWall(values, [f"{name}: corrected a camera shift of {distance:.1%} of the frame"])
        return PreparedWall(values, [])

    def estimate_scenes(self, walls: np.ndarray) -> np.ndarray:
        return self.linear(walls)

    def was_fitted_on(self, paths: Sequence[Path]) -> np.ndarray:
        """Return whether each wall file's content hash is in the calibration set."""
        return np.isin(np.array([hash_file(path) for path in paths], np.uint64), self.fitted)

    def save(self, directory: str | Path) -> None:
        tensors = {item.name: getattr(self.linear, item.name) for item in fields(LinearStage)[1:]}
        tensors |= {"mean_scene": self.mean_scene, "fitted": self.fitted}
        tensors["ambient"] = self.ambient
        tensors = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        save_tensors(get_stage_path(directory, StageName.LINEAR), self.config, tensors)
        if coarse_path := self.learned.get(StageName.COARSE):
            write_atomic(get_stage_path(directory, StageName.COARSE), coarse_path.read_bytes())
        if fine_path := self.learned.get(StageName.FINE):
            check_fine_replaceable(directory)
            with atomic_directory(get_stage_path(directory, StageName.FINE)) as temporary:
                for path in fine_path.iterdir():
                    path.copy_into(temporary)
        for source_directory in {path.parent for path in self.learned.values()} - {SHIPPED_DIRECTORY}:
            for path in (source_directory / GRAPH_DIRECTORY).glob("*.*"):
                write_atomic(Path(directory, GRAPH_DIRECTORY, path.name), path.read_bytes())

    @classmethod
    def load(cls, directory: str | Path | Self) -> Model:
        if isinstance(directory, Model):
            return directory
        path = get_stage_path(directory, StageName.LINEAR)
        if not path.is_file():
            raise ModelError(f"{directory}: not a model directory (no {path.name}); run unveil nlos fit")
        config, tensors = read_config(path, ModelConfig), read_arrays(path)
        with wrap_load_errors(path):
            extra_tensors = tensors.pop("mean_scene"), tensors.pop("fitted"), tensors.pop("ambient", None)
            linear = LinearStage(config.linear, **tensors)
            return cls(config, linear, *extra_tensors, find_learned_stages(directory))


def compute_mean_intensity(wall: np.ndarray, gamma: float) -> float:
    return float(np.mean(wall[::4, ::4] ** gamma))
