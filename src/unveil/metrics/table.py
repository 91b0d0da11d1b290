"""A table of scores, as text that the terminal and the report both show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from unveil.metrics.registry import METRICS

TableFormat = Literal["text", "markdown", "latex", "csv", "json"]


@dataclass
class ScoreTable:
    """Each row has one label for each of `labels`, such as ("Set", "Images"), and then its scores."""

    labels: Sequence[str]
    metrics: Sequence[str]
    messages: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    bold_cells: set[tuple[int, int]] = field(default_factory=set)  # Row and column indices.

    def add(self, labels: Sequence[object], scores: Mapping[str, float]) -> None:
        """Append a row. A metric that `scores` lacks shows as a dash."""
        cells = [format_score(name, scores[name]) if name in scores else "-" for name in self.metrics]
        self.rows.append([*map(str, labels), *cells])

    @property
    def header(self) -> list[str]:
        return [*self.labels, *(METRICS[name].heading for name in self.metrics)]

    @property
    def footnotes(self) -> list[str]:
        """`messages`, then each metric's convention."""
        direction = {True: "higher", False: "lower"}
        metrics = [METRICS[name] for name in self.metrics]
        return [
            *self.messages,
            *(f"{m.heading} ({direction[m.higher_is_better]} is better): {m.convention}." for m in metrics),
        ]


def format_score(name: str, value: float) -> str:
    return f"{value:.{METRICS[name].digits}f}"
