"""Time each NLOS stage, from a calibrated model and from a rig's geometry: python benchmarks/nlos.py

The walls are calibration patterns, simulated behind the `plate` rig.
"""

from functools import partial
from pathlib import Path

from timing import operations
from timing.baselines import reencode_images
from timing.cases import Cases, build_cases
from timing.inputs import Input, Size
from timing.runner import create_parser, run_benchmark
from timing.workspace import Workspace

from unveil import nlos
from unveil.nlos.common.serialization import SHIPPED_DIRECTORY
from unveil.nlos.pipeline.model_directory import find_learned_stages
from unveil.nlos.training.linear import derive_model

RIG, STAGES = "plate", ("linear", "coarse", "fine")


def write_dataset(directory: Path, wall_count: int) -> None:
    nlos.patterns(directory / "patterns", count=wall_count)
    nlos.simulate(directory / "patterns", RIG, directory)


def write_model(directory: Path) -> None:
    model = derive_model(RIG)
    model.learned = find_learned_stages(SHIPPED_DIRECTORY)
    model.save(directory)


def define_walls(workspace: Workspace, wall_count: int, size: Size, model: Path | None = None) -> Input:
    """The directory `model` is generated with the walls."""

    def get_path() -> Path:
        if model:
            workspace.generate_once(model.name, write_model)
        write = partial(write_dataset, wall_count=wall_count)
        return workspace.generate_once(f"walls-{wall_count}", write) / "walls"

    return Input(f"{wall_count} × 96×96 wall", size, get_path)


def build_stage_cases(feature: str, inputs: list[Input], **options: object) -> Cases:
    """`options` are keywords of `nlos.reconstruct`, which are also options of the command."""
    flags = [f"--{name}={value}" for name, value in options.items()]
    return build_cases(
        feature,
        inputs,
        reencode_images,
        cli=lambda source, output_directory: ["nlos", "reconstruct", source, "-o", output_directory, *flags],
        python=partial(operations.reconstruct_walls, **options),
    )


def list_cases(workspace: Workspace) -> Cases:
    model = workspace.directory / "nlos-model"
    inputs = [define_walls(workspace, 1, "small", model), define_walls(workspace, 32, "large", model)]
    for stage in STAGES:
        yield from build_stage_cases(f"nlos {stage}", inputs, stage=stage, model=model)
    for stage in STAGES:
        # The solver dominates the time of every stage, so the later ones are not in the default table.
        sizes: tuple[Size, Size] = ("small", "extra") if stage == "linear" else ("extra", "extra")
        inputs = [define_walls(workspace, count, size) for count, size in zip((1, 4), sizes, strict=True)]
        yield from build_stage_cases(f"nlos rig {stage}", inputs, stage=stage, rig=RIG)


if __name__ == "__main__":
    run_benchmark(create_parser(__doc__).parse_args(), list_cases)
