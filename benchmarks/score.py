"""Time `unveil score` and `unveil compare`, and compare the metrics with scikit-image's.

    python benchmarks/score.py [--full] [--repeats N]

The pairs are scikit-image's photos with a simulated reflection.
"""

from pathlib import Path

import numpy as np
from skimage import data
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from timing import operations
from timing.baselines import decode_images
from timing.cases import Cases, build_cases
from timing.inputs import Input, Size, define_input, link_copies
from timing.runner import create_parser, run_benchmark
from timing.workspace import Workspace

from unveil.images.srgb_io import resize_image, write_srgb
from unveil.metrics.fidelity import compute_psnr, compute_ssim

SMALL, LARGE = (540, 400), (4000, 3000)


def simulate_pair(width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    target, reflection = (
        resize_image(photo / 255, height, width) for photo in (data.coffee(), data.astronaut())
    )
    return 0.8 * target + 0.2 * reflection, target


def print_metric_differences() -> None:
    output, target = simulate_pair(*SMALL)
    doubles = target.astype(float), output.astype(float)
    differences = {
        "PSNR": compute_psnr(output, target) - peak_signal_noise_ratio(*doubles, data_range=1),
        "SSIM": compute_ssim(output, target) - structural_similarity(*doubles, data_range=1, channel_axis=2),
    }
    for name, difference in differences.items():
        print(f"{name} differs from scikit-image's by {abs(difference):.0e}")


def define_image_set(
    workspace: Workspace, size: Size, image_count: int, dimensions: tuple[int, int], method_count: int = 1
) -> Input:
    """The directory holds truths/, and methods/INDEX/ for each method."""

    def write_pair(directory: Path) -> None:
        for name, image in zip(("output.jpg", "truth.jpg"), simulate_pair(*dimensions), strict=True):
            write_srgb(directory / name, image)

    def write_set(directory: Path) -> None:
        pair_directory = workspace.generate_once(f"pair-{dimensions[0]}", write_pair)
        link_copies(pair_directory / "truth.jpg", directory / "truths", image_count)
        for index in range(method_count):
            link_copies(pair_directory / "output.jpg", directory / "methods" / str(index), image_count)

    label = f"{image_count:,} × {dimensions[0]}×{dimensions[1]} JPEG"
    label += f", {method_count} methods" * (method_count > 1)
    return define_input(workspace, label, size, label, write_set)


def build_score_arguments(source: Path, output_directory: Path) -> list[object]:
    return ["score", source / "methods" / "0", source / "truths"]


def build_report_arguments(source: Path, output_directory: Path) -> list[object]:
    return [*build_score_arguments(source, output_directory), "--report", output_directory / "report.html"]


def build_compare_arguments(source: Path, output_directory: Path) -> list[object]:
    methods = [f"{path.name}={path}" for path in sorted((source / "methods").iterdir())]
    return ["compare", source / "truths", *methods]


def list_cases(workspace: Workspace) -> Cases:
    small, large, extra = (
        define_image_set(workspace, *row)
        for row in (("small", 20, SMALL), ("large", 2, LARGE), ("extra", 1000, SMALL))
    )
    yield from build_cases(
        "score",
        [small, large, extra],
        decode_images,
        cli=build_score_arguments,
        python=operations.score_images,
    )
    yield from build_cases("score report", [small, extra], decode_images, cli=build_report_arguments)
    inputs = [
        define_image_set(workspace, *row)
        for row in (("small", 10, SMALL, 3), ("large", 2, LARGE, 2), ("extra", 100, SMALL, 4))
    ]
    yield from build_cases(
        "compare", inputs, decode_images, cli=build_compare_arguments, python=operations.compare_methods
    )


if __name__ == "__main__":
    run_benchmark(create_parser(__doc__).parse_args(), list_cases)
    print()
    print_metric_differences()
