"""Each feature through the Python API. Models are cached, so that the warm-up call loads them."""

from functools import cache
from pathlib import Path

import unveil
from timing.baselines import list_files


@cache
def load_remover(model: Path | None) -> unveil.Remover:
    return unveil.Remover(model)


@cache
def load_nlos_model(directory: Path) -> unveil.nlos.Model:
    return unveil.nlos.Model.load(directory)


def remove_photos(source: Path, output_directory: Path, model: Path | None, quality: str) -> None:
    for path in list_files(source):
        result = load_remover(model).remove(path, quality=quality)
        result.save(output_directory / (f"{path.stem}.dng" if result.format == "dng" else path.name))


def remove_video(source: Path, output_directory: Path, model: Path | None) -> None:
    unveil.remove_video_reflection(source, output_directory / source.name, remover=load_remover(model))


def merge_burst(source: Path, output_directory: Path, model: Path | None) -> None:
    unveil.merge_photos(list_files(source), remover=load_remover(model)).save(output_directory / "merged.jpg")


def score_images(source: Path, output_directory: Path) -> None:
    from unveil.images.srgb_io import read_srgb
    from unveil.metrics.scoring import Scorer

    scorer = Scorer()
    for path in list_files(source / "truths"):
        scorer.add(read_srgb(source / "methods" / "0" / path.name), read_srgb(path))
    scorer.mean()


def compare_methods(source: Path, output_directory: Path) -> None:
    methods = {path.name: path for path in sorted((source / "methods").iterdir())}
    scores = unveil.compare_methods(source / "truths", methods)
    if scores.errors:
        raise RuntimeError(f"compare_methods skipped images: {scores.errors}")
    scores.format_table("text")


def reconstruct_walls(
    source: Path, output_directory: Path, stage: str, model: Path | None = None, rig: str | None = None
) -> None:
    loaded_model = load_nlos_model(model) if model else None
    result = unveil.nlos.reconstruct(source, output_directory, model=loaded_model, rig=rig, stage=stage)
    if result.problems:
        raise RuntimeError(f"reconstruct refused walls: {result.problems}")
