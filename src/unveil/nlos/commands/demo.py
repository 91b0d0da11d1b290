"""`demo`: simulate wall photos of the bundled scenes with the `plate` rig, and reconstruct them."""

from pathlib import Path

import numpy as np

from unveil.images.batch import BatchResult
from unveil.images.srgb_io import read_srgb
from unveil.nlos.commands.evaluate import Evaluation, evaluate
from unveil.nlos.commands.reconstruct import reconstruct
from unveil.nlos.commands.simulate import simulate
from unveil.nlos.common.serialization import SHIPPED_DIRECTORY
from unveil.nlos.pipeline.model_directory import find_learned_stages, get_stage_path
from unveil.nlos.pipeline.provenance import write_sample
from unveil.nlos.training.linear import derive_model

SCENE_DIRECTORY = Path(__file__).parents[1] / "demo_scenes"
RIG = "plate"


def demo(output: str | Path, *, overwrite: bool = False) -> tuple[Evaluation, BatchResult]:
    """Fill `output` with walls/, scenes/, one directory per stage, model/, report.html and overview.png."""
    output = Path(output)
    result = simulate(SCENE_DIRECTORY, RIG, output, overwrite=overwrite)
    result.messages = [
        "The wall photos are simulated. overview.png has a row for the walls, each stage and the scenes"
    ]
    walls, scenes, model = output / "walls", output / "scenes", derive_model(RIG)
    model.learned = find_learned_stages(SHIPPED_DIRECTORY)
    for stage in model.stages:
        stage_result = reconstruct(walls, output / stage, model=model, stage=stage, overwrite=overwrite)
        result.written += stage_result.written
        result.skipped += stage_result.skipped
        result.problems += stage_result.problems

    def claim_output(path: Path) -> Path | None:
        if not result.should_write(path, overwrite):
            return None
        result.written.append(path)
        return path

    if claim_output(get_stage_path(output / "model", "linear")):
        model.save(output / "model")
    if overview := claim_output(output / "overview.png"):
        names = sorted(path.name for path in SCENE_DIRECTORY.glob("*.png"))
        rows = [
            [read_srgb(output / row / name) for name in names] for row in ("walls", *model.stages, "scenes")
        ]
        padding = (1, 1), (1, 1), (0, 0)
        grid = np.vstack([np.hstack([np.pad(p, padding, constant_values=1) for p in row]) for row in rows])
        upscaled = grid.repeat(2, 0).repeat(2, 1)
        write_sample(overview, upscaled, seed=0)
    report = claim_output(output / "report.html")
    return evaluate(walls, scenes, model, report=report, overwrite=overwrite), result
