"""Select cases by the command line's options, measure them, and print the table."""

import argparse
import filecmp
import statistics
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from timing.baselines import list_files
from timing.cases import Case, Cases, Measurer, SkippedCase
from timing.inputs import EXAMPLE_PHOTO
from timing.measurement import Measurement
from timing.table import format_number, print_header, print_row
from timing.workspace import Workspace


def parse_positive_integer(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the options that `run_benchmark` reads."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_option = parser.add_argument_group("timing").add_argument
    add_option("--feature", nargs="+", metavar="NAME", help="only these, by their full name or first word")
    add_option("--interface", nargs="+", type=str.lower, choices=["cli", "python", "page", "http"])
    add_option("--size", nargs="+", choices=["small", "large", "extra"], help="default: small large")
    add_option("--full", action="store_true", help="add the extra size: 100 MP, long clips, big directories")
    add_option("--repeats", type=parse_positive_integer, default=1, metavar="N", help="default: 1")
    add_option("--model", type=Path, metavar="FILE", help="an exported reflection model")
    add_option("--photo", type=Path, default=EXAMPLE_PHOTO, metavar="FILE", help="the scene of the inputs")
    add_option("--camera-files", type=Path, metavar="DIRECTORY", help="real RAW and gain-map files")
    return parser


def select_cases(
    cases: Sequence[Case | SkippedCase], options: argparse.Namespace
) -> list[Case | SkippedCase]:
    """Raise `SystemExit` if a feature name is unknown, or if no case remains."""
    if options.feature:
        names = {case.feature: {case.feature, case.feature.split()[0]} for case in cases}
        if unknown := set(options.feature).difference(*names.values()):
            sys.exit(f"--feature must be one of {', '.join(names)}; got {', '.join(sorted(unknown))}")
        cases = [case for case in cases if not names[case.feature].isdisjoint(options.feature)]
    sizes = [*(options.size or ["small", "large"]), *["extra"] * options.full]
    selected = [
        case
        for case in cases
        if isinstance(case, SkippedCase)
        or (
            case.input.size in sizes
            and (not options.interface or case.interface.lower() in options.interface)
        )
    ]
    return selected or sys.exit("no row matches --feature, --interface and --size")


def run_measurer(measure: Measurer, source: Path) -> tuple[Measurement, bool]:
    """Also return whether an output is a copy of the first source file, which skips the encoder."""
    with tempfile.TemporaryDirectory() as directory:
        measurement, original = measure(source, Path(directory)), list_files(source)[0]
        outputs = list_files(Path(directory))
        return measurement, any(filecmp.cmp(original, path, shallow=False) for path in outputs)


def measure_case(case: Case, repeat_count: int) -> list[str]:
    """Return the row's cells, with median times and the highest peak."""
    source, measurements, baselines, is_copy = case.input.get_path(), [], [], False
    for _ in range(repeat_count):  # Alternating the two spreads any background load over both.
        measurement, is_copy = run_measurer(case.measure, source)
        measurements.append(measurement)
        baselines.append(run_measurer(case.measure_baseline, source)[0])
    seconds, baseline = (statistics.median(run.seconds for run in runs) for runs in (measurements, baselines))
    peaks = [run.peak_megabytes for run in measurements if run.peak_megabytes]
    label = case.input.label + " (unchanged, so only copied)" * is_copy
    numbers = map(format_number, (seconds, baseline, seconds / baseline))
    return [case.feature, label, case.interface, *numbers, f"{max(peaks):.0f}" if peaks else ""]


def print_table(cases: Iterable[Case | SkippedCase], repeat_count: int) -> int:
    """Print each row as it finishes. Return the number of failed rows."""
    failure_count = 0
    print_header()
    for case in cases:
        if isinstance(case, SkippedCase):
            print_row(case.feature, f"{case.label}: {case.reason}", "", "skipped")
            continue
        try:
            print_row(*measure_case(case, repeat_count))
        except Exception:  # An error in one row must not abort the table.
            traceback.print_exc()
            print_row(case.feature, case.input.label, case.interface, "failed")
            failure_count += 1
    return failure_count


def create_workspace(options: argparse.Namespace) -> Workspace:
    if not options.photo.is_file():
        sys.exit(f"--photo must be a file, got {options.photo}")
    if options.camera_files and not options.camera_files.is_dir():
        sys.exit(f"--camera-files must be a directory, got {options.camera_files}")
    return Workspace(options.model, options.photo, options.camera_files)


def run_benchmark(options: argparse.Namespace, *case_builders: Callable[[Workspace], Cases]) -> None:
    """Print one table for all `case_builders`. Raise `SystemExit` if a row fails."""
    with create_workspace(options) as workspace:
        cases = select_cases([case for build in case_builders for case in build(workspace)], options)
        if failure_count := print_table(cases, options.repeats):
            sys.exit(f"{failure_count} of {len(cases)} rows failed")
