"""Time every feature through the CLI, Python and the page, and print one Markdown table.

    python benchmarks/speed.py [--feature NAME...] [--repeats N] [--camera-files DIRECTORY]

docs/speed.md describes the inputs and the baselines. Needs the video and dev extras, and Linux or macOS.
"""

import camera
import merge
import nlos
import remove
import score
import serve
import video
import watch
from timing.runner import create_parser, run_benchmark

MODULES = (remove, camera, serve, video, merge, watch, score, nlos)

if __name__ == "__main__":
    run_benchmark(create_parser(__doc__).parse_args(), *(module.list_cases for module in MODULES))
