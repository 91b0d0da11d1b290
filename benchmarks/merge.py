"""Score `unveil merge` against `unveil remove` of the reference alone, or time it.

    python benchmarks/merge.py simulated PHOTOS [--count N] [--frames N] [--seed N] [--model FILE]
    python benchmarks/merge.py real BLENDED TRUTHS [--model FILE]
    python benchmarks/merge.py speed [--frames N] [--model FILE]

`simulated` renders seeded bursts from a directory of clean photos, and needs PyTorch. `real` reads files
named SCENE_INDEX.EXT, and uses each one as the reference in turn. `speed` generates JPEG files.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
from timing import operations
from timing.baselines import list_files, reencode_burst
from timing.cases import Cases, build_cases
from timing.inputs import PHOTO_DIMENSIONS, Input, Size, define_input, format_megapixels
from timing.runner import create_parser, run_benchmark
from timing.workspace import Workspace

import unveil
from unveil.images.srgb_io import read_srgb, write_srgb

FRAME_SIZE, FRAME_COUNT = 320, 5
NOISE_STD = 0.004
ORACLE_SIGMA = 0.1  # In units of the short side.

type Burst = tuple[str, list[np.ndarray], np.ndarray]  # Name, frames, and the truth of the first frame.


def move_layer(image: np.ndarray, size: int, shift: np.ndarray, depth: np.ndarray, roll: float) -> np.ndarray:
    """Render a `size`×`size` view. Each pixel moves by `shift` times its inverse `depth`, which is near 1."""
    side = round(1.15 * size)
    short_side = min(image.shape[:2])
    image = cv2.resize(image[:short_side, :short_side], (side, side), interpolation=cv2.INTER_CUBIC)
    y, x = np.mgrid[:size, :size] - (size - 1) / 2
    disparity = cv2.resize(depth, (size, size), interpolation=cv2.INTER_CUBIC)
    positions = np.dstack([x - roll * y, y + roll * x]) + disparity[..., None] * shift + (side - 1) / 2
    view = cv2.remap(image, positions.astype(np.float32), None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)
    return np.rint(view.clip(0, 1) * 255).astype(np.uint8)


def simulate_bursts(directory: Path, count: int, frame_count: int, seed: int) -> Iterator[Burst]:
    """Mix two photos under different motions with the training synthesis, with one pane for each burst."""
    from unveil.reflection.synthesis import example
    from unveil.reflection.synthesis.config import DataConfig
    from unveil.reflection.synthesis.renderer import render_examples

    paths, config = sorted(directory.iterdir()), DataConfig(built=0, vary_scenes=False)
    padded_size = FRAME_SIZE + 2 * example.get_margin(FRAME_SIZE)
    blank = example.create_blank_image(FRAME_SIZE)
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        layers = [read_srgb(paths[choice], 512) for choice in rng.choice(len(paths), 2, replace=False)]
        depths = rng.normal(1, 0.15, (2, 4, 4))
        values, crops = rng.random(example.RANDOM_VALUE_COUNT, np.float32), []
        for frame_index in range(frame_count):
            # The scene moves by about 2% of the frame, and the reflection by about 4% relative to it.
            shifts = rng.normal(0, [[0.02], [0.04]], (2, 2)).cumsum(0) * FRAME_SIZE * (frame_index > 0)
            roll = rng.normal(0, 0.01)
            scene, second = (
                move_layer(layer, padded_size, shift, depth, roll)
                for layer, shift, depth in zip(layers, shifts, depths, strict=True)
            )
            kind, category = example.ExampleKind.SIMULATED.value, example.Category.OUTDOOR.value
            crops.append(example.Crops(kind, scene, category, second, category, False, blank, blank, values))
        batch = render_examples(config, crops)
        blended, truths = (images.permute(0, 2, 3, 1).numpy() for images in batch[:2])
        frames = blended + rng.normal(0, NOISE_STD, blended.shape)
        yield f"{index}", list(frames.clip(0, 1).astype(np.float32)), truths[0]


def read_bursts(blended_directory: Path, truth_directory: Path) -> Iterator[Burst]:
    for _, group in groupby(sorted(blended_directory.iterdir()), lambda path: path.stem.rpartition("_")[0]):
        paths = list(group)
        frames = [read_srgb(path) for path in paths]
        for index, path in enumerate(paths):
            yield path.stem, frames[index:] + frames[:index], read_srgb(truth_directory / path.name)


def compute_oracle_gain(output: np.ndarray, truth: np.ndarray) -> float:
    """Return the gain in dB from removing all of the error of `output` except its smooth part."""
    error = output - truth
    smooth_error = cv2.GaussianBlur(error, (0, 0), ORACLE_SIGMA * min(error.shape[:2]))
    return float(10 * np.log10(np.mean(error**2) / np.mean(smooth_error**2)))


def print_scores(bursts: Iterable[Burst], model: Path | None) -> None:
    remover, rows = unveil.Remover(model), []
    print(f"{'PSNR, dB':12}{'input':>8}{'remove':>8}{'merge':>8}{'gain':>8}{'oracle':>8}")
    for name, frames, truth in bursts:
        try:
            merged = unveil.merge_photos(frames, remover=remover)
        except unveil.ImageError as error:
            print(f"{name:12}refused, and excluded from the mean: {error}", flush=True)
            continue
        outputs = frames[0], remover.remove(frames[0]), merged
        scores = [-10 * np.log10(np.mean((output - truth) ** 2)) for output in outputs]
        rows.append([*scores, scores[2] - scores[1], compute_oracle_gain(outputs[1], truth)])
        print(f"{name:12}" + "".join(f"{value:8.2f}" for value in rows[-1]), flush=True)
    print(f"{'mean':12}" + "".join(f"{value:8.2f}" for value in np.mean(rows, axis=0)))
    print(f"{'worst gain':36}{min(row[3] for row in rows):8.2f}")


def write_burst(directory: Path, frame_count: int, width: int, height: int) -> None:
    """Mix two random textures under different translations."""
    rng = np.random.default_rng(0)
    scene, reflection = (
        sum(cv2.resize(rng.random((side, side, 3), np.float32), (1100, 850)) for side in sides) / len(sides)
        for sides in ((8, 40, 160, 500), (6, 30))
    )
    for index in range(frame_count):
        frame = 0.8 * scene[index:, 2 * index :][:756, :1008] + 0.2 * reflection[9 * index :][:756, :1008]
        write_srgb(directory / f"{index}.jpg", cv2.resize(frame, (width, height)))


def define_burst(workspace: Workspace, size: Size, frame_count: int) -> Input:
    width, height = PHOTO_DIMENSIONS[size]
    write = partial(write_burst, frame_count=frame_count, width=width, height=height)
    label = f"{frame_count} × {format_megapixels(width, height)} JPEG"
    return define_input(workspace, label, size, f"burst-{size}", write)


def list_cases(workspace: Workspace, frame_count: int = FRAME_COUNT) -> Cases:
    def build_arguments(source: Path, output_directory: Path) -> list[object]:
        return [
            "merge",
            *list_files(source),
            "-o",
            output_directory / "merged.jpg",
            *workspace.model_arguments,
        ]

    inputs = [define_burst(workspace, "small", 2), define_burst(workspace, "large", frame_count)]
    operation = partial(operations.merge_burst, model=workspace.model)
    return build_cases("merge", inputs, reencode_burst, cli=build_arguments, python=operation)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("mode", choices=["simulated", "real", "speed"])
    parser.add_argument("directories", type=Path, nargs="*")
    parser.add_argument("--count", type=int, default=12)
    parser.add_argument("--frames", type=int, default=FRAME_COUNT)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if len(args.directories) != (expected := {"simulated": 1, "real": 2, "speed": 0}[args.mode]):
        parser.error(f"{args.mode} takes {expected} directories, got {len(args.directories)}")
    if args.mode == "speed":
        run_benchmark(args, partial(list_cases, frame_count=args.frames))
    elif args.mode == "real":
        print_scores(read_bursts(*args.directories), args.model)
    else:
        print_scores(simulate_bursts(args.directories[0], args.count, args.frames, args.seed), args.model)


if __name__ == "__main__":
    main()
