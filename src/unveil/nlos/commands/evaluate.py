"""`evaluate`: score each stage of a model or a rig, and the mean-image baseline, against the ground truth."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from unveil.images.batch import ProgressWrapper, load_batches, no_progress
from unveil.images.discovery import Pair
from unveil.images.geometry import resample_image
from unveil.images.photo import Photo
from unveil.metrics.pairing import describe_unmatched_files
from unveil.metrics.registry import DEFAULT_METRICS, parse_metrics
from unveil.metrics.report import Report
from unveil.metrics.scoring import Scorer
from unveil.metrics.table import ScoreTable
from unveil.nlos.common.transforms import limit_area
from unveil.nlos.data.labels import read_labels
from unveil.nlos.data.scenes import MAX_SCENE_AREA, find_coarse_images, find_pairs, read_scene
from unveil.nlos.data.walls import Crop, parse_crop
from unveil.nlos.physics.rig import RigSource
from unveil.nlos.pipeline.model import Model
from unveil.nlos.pipeline.rig_model import load_pipeline
from unveil.nlos.pipeline.stages import PreparedWall

BASELINE = "mean image"
DISPLAY_NAMES = {"fine": "fine (generated)"}  # In tables and captions.


@dataclass
class Evaluation:
    metrics: tuple[str, ...]
    means: dict[str, dict[str, float]] = field(default_factory=dict)  # The baseline, then each stage.
    images: list[dict[str, Any]] = field(default_factory=list)  # Each image's name and last-stage scores.
    fitted_count: int = 0  # Number of evaluated walls that are in the model's training set.
    problems: list[str] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)  # Warnings that do not fail the command.
    label_matches: list[bool] = field(default_factory=list)  # For each scene of a class the classifier has.

    def to_table(self) -> ScoreTable:
        table = ScoreTable(("Method", "Images"), self.metrics)
        for name, scores in _to_display_names(self.means).items():
            table.add((name, len(self.images)), scores)
        if count := self.fitted_count:
            table.messages.append(f"The model was fitted on {count} of these walls, which biases the scores.")
        if "fine" in self.means:
            table.messages.append("The fine stage is generated: its detail is invented, not measured.")
        if matches := self.label_matches:
            table.messages.append(f"Classifier accuracy on {len(matches)} scenes: {fmean(matches):.1%}.")
        return table

    def to_json(self) -> dict[str, Any]:
        stages = {name: scores for name, scores in self.means.items() if name != BASELINE}
        summary = {"count": len(self.images), "mean": [*stages.values()][-1], "stages": stages}
        details = {"fitted": self.fitted_count, "images": self.images, "problems": self.problems}
        if "fine" in stages:
            accuracy = fmean(self.label_matches) if self.label_matches else None
            summary |= {"generated": ["fine"], "recogniser_accuracy": accuracy}
        return {**summary, "mean_image": self.means[BASELINE], **details}


def evaluate(
    walls: str | Path,
    scenes: str | Path,
    model: Model | str | Path | None = None,
    *,
    rig: RigSource | None = None,
    crop: str | Crop | None = None,
    metrics: str | Iterable[str] = DEFAULT_METRICS,
    report: str | Path | None = None,
    stage: str | None = None,
    seed: int = 0,
    labels: str | Path | None = None,
    coarse_images: str | Path | None = None,
    force: bool = False,
    overwrite: bool = False,
    progress: ProgressWrapper = no_progress,
) -> Evaluation:
    """Score the stages up to `stage` (default: all) in 8 bits, at the scene's size capped to 65,536 pixels.

    `report` is the path of an HTML page that shows each wall, each stage's output and the ground truth.
    A wall that does not fit is listed in `problems` and not scored, unless `force` is set.
    """
    evaluation, pipeline = Evaluation(parse_metrics(metrics)), load_pipeline(model, rig)
    region = parse_crop(crop)
    stage = pipeline.select_stage(stage or pipeline.stages[-1])
    external = find_coarse_images(coarse_images, stage == "fine" and pipeline.condition == "external")
    pairs, unmatched = find_pairs(Path(walls), Path(scenes))
    labels_path = Path(labels) if labels else None
    scene_labels = read_labels(Path(scenes), [pair.second for pair in pairs], labels_path)
    evaluation.messages += [*scene_labels.messages, *pipeline.build_warnings(stage, [p.first for p in pairs])]
    evaluation.problems += describe_unmatched_files(unmatched)
    page = Report(Path(report), "Scenes recovered from the wall", overwrite) if report else None
    stages = pipeline.stages[: pipeline.stages.index(stage) + 1]
    scorers = {name: Scorer(evaluation.metrics) for name in (BASELINE, *stages)}

    def load_pair(pair: Pair) -> tuple[PreparedWall, np.ndarray, np.ndarray | None]:
        photo = Photo.open(pair.second)
        condition = external.read(pair.name, pipeline.scene_size) if external else None
        target = read_scene(photo, limit_area(photo.upright_size, MAX_SCENE_AREA))
        return pipeline.prepare_wall(pair.first, region, force, allow_black=True), target, condition

    for batch in load_batches(load_pair, progress(pairs, "Evaluating", len(pairs)), 64, evaluation.problems):
        batch_pairs, arrays = zip(*batch, strict=True)
        prepared, targets, conditions = zip(*arrays, strict=True)
        wall_images = [wall.values for wall in prepared]
        evaluation.messages += [message for wall in prepared for message in wall.messages]
        if isinstance(pipeline, Model):
            evaluation.fitted_count += int(pipeline.was_fitted_on([pair.first for pair in batch_pairs]).sum())
        outputs = pipeline.run_stages(wall_batch := np.stack(wall_images), stage)
        if stage == "fine":
            sampler = pipeline.create_sampler(wall_batch, outputs, np.stack(conditions) if external else None)
            outputs["fine"] = sampler.sample_images(seed)
            for pair, predicted in zip(batch_pairs, sampler.classes, strict=True):
                if (expected := scene_labels.by_scene.get(pair.second)) in pipeline.fine.classes:
                    evaluation.label_matches.append(predicted == expected)
        for index, (pair, wall, target) in enumerate(zip(batch_pairs, wall_images, targets, strict=True)):
            images = {name: _resize_and_quantise(output[index], target) for name, output in outputs.items()}
            scorers[BASELINE].add(_resize_and_quantise(pipeline.mean_scene, target), target)
            scores = {name: scorers[name].add(image, target) for name, image in images.items()}
            evaluation.images.append({"name": pair.name, **scores[stage]})
            if page:  # A wall array has arbitrary units, so scale it into 0–1 for display.
                row = {"wall": wall / max(1, wall.max())} if isinstance(pipeline, Model) else {}
                row |= {**images, "truth": target}
                page.add(pair.name, _to_display_names(row), _to_display_names(scores))
    evaluation.means = {name: scorer.mean() for name, scorer in scorers.items()}
    if page:
        page.write(evaluation.to_table(), evaluation.problems + evaluation.messages)
    return evaluation


def _resize_and_quantise(image: np.ndarray, target: np.ndarray) -> np.ndarray:
    resized = resample_image(image, target.shape[0], target.shape[1], bicubic=True)
    return np.rint(resized.clip(0, 1) * 255) / 255


def _to_display_names(by_stage: dict[str, Any]) -> dict[str, Any]:
    return {DISPLAY_NAMES.get(stage, stage): value for stage, value in by_stage.items()}
