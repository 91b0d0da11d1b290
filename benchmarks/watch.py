"""Time `unveil watch` from the last byte of a slow copy to its result.

python benchmarks/watch.py [--model FILE] [--repeats N]
"""

import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from timing.baselines import reencode_images
from timing.cases import Case, Cases, measure_warm
from timing.inputs import Input, define_photos
from timing.measurement import UNVEIL, MeasuredProcess, Measurement, MeasurementError
from timing.runner import create_parser, run_benchmark
from timing.worker import measure_seconds
from timing.workspace import Workspace

CHUNK_COUNT, CHUNK_SECONDS = 5, 0.2


def copy_slowly(source: Path, target: Path) -> None:
    content = source.read_bytes()
    chunk_size = -(-len(content) // CHUNK_COUNT)
    with target.open("wb", buffering=0) as file:
        for start in range(0, len(content), chunk_size):
            time.sleep(CHUNK_SECONDS)
            file.write(content[start : start + chunk_size])


def measure_latency(
    workspace: Workspace, warm_up_input: Input, source: Path, output_directory: Path
) -> Measurement:
    with tempfile.TemporaryDirectory() as directory:
        warm_up_input.get_path().copy(Path(directory, "warm-up.jpg"))
        arguments = [*UNVEIL, "watch", directory, "-o", output_directory, *workspace.model_arguments]
        with MeasuredProcess(arguments) as process:
            process.read_line()
            copy_slowly(source, Path(directory, source.name))
            seconds = measure_seconds(process.read_line)
    if not (output_directory / source.name).is_file():
        raise MeasurementError(f"unveil watch did not write {output_directory / source.name}")
    return replace(process.measurement, seconds=seconds)


def list_cases(workspace: Workspace) -> Cases:
    small, _ = inputs = define_photos(workspace)
    measure, measure_baseline = (
        partial(measure_latency, workspace, small),
        partial(measure_warm, reencode_images, small),
    )
    for source in inputs:
        yield Case("watch", source, "CLI", measure, measure_baseline)


if __name__ == "__main__":
    run_benchmark(create_parser(__doc__).parse_args(), list_cases)
