"""The scores of several methods on the same images, and the differences between them."""

import csv
import io
import json
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, get_args

import numpy as np

from unveil.files.errors import UsageError
from unveil.metrics.bootstrap import CONFIDENCE, RESAMPLE_COUNT, compute_interval, resample_means
from unveil.metrics.registry import METRICS
from unveil.metrics.table import ScoreTable, TableFormat, format_score
from unveil.metrics.table_formats import escape_csv, format_latex, format_markdown, format_text

type Scores = dict[str, dict[str, float]]  # By method, then by metric.


class Difference(NamedTuple):
    """`method` minus `baseline`. There is no interval for a Fréchet distance or a single image."""

    method: str
    baseline: str
    metric: str
    mean: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class MethodScores:
    """The result of `compare_methods`. Every method is scored on the same images."""

    metrics: tuple[str, ...]
    mean: Scores
    images: dict[str, Scores]  # By image name.
    seed: int = 0
    resized_count: int = 0
    errors: list[str] = field(default_factory=list)  # One line for each file that was skipped.

    @property
    def count(self) -> int:
        return len(self.images)

    @cached_property
    def best(self) -> dict[str, list[str]]:
        """The best methods by metric. Means that are equal at the printed precision are tied."""
        best = {}
        for metric in self._scored_metrics:
            values = {name: float(format_score(metric, mean[metric])) for name, mean in self.mean.items()}
            extreme = max(values.values()) if METRICS[metric].higher_is_better else min(values.values())
            best[metric] = [name for name, value in values.items() if value == extreme]
        return best

    @cached_property
    def differences(self) -> list[Difference]:
        """Each method minus each earlier one, for each metric."""
        paired = [metric for metric in self.metrics if METRICS[metric].per_image and self.count > 1]
        columns = [(name, metric) for name in self.mean for metric in paired]
        resampled = {}
        if columns:
            scores = np.array([[image[name][m] for name, m in columns] for image in self.images.values()])
            resampled = dict(zip(columns, resample_means(scores, self.seed).T, strict=True))
        differences = []
        for baseline, name in combinations(self.mean, 2):
            for metric in self._scored_metrics:
                low = high = None
                if metric in paired:
                    low, high = compute_interval(resampled[name, metric] - resampled[baseline, metric])
                mean = self.mean[name][metric] - self.mean[baseline][metric]
                differences.append(Difference(name, baseline, metric, mean, low, high))
        return differences

    @property
    def _scored_metrics(self) -> list[str]:
        return list(next(iter(self.mean.values())))

    def _get_first_differences(self, name: str) -> dict[str, Difference]:
        """Return the differences between method `name` and the first method, by metric."""
        pair = name, next(iter(self.mean))
        return {item.metric: item for item in self.differences if (item.method, item.baseline) == pair}

    def to_json(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "mean": self.mean,
            "best": self.best,
            "differences": [difference._asdict() for difference in self.differences],
            "bootstrap": {"confidence": CONFIDENCE, "resamples": RESAMPLE_COUNT, "seed": self.seed},
            "resized": self.resized_count,
            "images": [{"name": name, "scores": scores} for name, scores in self.images.items()],
            "problems": self.errors,
            "conventions": {metric: METRICS[metric].convention for metric in self.metrics},
        }

    def build_table(self) -> ScoreTable:
        """One row for each method's means, then one for each difference from the first method."""
        table = ScoreTable(("Method",), self.metrics, [f"Images: {self.count}, the same for every method."])
        for row_index, (name, mean) in enumerate(self.mean.items()):
            table.add((name,), mean)
            columns = [index for index, m in enumerate(self.metrics, 1) if name in self.best.get(m, ())]
            table.bold_cells |= {(row_index, column) for column in columns}
        first, *others = self.mean
        for name in others:
            differences = self._get_first_differences(name)
            cells = (_format_difference(differences[m]) if m in differences else "-" for m in self.metrics)
            table.rows.append([f"{name} vs {first}", *cells])
        if any(difference.low is not None for difference in self.differences):
            table.messages.append(
                f"In brackets: the {CONFIDENCE:.0%} paired bootstrap interval of the difference "
                f"({RESAMPLE_COUNT:,} resamples of the images, seed {self.seed})."
            )
        if self.resized_count:
            table.messages.append(f"Resized to the smallest output's size: {self.resized_count} images.")
        return table

    def format_table(self, format: TableFormat = "text") -> str:
        """Return what `unveil compare --format FORMAT` prints."""
        match format:
            case "text":
                return format_text(self.build_table())
            case "markdown":
                return format_markdown(self.build_table())
            case "latex":
                return format_latex(self.build_table(), rule_index=len(self.mean))
            case "csv":
                return self._format_csv()
            case "json":
                return json.dumps(self.to_json(), indent=2, allow_nan=False) + "\n"
        raise UsageError(f"format must be one of {', '.join(get_args(TableFormat))}, not {format!r}")

    def _format_csv(self) -> str:
        """One row for each method, with unrounded numbers."""
        file = io.StringIO()
        writer = csv.writer(file, quoting=csv.QUOTE_STRINGS, lineterminator="\n")
        suffixes = ("", "_best", "_difference", "_low", "_high")
        writer.writerow(["method", "images", *(m + suffix for m in self.metrics for suffix in suffixes)])
        for name, mean in self.mean.items():
            row: list[object] = [escape_csv(name), self.count]
            differences = self._get_first_differences(name)
            for metric in self.metrics:
                item = differences.get(metric)
                row += [mean.get(metric), int(name in self.best.get(metric, ()))]
                row += [item.mean, item.low, item.high] if item else [None] * 3
            writer.writerow(row)
        return file.getvalue()


def _format_difference(difference: Difference) -> str:
    spec = f"+z.{METRICS[difference.metric].digits}f"
    interval = "" if difference.low is None else f" [{difference.low:{spec}}, {difference.high:{spec}}]"
    return f"{difference.mean:{spec}}{interval}"
