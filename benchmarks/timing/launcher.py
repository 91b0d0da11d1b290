"""Run a command, and write its wall time and peak memory as JSON: launcher.py RESULT_FILE COMMAND...

A process's peak memory starts from its parent's, so this small process starts each measured one.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path


def main() -> None:
    result_path, *command = sys.argv[1:]
    start = time.perf_counter()
    pid = os.posix_spawn(command[0], command, os.environ)
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(pid, number))
    _, status, usage = os.wait4(pid, 0)
    seconds = time.perf_counter() - start
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    Path(result_path).write_text(json.dumps({"seconds": seconds, "peak_megabytes": peak_bytes / 1e6}))
    sys.exit(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    main()
