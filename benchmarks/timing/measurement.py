"""Wall time and peak memory of commands, Python calls and servers, each in a new process."""

import json
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

LAUNCHER, WORKER = Path(__file__).with_name("launcher.py"), Path(__file__).with_name("worker.py")
UNVEIL = ("-m", "unveil")


class MeasurementError(Exception):
    """The measured process failed, so its time is meaningless."""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_megabytes: float | None = None


class MeasuredProcess:
    """A context manager that runs `python ARGUMENTS...`. On exit, it stops it and sets `measurement`."""

    measurement: Measurement

    def __init__(self, arguments: Sequence[object]) -> None:
        self._arguments = list(map(str, arguments))

    def __enter__(self) -> Self:
        self._directory = tempfile.TemporaryDirectory()
        self._result_path, self._log_path = (Path(self._directory.name, name) for name in ("result", "log"))
        command = [sys.executable, "-S", LAUNCHER, self._result_path, sys.executable, *self._arguments]
        with self._log_path.open("w") as log:
            self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._directory:
            self._process.terminate()
            self._process.communicate()
            if error_type is None:
                self.measurement = Measurement(**json.loads(self._result_path.read_text()))

    def read_line(self) -> str:
        """Block until the process prints a line, and return it."""
        if line := self._process.stdout.readline():
            return line.strip()
        raise self._build_error()

    def wait_for_success(self) -> None:
        self._process.stdout.read()
        if self._process.wait():
            raise self._build_error()

    def _build_error(self) -> MeasurementError:
        command, exit_code = " ".join(self._arguments), self._process.wait()
        return MeasurementError(f"python {command} exited with {exit_code}:\n{self._log_path.read_text()}")


def measure_command(arguments: Sequence[object]) -> Measurement:
    """Measure `python ARGUMENTS...`, including its start-up."""
    with MeasuredProcess(arguments) as process:
        process.wait_for_success()
    return process.measurement


def measure_call(call: Callable[[], object], warm_up: Callable[[], object] | None = None) -> Measurement:
    """Measure a picklable `call`. The time includes the process's start-up only if `warm_up` is None."""
    with tempfile.TemporaryDirectory() as directory:
        calls_path, result_path = Path(directory, "calls"), Path(directory, "result")
        calls_path.write_bytes(pickle.dumps([warm_up, call] if warm_up else [call]))
        measurement = measure_command([WORKER, calls_path, result_path])
        return replace(measurement, seconds=float(result_path.read_text())) if warm_up else measurement
