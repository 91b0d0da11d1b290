"""Scoring several methods' output files against one ground truth."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from unveil.files.errors import ImageError, UsageError
from unveil.images.srgb_io import read_size, read_srgb
from unveil.metrics.method_scores import MethodScores, Scores
from unveil.metrics.output_layouts import match_method_outputs
from unveil.metrics.registry import DEFAULT_METRICS, parse_metrics
from unveil.metrics.report import Report
from unveil.metrics.scoring import Scorer, describe_size_mismatch

_TRUTH_LABEL = "ground truth"

type StrPath = str | os.PathLike[str]


class Case(NamedTuple):
    name: str
    paths: dict[str, Path]  # By method, then `_TRUTH_LABEL`.


class _LoadedCase(NamedTuple):
    images: dict[str, np.ndarray]
    is_resized: bool


def compare_methods(
    truths: StrPath,
    outputs: Mapping[str, StrPath],
    metrics: str | Iterable[str] = DEFAULT_METRICS,
    *,
    resize: bool = False,
    seed: int = 0,
    report: StrPath | None = None,
    overwrite: bool = False,
    progress: Callable[[Sequence[Case]], Iterable[Case]] = iter,
) -> MethodScores:
    """Score each method in `outputs`, which maps its name to its results, against the directory `truths`.

    An image counts only if it can be scored for every method; the others are listed in `errors`. `resize`
    resamples all versions of an image to the size of its smallest output. `report` is an HTML file to write.
    Raises `UsageError` for invalid arguments, or if no image has an output from every method.
    """
    _check_names(outputs)
    if seed < 0:
        raise UsageError(f"seed must be at least 0, not {seed}")
    names = parse_metrics(metrics)
    cases, errors = _match_cases(Path(truths), outputs)
    scorers = {name: Scorer(names) for name in outputs}
    title = f"{', '.join(outputs)} against {truths}"
    page = Report(Path(report), title, overwrite, "Largest difference first") if report else None
    images: dict[str, Scores] = {}
    resized_count = 0

    # The next case loads on a second thread while this one is scored.
    with ThreadPoolExecutor(1) as pool:
        for case, loaded in pool.map(partial(_load_case, resize=resize), progress(cases), buffersize=1):
            if isinstance(loaded, str):
                errors.append(loaded)
                continue
            try:  # A size that a metric rejects fails for the first method, so the scorers stay paired.
                truth = loaded.images[_TRUTH_LABEL]
                scores = {name: scorer.add(loaded.images[name], truth) for name, scorer in scorers.items()}
            except ImageError as error:
                errors.append(f"{case.paths[_TRUTH_LABEL]}: {error}")
                continue
            images[case.name] = scores
            resized_count += loaded.is_resized
            if page:
                first_scores = [next(iter(values.values()), 0.0) for values in scores.values()]
                page.add(case.name, loaded.images, scores, rank=min(first_scores) - max(first_scores))
    means = {name: scorer.mean() for name, scorer in scorers.items()}
    result = MethodScores(names, means, images, seed, resized_count, errors)
    if page:
        page.write(result.build_table(), errors)
    return result


def _check_names(outputs: Mapping[str, StrPath]) -> None:
    if not isinstance(outputs, Mapping) or not outputs:
        raise UsageError(f"outputs must map at least one method name to its results, got {outputs!r}")
    for name in outputs:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise UsageError(f"a method name must be non-empty printable text, not {name!r}")
        if name == _TRUTH_LABEL:
            raise UsageError(f"the method name {name!r} is reserved")


def _match_cases(truths: Path, outputs: Mapping[str, StrPath]) -> tuple[list[Case], list[str]]:
    """Return the images that every method has, and an error message for each other file."""
    matches, errors = {}, []
    for name, path in outputs.items():
        try:
            matches[name], unmatched = match_method_outputs(Path(path), truths)
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from error
        if not matches[name]:
            cause = f" ({unmatched[0]})" if unmatched else ""
            raise UsageError(f"{name}: no output in {path} matches an image in {truths}{cause}")
        errors += [f"{name}: {error}" for error in unmatched]
    cases = [
        Case(
            truth.relative_to(truths).with_suffix("").as_posix(),
            {name: paths[truth] for name, paths in matches.items()} | {_TRUTH_LABEL: truth},
        )
        for truth in sorted(set.intersection(*map(set, matches.values())))
    ]
    if not cases:
        raise UsageError(f"no image in {truths} has an output from every method ({errors[0]})")
    return cases, errors


def _load_case(case: Case, resize: bool) -> tuple[Case, _LoadedCase | str]:
    """Return `case` with its images, or with an error message."""
    try:
        sizes = {label: read_size(path) for label, path in case.paths.items()}
        truth_size = sizes.pop(_TRUTH_LABEL)
        for name, size in sizes.items():
            if not resize and (mismatch := describe_size_mismatch(size, truth_size)):
                return case, f"{name}: {case.paths[name]}: {mismatch}; --resize scores at a common size"
        smallest = min(sizes.values(), key=lambda size: size[0] * size[1])
        images = {label: _resize_bicubic(read_srgb(path), smallest) for label, path in case.paths.items()}
    except ImageError as error:
        return case, str(error)
    return case, _LoadedCase(images, {truth_size, *sizes.values()} != {smallest})


def _resize_bicubic(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize with Pillow's default filter, with which DSRNet and RDNet resize their ground truth."""
    if image.shape[:2] == size:
        return image
    planes = (Image.fromarray(plane) for plane in image.transpose(2, 0, 1))
    resized = [np.asarray(plane.resize(size[::-1], Image.Resampling.BICUBIC)) for plane in planes]
    return np.dstack(resized).clip(0, 1)
