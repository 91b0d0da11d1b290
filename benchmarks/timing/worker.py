"""Run pickled calls in order, and write the last one's seconds: worker.py CALLS_FILE RESULT_FILE"""

import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def main() -> None:
    sys.path[0] = str(Path(__file__).parents[1])  # The calls refer to modules of the `timing` package.
    calls_path, result_path = map(Path, sys.argv[1:])
    durations = [measure_seconds(call) for call in pickle.loads(calls_path.read_bytes())]
    result_path.write_text(repr(durations[-1]))


if __name__ == "__main__":
    main()
