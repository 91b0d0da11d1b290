"""A model's scores on sets of real pairs, beside those of the unchanged photos."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from unveil.files.errors import ImageError
from unveil.files.extras import require_torch
from unveil.images.discovery import Pairing
from unveil.images.srgb_io import read_size, read_srgb
from unveil.metrics.comparison import Comparison, ScoringCase, compare_cases
from unveil.metrics.pairing import describe_unmatched_files
from unveil.metrics.registry import METRICS
from unveil.metrics.report import Report
from unveil.metrics.table import ScoreTable
from unveil.reflection.datasets import find_sets, identify_sir2_subset
from unveil.reflection.inference.onnx_model import SHIPPED_MODEL, OnnxModel
from unveil.reflection.inference.quality import Quality
from unveil.reflection.inference.remover import Remover

MAX_OWN_SIZE_MEGAPIXELS = 4  # A network's activations take gigabytes for each megapixel.

type Method = Callable[[Path], np.ndarray]
type ProgressWrapper = Callable[[Sequence[ScoringCase], str, int], Iterable[ScoringCase]]


class ScoreAverage(NamedTuple):
    image_count: int
    mean: dict[str, float]
    input: dict[str, float]

    def to_json(self) -> dict[str, Any]:
        return {"count": self.image_count, "mean": self.mean, "input": self.input}


@dataclass(frozen=True)
class ReflectionEvaluation:
    metrics: Sequence[str]
    sets: dict[str, Comparison]

    @property
    def errors(self) -> list[str]:
        return [error for comparison in self.sets.values() for error in comparison.errors]

    @property
    def overall(self) -> ScoreAverage:
        """The unweighted mean of the sets, so that a large set does not outweigh a small one."""
        return _average_scores([c for c in self.sets.values() if c.count], self.metrics)

    @property
    def sir2(self) -> ScoreAverage | None:
        """The mean over SIR²'s images, as papers report it, if each of its three subsets occurs once."""
        names = [name for name, c in self.sets.items() if identify_sir2_subset(name) and c.count]
        if len(names) != 3 or len(set(map(identify_sir2_subset, names))) != 3:
            return None
        comparisons = [self.sets[name] for name in names]
        per_image = [name for name in self.metrics if METRICS[name].per_image]
        return _average_scores(comparisons, per_image, [comparison.count for comparison in comparisons])

    def to_json(self) -> dict[str, Any]:
        return {
            **self.overall.to_json(),
            "sir2": self.sir2.to_json() if self.sir2 else None,
            "sets": {name: comparison.to_json() for name, comparison in self.sets.items()},
            "problems": self.errors,
        }

    def build_table(self) -> ScoreTable:
        table = ScoreTable(("Set", "Images", ""), self.metrics)
        rows = [(name, ScoreAverage(c.count, c.mean, c.input)) for name, c in self.sets.items()]
        if self.sir2:
            rows.append(("SIR² average", self.sir2))
            table.messages.append("The SIR² average weights its three sets by their numbers of images.")
        if len(self.sets) > 1:
            rows.append(("Mean of sets", self.overall))
        for name, average in rows:
            table.add((name, average.image_count, "input"), average.input)
            table.add(("", "", "result"), average.mean)
        return table


def collect_test_sets(directories: Iterable[Path]) -> dict[str, Pairing]:
    """The test sets in `directories`, each once, named by the shortest unique suffix of its path."""
    found: dict[Path, tuple[tuple[str, ...], Pairing]] = {}
    for directory in directories:
        for path, pairing in find_sets(directory, held_out=True).items():
            found.setdefault(path.resolve(), (path.absolute().parts, pairing))
    named = {}
    for parts, pairing in found.values():
        other_paths = [other for other, _ in found.values() if other != parts]
        length = next(n for n in range(1, len(parts) + 1) if all(p[-n:] != parts[-n:] for p in other_paths))
        named[Path(*parts[-length:]).as_posix()] = pairing
    return named


def load_method(model: Path | None = None, own_size: bool = False, quality: Quality = "standard") -> Method:
    """The pixels that `unveil remove --format png` would write, as a function of the photo's file.

    `model` is an exported file, or a run directory, whose best weights run in PyTorch.
    With `own_size` the network runs once, on the unscaled photo, and its output is rounded to 8 bits.
    """
    torch_network, torch_remover = _load_run(model) if model and model.is_dir() else (None, None)
    if not own_size:
        remover = torch_remover or Remover(model)
        return lambda path: remover.remove(path, quality=quality).to_array()
    network = torch_network or OnnxModel(model or SHIPPED_MODEL)

    def run_network(path: Path) -> np.ndarray:
        height, width = read_size(path)
        if height * width > MAX_OWN_SIZE_MEGAPIXELS * 1e6:
            limit = f"--own-size supports at most {MAX_OWN_SIZE_MEGAPIXELS} megapixels"
            raise ImageError(f"{path}: is {width}×{height}, but {limit}")
        return np.rint(network.run_pass(read_srgb(path)) * 255) / 255

    return run_network


def evaluate_sets(
    sets: Mapping[str, Pairing],
    method: Method,
    metrics: Sequence[str],
    report: Report | None = None,
    progress: ProgressWrapper = lambda cases, name, total: cases,
) -> ReflectionEvaluation:
    """Score `method`, which turns a photo's file into an sRGB array. `progress` wraps each set's cases."""
    comparisons = {}
    for name, pairing in sets.items():
        cases = [ScoringCase(f"{name}/{p.name}", p.first, p.second, p.first) for p in pairing.pairs]
        comparisons[name] = compare_cases(progress(cases, name, len(cases)), metrics, report, method)
        comparisons[name].errors[:0] = describe_unmatched_files(pairing.unmatched)
    return ReflectionEvaluation(metrics, comparisons)


def _load_run(directory: Path) -> tuple[OnnxModel, Remover]:
    require_torch("Scoring a run, unlike an exported model,")
    from unveil.reflection.model_loading import load_model
    from unveil.reflection.torch_inference import TorchModel, TorchRemover

    network = TorchModel(load_model(directory), directory)
    return network, TorchRemover(network)


def _average_scores(
    sets: Sequence[Comparison], metrics: Sequence[str], weights: list[int] | None = None
) -> ScoreAverage:
    """Average the metrics that every set has a value for."""
    common = [name for name in metrics if sets and all(name in comparison.mean for comparison in sets)]
    return ScoreAverage(
        sum(comparison.count for comparison in sets),
        {name: fmean([comparison.mean[name] for comparison in sets], weights) for name in common},
        {name: fmean([comparison.input[name] for comparison in sets], weights) for name in common},
    )
