"""What the `compare_*.py` scripts share: merged configs, cached runs and the Markdown table."""

import argparse
import csv
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from unveil.files.atomic import write_atomic
from unveil.files.config import read_toml
from unveil.metrics.registry import METRICS, parse_metrics
from unveil.metrics.table import format_score

CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"
SEEDS = (0, 1)
# Validation and checkpoints would consume the budget, so both run only at the end of a stage.
TRAINER_SETTINGS = {"clock": "cpu", "accelerator": "cpu", "validate_every": 10**9, "checkpoint_seconds": 600}

type Result = dict[str, float]  # Scores, and the number of "steps".


@dataclass(frozen=True)
class Row:
    name: str
    config: str  # Relative to configs/, without the extension.
    overrides: Mapping[str, Any] | None = None

    @property
    def key(self) -> str:
        return "-".join("".join(c if c.isalnum() else " " for c in self.name.lower()).split())


def create_parser(description: str | None, metrics: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seconds", type=float, default=30, help="CPU time of each run's training steps")
    parser.add_argument("--metrics", type=parse_metrics, default=metrics, help="adding one retrains nothing")
    parser.add_argument("-o", "--output", type=Path, required=True, help="repeat the command to resume")
    return parser


def write_config(path: Path, row: Row, settings: Mapping[str, Any]) -> Path:
    """Write `row.config`, overridden by `settings` and then by `row.overrides`, as dotted TOML keys."""
    tables = read_toml(CONFIG_DIRECTORY / f"{row.config}.toml"), settings, row.overrides or {}
    values = {key: value for table in tables for key, value in _flatten_table(table)}
    write_atomic(path, "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items()))
    return path


def count_steps(directory: Path) -> int:
    """The optimizer steps of all stages of the runs below `directory`."""
    steps = {}
    for path in directory.rglob("curves.csv"):
        steps |= {row["stage"]: int(row["step"]) for row in csv.DictReader(path.read_text().splitlines())}
    return sum(steps.values())


def get_run_directory(options: argparse.Namespace, row: Row, seed: int) -> Path:
    return options.output / f"{options.seconds:g}s" / f"{row.key}-{seed}"


def update_result(path: Path, metrics: Sequence[str], compute: Callable[[list[str]], Result]) -> Result:
    """The result stored in `path`, after `compute` has added those of `metrics` that it lacks."""
    result = json.loads(path.read_text()) if path.exists() else {}
    if missing_metrics := [name for name in metrics if name not in result]:
        result |= compute(missing_metrics)
        write_atomic(path, json.dumps(result))
    return result


def print_table(
    options: argparse.Namespace,
    rows: list[Row],
    run_row: Callable[[Row, int, Path, list[str]], Result],
    references: Mapping[str, Result],
) -> None:
    """Call `run_row` for each row and seed whose stored result is incomplete. `references` are untrained."""
    results: dict[str, list[Result]] = {name: [scores] for name, scores in references.items()}
    metrics = options.metrics
    for seed in SEEDS:
        for row in rows:
            directory = get_run_directory(options, row, seed)
            result = update_result(directory / "result.json", metrics, partial(run_row, row, seed, directory))
            results.setdefault(row.name, []).append(result)
    print(f"| Method | Steps | {' | '.join(METRICS[name].heading for name in metrics)} |")
    print("|---" * (len(metrics) + 2) + "|")
    for name, runs in results.items():
        steps = ", ".join(str(run.get("steps", "")) for run in runs)
        cells = (", ".join(format_score(metric, run[metric]) for run in runs) for metric in metrics)
        print(f"| {name} | {steps} | {' | '.join(cells)} |")


def _flatten_table(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten_table(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
