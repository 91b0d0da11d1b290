"""A case is one row of the table: a feature, an input and an interface, with its baseline."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from timing import operations
from timing.inputs import Input
from timing.measurement import UNVEIL, Measurement, measure_call, measure_command
from timing.page import CHROMIUM
from timing.workspace import Workspace

# Each takes the source file or directory, and an empty output directory.
type Operation = Callable[[Path, Path], object]
type Measurer = Callable[[Path, Path], Measurement]
type ArgumentBuilder = Callable[[Path, Path], Sequence[object]]


@dataclass(frozen=True)
class Case:
    feature: str
    input: Input
    interface: str
    measure: Measurer
    measure_baseline: Measurer


@dataclass(frozen=True)
class SkippedCase:
    feature: str
    label: str
    reason: str


type Cases = Iterator[Case | SkippedCase]


def measure_cli(build_arguments: ArgumentBuilder, source: Path, output_directory: Path) -> Measurement:
    return measure_command([*UNVEIL, *build_arguments(source, output_directory)])


def measure_cold(operation: Operation, source: Path, output_directory: Path) -> Measurement:
    return measure_call(partial(operation, source, output_directory))


def measure_warm(
    operation: Operation, warm_up_input: Input, source: Path, output_directory: Path
) -> Measurement:
    with tempfile.TemporaryDirectory() as directory:
        warm_up = partial(operation, warm_up_input.get_path(), Path(directory))
        return measure_call(partial(operation, source, output_directory), warm_up)


def build_cases(
    feature: str,
    inputs: Sequence[Input],
    baseline: Operation,
    *,
    cli: ArgumentBuilder | None = None,
    python: Operation | None = None,
    page: Measurer | None = None,
    warm_up_input: Input | None = None,
) -> Cases:
    """Yield a case for each input and each given interface. `warm_up_input` defaults to the first input."""
    warm_up_input = warm_up_input or inputs[0]
    measure_warm_baseline = partial(measure_warm, baseline, warm_up_input)
    for source in inputs:
        if cli:
            yield Case(feature, source, "CLI", partial(measure_cli, cli), partial(measure_cold, baseline))
        if python:
            measure = partial(measure_warm, python, warm_up_input)
            yield Case(feature, source, "Python", measure, measure_warm_baseline)
        if page and CHROMIUM:
            yield Case(feature, source, "page", page, measure_warm_baseline)
    if page and not CHROMIUM:
        yield SkippedCase(feature, "on the page", "needs chromium on PATH")


def build_removal_cases(
    workspace: Workspace,
    feature: str,
    inputs: Sequence[Input],
    baseline: Operation,
    quality: str = "standard",
    *,
    include_page: bool = True,
    warm_up_input: Input | None = None,
) -> Cases:
    """Yield the cases that remove the reflection from still photos."""
    options = ["--quality", quality, *workspace.model_arguments]

    def measure_page(source: Path, output_directory: Path) -> Measurement:
        return workspace.page.measure_removal(source, output_directory, quality)

    return build_cases(
        feature,
        inputs,
        baseline,
        cli=lambda source, output_directory: ["remove", source, "-o", output_directory, *options],
        python=partial(operations.remove_photos, model=workspace.model, quality=quality),
        page=measure_page if include_page else None,
        warm_up_input=warm_up_input,
    )
