"""`unveil compare`: several methods' outputs against one ground truth."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from unveil.cli.options import JsonOption, MetricsOption, OverwriteOption
from unveil.files.errors import UsageError
from unveil.metrics.registry import DEFAULT_METRICS
from unveil.metrics.table import TableFormat


def compare(
    truths: Annotated[Path, typer.Argument(metavar="TRUTHS", help="The directory of ground truths.")],
    methods: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME=OUTPUTS...",
            help="A method's name and its results: a directory, or a path with {} for the image's name. "
            "The first method is the baseline.",
        ),
    ],
    metrics: MetricsOption = DEFAULT_METRICS,
    format: Annotated[TableFormat | None, typer.Option(help="The table's format. [default: text]")] = None,
    as_json: JsonOption = False,
    resize: Annotated[
        bool, typer.Option("--resize", help="Score each image at the size of its smallest output.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the bootstrap.")] = 0,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page with the methods side by side.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Score several methods on the same images, with confidence intervals."""
    from unveil.cli.console import print_message, track_progress
    from unveil.metrics.method_comparison import compare_methods
    from unveil.metrics.table_formats import format_text

    if as_json and format not in (None, "json"):
        raise UsageError(f"--json contradicts --format {format}")
    scores = compare_methods(
        truths,
        _parse_methods(methods),
        metrics,
        resize=resize,
        seed=seed,
        report=report,
        overwrite=overwrite,
        progress=lambda cases: track_progress(cases, "Scoring", len(cases)),
    )
    for error in scores.errors:
        print_message(error)
    format = "json" if as_json else format or "text"
    if format == "text":
        print(format_text(scores.build_table(), use_ansi=sys.stdout.isatty()), end="")
    else:
        print(scores.format_table(format), end="")
    if report:
        print_message(f"Wrote {report}")
    if scores.errors:
        raise typer.Exit(1)


def _parse_methods(arguments: list[str]) -> dict[str, Path]:
    outputs = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not name or not path:
            raise UsageError(f"expected NAME=OUTPUTS, such as Ours=results, got {argument!r}")
        if name in outputs:
            raise UsageError(f"the method name {name!r} is given twice")
        # Not every shell expands a tilde after an equals sign.
        outputs[name] = Path(path).expanduser() if path.startswith("~/") else Path(path)
    return outputs
