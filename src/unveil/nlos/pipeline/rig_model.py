"""The stages from a rig's geometry alone: the model-based solver, then the shipped networks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unveil.files.errors import UsageError
from unveil.nlos.common.serialization import SHIPPED_DIRECTORY
from unveil.nlos.data.scenes import build_mean_scene
from unveil.nlos.data.walls import Crop, WallSource, get_wall_name
from unveil.nlos.physics.rig import Rig, RigSource, load_rig
from unveil.nlos.pipeline.model import Model
from unveil.nlos.pipeline.model_directory import find_learned_stages
from unveil.nlos.pipeline.stages import Pipeline, PreparedWall


@dataclass
class RigModel(Pipeline):
    """The solver runs in `prepare_wall`, so a prepared wall is already the linear stage's scene."""

    rig: Rig

    def __post_init__(self) -> None:
        self.learned = find_learned_stages(SHIPPED_DIRECTORY)
        self.mean_scene = build_mean_scene(self.rig.screen)

    @property
    def scene_size(self) -> tuple[int, int]:
        return self.rig.screen.pixels

    def prepare_wall(
        self, source: WallSource, crop: Crop | None = None, force: bool = False, allow_black: bool = False
    ) -> PreparedWall:
        from unveil.nlos.model_based.solver import solve_wall  # Deferred: it imports SciPy.

        (scene, anchor), messages = solve_wall(source, self.rig, crop, force)
        if anchor != self.rig.anchor and not messages:
            coordinates = ", ".join(f"{value:.4f}" for value in anchor)
            messages.append(f"{get_wall_name(source)}: refined anchor = [{coordinates}]")
        return PreparedWall(scene, messages)

    def estimate_scenes(self, walls: np.ndarray) -> np.ndarray:
        return walls


def load_pipeline(model: Model | str | Path | None, rig: RigSource | None) -> Pipeline:
    if (model is None) == (rig is None):
        raise UsageError("give either --model, from unveil nlos fit, or --rig, and not both")
    return Model.load(model) if model is not None else RigModel(load_rig(rig or ""))
