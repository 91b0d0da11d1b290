"""Seeded video sequences with known truth: two photos under different motions, with parallax."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from unveil.images.srgb_io import read_srgb

FRAME_RATE = 30
FRAME_SIZE = 384
NOISE_STD = 1.0  # In 8-bit levels.
# Pan speeds of the scene and of the reflection, in frame sizes per second, and the amplitude of hand shake.
MOTIONS = {"hand-held": (0.08, 0.15, 0.01), "steady": (0.02, 0.05, 0.003), "train": (0.3, 0.0, 0.005)}


class Sequence(NamedTuple):
    name: str
    frames: np.ndarray  # N×H×W×3 uint8 sRGB.
    truths: np.ndarray  # The same without the glass, with the same sensor noise.
    previous_positions: np.ndarray  # (N - 1)×H×W×2: each scene point's x and y in the preceding frame.


def sample_trajectory(rng: np.random.Generator, times: np.ndarray, speed: float, shake: float) -> np.ndarray:
    """Return N×2 displacements in frame sizes: a pan in a random direction, plus sinusoids of 0.3 to 3 Hz."""
    angle, frequencies = rng.uniform(0, 2 * np.pi), np.array([0.3, 0.9, 3.0])
    phases = 2 * np.pi * (times[:, None, None] * frequencies + rng.random((2, 3)))
    pan = speed * (times - times.mean())[:, None] * [np.cos(angle), np.sin(angle)]
    return pan + shake * (np.sin(phases) * frequencies[0] / frequencies).sum(axis=2)


def move_layer(image: np.ndarray, displacements: np.ndarray, depth: np.ndarray, size: int) -> Iterator[tuple]:
    """Yield each `size`×`size` view and its `previous_positions`. `depth` is the inverse depth, near 1."""
    side, short_side = round(1.3 * size), min(image.shape[:2])
    image = cv2.resize(image[:short_side, :short_side], (side, side), interpolation=cv2.INTER_CUBIC)
    disparity = cv2.resize(depth.astype(np.float32), (size, size), interpolation=cv2.INTER_CUBIC)[..., None]
    grid = np.dstack(np.indices((size, size), np.float32)[::-1])
    shifts = (displacements * FRAME_SIZE).astype(np.float32)
    for shift, previous_shift in zip(shifts, [shifts[0], *shifts], strict=False):
        source = grid + disparity * shift
        view = cv2.remap(image, source + (side - size) / 2, None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)
        positions = grid
        for _ in range(8):  # Solves positions + disparity(positions) · previous_shift = source.
            sampled = cv2.remap(disparity, positions, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
            positions = source - sampled[..., None] * previous_shift
        yield quantize_image(view), positions


def quantize_image(image: np.ndarray) -> np.ndarray:
    return np.rint(image.clip(0, 1) * 255).astype(np.uint8)


def simulate_sequence(paths: list[Path], seed: int, index: int, frame_count: int) -> Sequence:
    """Mix two of the photos in `paths` with the training synthesis, with one pane for the whole sequence."""
    from unveil.reflection.synthesis import example
    from unveil.reflection.synthesis.config import DataConfig
    from unveil.reflection.synthesis.renderer import render_examples

    rng, motion = np.random.default_rng([seed, index]), list(MOTIONS)[index % len(MOTIONS)]
    *speeds, shake = MOTIONS[motion]
    margin, times = example.get_margin(FRAME_SIZE), np.arange(frame_count) / FRAME_RATE
    layers = [
        move_layer(
            read_srgb(paths[choice], 768),
            sample_trajectory(rng, times, speed, shake),
            rng.normal(1, 0.1, (4, 4)),
            FRAME_SIZE + 2 * margin,
        )
        for choice, speed in zip(rng.choice(len(paths), 2, replace=False), speeds, strict=True)
    ]
    config, blank = DataConfig(built=0, vary_scenes=False), example.create_blank_image(FRAME_SIZE)
    kind, category = example.ExampleKind.SIMULATED.value, example.Category.OUTDOOR.value
    values, rows = rng.random(example.RANDOM_VALUE_COUNT, np.float32), []
    for (scene, positions), (second, _) in zip(*layers, strict=True):
        crops = example.Crops(kind, scene, category, second, category, False, blank, blank, values)
        # Whole 8-bit levels, so that the two images are not rounded a second time.
        noise = np.rint(rng.normal(0, NOISE_STD, blank.shape)) / 255
        pair = [images[0].permute(1, 2, 0).numpy() + noise for images in render_examples(config, [crops])[:2]]
        rows.append((*map(quantize_image, pair), positions[margin:-margin, margin:-margin] - margin))
    frames, truths, previous_positions = map(np.stack, zip(*rows, strict=True))
    return Sequence(f"{index} {motion}", frames, truths, previous_positions[1:])
