"""The measurement and the table of `benchmarks/timing`."""

import sys
import time
from functools import partial
from pathlib import Path

import pytest

if sys.platform == "win32":
    pytest.skip("the launcher needs os.wait4", allow_module_level=True)

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    from timing.cases import Case, SkippedCase
    from timing.inputs import Input
    from timing.measurement import Measurement, MeasurementError, measure_call, measure_command
    from timing.runner import create_parser, print_table, select_cases


def create_case(feature, source=None, size="small", interface="CLI", measure=None):
    return Case(
        feature, Input("input", size, lambda: source), interface, measure, lambda *_: Measurement(0.5)
    )


def test_peak_memory_is_that_of_the_command_alone():
    idle, allocating = (measure_command(["-c", f"b'x' * {size}"]).peak_megabytes for size in (0, 200_000_000))
    assert idle < 50 and allocating - idle == pytest.approx(200, abs=10)


def test_failed_command_raises_with_its_error_output():
    with pytest.raises(MeasurementError, match="exited with 1:\nno such file"):
        measure_command(["-c", "raise SystemExit('no such file')"])


def test_call_time_excludes_warm_up():
    assert 0.05 <= measure_call(partial(time.sleep, 0.05), warm_up=partial(time.sleep, 1)).seconds < 1


def test_table_reports_median_copy_failure_and_skip(tmp_path, capsys):
    (source := tmp_path / "a.jpg").write_text("content")
    measurements = iter([Measurement(9, 10), Measurement(1, 30), Measurement(2, 20)])

    def copy_source(source, output_directory):
        source.copy_into(output_directory)
        return Measurement(1)

    cases = [
        create_case("error", source, measure=lambda *_: measure_command(["-c", "1 / 0"])),
        create_case("median", source, measure=lambda *_: next(measurements)),
        create_case("copy", source, measure=copy_source),
        SkippedCase("raw", "real files", "needs --camera-files"),
    ]
    assert print_table(cases, repeat_count=3) == 1
    output = capsys.readouterr()
    assert "ZeroDivisionError" in output.err
    assert [[cell.strip() for cell in line.split("|")[1:-1]] for line in output.out.splitlines()[2:]] == [
        ["error", "input", "CLI", "failed", "", "", ""],
        ["median", "input", "CLI", "2.00", "0.500", "4.00", "30"],
        ["copy", "input (unchanged, so only copied)", "CLI", "1.00", "0.500", "2.00", ""],
        ["raw", "real files: needs --camera-files", "", "skipped", "", "", ""],
    ]


@pytest.mark.parametrize(
    ("arguments", "expected_indices"),
    [
        ([], [0, 2, 3]),
        (["--full", "--feature", "jpeg"], [0, 1]),
        (["--feature", "nlos"], [2, 3]),
        (["--feature", "nlos fine"], [3]),
        (["--interface", "Python"], [3]),
        (["--size", "large"], [2]),
    ],
)
def test_options_select_cases(arguments, expected_indices):
    cases = [
        create_case("jpeg"),
        create_case("jpeg", size="extra"),
        create_case("nlos linear", size="large"),
        create_case("nlos fine", interface="Python"),
    ]
    selected = select_cases(cases, create_parser(None).parse_args(arguments))
    assert selected == [cases[index] for index in expected_indices]


def test_unknown_feature_error_lists_the_names():
    with pytest.raises(SystemExit, match="one of jpeg; got gif"):
        select_cases([create_case("jpeg")], create_parser(None).parse_args(["--feature", "gif"]))
