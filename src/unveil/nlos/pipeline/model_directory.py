"""Stage names, and their paths in a model directory."""

from enum import StrEnum
from pathlib import Path

from unveil.files.digests import hash_files
from unveil.files.errors import UsageError
from unveil.images.batch import check_replaceable
from unveil.nlos.coarse.inference import build_coarse_source
from unveil.nlos.common.graph import NetworkSource
from unveil.nlos.fine.config import CLASSIFIER_FILE, CONTROL_FILE, PRIOR_DIRECTORY, SPREAD_FILE
from unveil.nlos.fine.inference import build_fine_sources


class StageName(StrEnum):
    LINEAR = "linear"
    COARSE = "coarse"
    FINE = "fine"


STAGES = tuple(stage.value for stage in StageName)
RUN_DIRECTORY = "runs"


def get_stage_path(directory: str | Path, stage: str) -> Path:
    return Path(directory, stage if stage == StageName.FINE else f"{stage}.safetensors")


def find_learned_stages(directory: str | Path) -> dict[str, Path]:
    paths = {stage: get_stage_path(directory, stage) for stage in STAGES[1:]}
    markers = paths | {"fine": paths["fine"] / CONTROL_FILE}
    return {stage: path for stage, path in paths.items() if markers[stage].is_file()}


def list_network_sources(learned: dict[str, Path]) -> list[NetworkSource]:
    sources = [build_coarse_source(learned["coarse"])] if "coarse" in learned else []
    return [*sources, *(build_fine_sources(learned["fine"]) if "fine" in learned else ())]


def hash_stage(path: Path) -> str:
    """A digest of the trained weights of the learned stage at `path`."""
    return hash_files([path / CONTROL_FILE if path.is_dir() else path])


def check_fine_replaceable(directory: str | Path) -> None:
    has_fine = StageName.FINE in find_learned_stages(directory)
    expected = {CONTROL_FILE, CLASSIFIER_FILE, PRIOR_DIRECTORY, SPREAD_FILE} if has_fine else set()
    check_replaceable(get_stage_path(directory, StageName.FINE), expected)


def check_stage(stage: str | None) -> None:
    if stage is not None and stage not in STAGES:
        raise UsageError(f"unknown stage {stage!r}: choose from {', '.join(STAGES)}")
