"""Write full-size pairs with sharp reflections, for `unveil reflection evaluate`.

python scripts/simulate_sharp_reflections.py PHOTO... -o DIRECTORY

Each photo gets three reflections, added in linear light: the next photo in focus, another slightly defocused,
and a mirrored sign with thin bars.
"""

from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer
from PIL import Image, ImageDraw, ImageFont

from unveil.images.colour import to_linear, to_srgb
from unveil.images.photo import Photo
from unveil.images.srgb_io import resize_image, write_srgb

GAIN = 0.2  # The reflection's light, relative to the scene's.
SIGN_SIZE = (1600, 1200)
BLUR_SIGMAS = {"focused": 1, "defocused": 3, "sign": 1.5}  # In pixels, at a short side of SIGN_SIZE[1].


def draw_sign() -> np.ndarray:
    image = Image.new("RGB", SIGN_SIZE)
    draw = ImageDraw.Draw(image)
    draw.text((150, 150), "OPEN 24 h", (255, 230, 200), ImageFont.load_default(190))
    draw.text((300, 600), "Coffee and tea\nsince 1921", (200, 230, 255), ImageFont.load_default(90))
    for top in range(500, 1000, 60):
        draw.rectangle((1100, top, 1500, top + 12), "white")
    return np.asarray(image, np.float32)[:, ::-1] / np.float32(255)


def add_reflection(scene: np.ndarray, reflection: np.ndarray, gain: float, blur_sigma: float) -> np.ndarray:
    """Add `reflection` to `scene` in linear light, at the size of `scene`. `blur_sigma` is in its pixels."""
    light = cv2.GaussianBlur(to_linear(resize_image(reflection, *scene.shape[:2])), (0, 0), blur_sigma)
    return to_srgb((to_linear(scene) + gain * light).clip(0, 1))


def main(photos: list[Path], output: Annotated[Path, typer.Option("-o")]) -> None:
    scenes = [Photo.open(path, accept_linear=True).read_srgb() for path in photos]
    for index, (path, scene) in enumerate(zip(photos, scenes, strict=True)):
        layers = scenes[(index + 1) % len(scenes)], scenes[(index + 2) % len(scenes)], draw_sign()
        for (kind, sigma), layer in zip(BLUR_SIGMAS.items(), layers, strict=True):
            blended = add_reflection(scene, layer, GAIN, sigma * min(scene.shape[:2]) / SIGN_SIZE[1])
            write_srgb(output / "blended" / f"{path.stem}-{kind}.png", blended)
            write_srgb(output / "transmission" / f"{path.stem}-{kind}.png", scene)


if __name__ == "__main__":
    typer.run(main)
