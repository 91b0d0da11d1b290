"""Time reflection removal for each still format and quality level, and for directories.

python benchmarks/remove.py [--full] [--model FILE] [--repeats N]
"""

from timing.baselines import reencode_images
from timing.cases import Cases, build_removal_cases
from timing.inputs import define_directory, define_photo, define_photos
from timing.runner import create_parser, run_benchmark
from timing.workspace import Workspace

from unveil.images.formats import SUFFIXES


def list_cases(workspace: Workspace) -> Cases:
    small, large = jpegs = define_photos(workspace)
    for format, (suffix, *_) in SUFFIXES.items():
        if format != "dng":
            inputs = define_photos(workspace, suffix) + [define_photo(workspace, "extra")] * (
                format == "jpeg"
            )
            yield from build_removal_cases(workspace, format, inputs, reencode_images)
    for quality in ("fast", "standard", "best"):
        yield from build_removal_cases(workspace, f"quality {quality}", jpegs, reencode_images, quality)
        batch = [define_directory(workspace, large, 16, "extra")]
        yield from build_removal_cases(
            workspace,
            f"quality {quality}",
            batch,
            reencode_images,
            quality,
            include_page=False,
            warm_up_input=small,
        )
    directories = [
        define_directory(workspace, photo, count, size)
        for photo, count, size in (
            (small, 4, "small"),
            (large, 4, "large"),
            (small, 200, "extra"),
            (small, 2000, "extra"),
        )
    ]
    yield from build_removal_cases(
        workspace, "directory", directories, reencode_images, include_page=False, warm_up_input=small
    )


if __name__ == "__main__":
    run_benchmark(create_parser(__doc__).parse_args(), list_cases)
