"""Write the model card's picture: simulated reflections on scikit-image's photos, the results and the truths.

python scripts/draw_examples.py docs/examples.jpg
"""

from pathlib import Path

import numpy as np
import typer
from simulate_sharp_reflections import add_reflection, draw_sign
from skimage import data

import unveil
from unveil.images.srgb_io import resize_image, write_srgb

SIZE = (300, 450)
GAIN = 0.25  # The reflection's light, relative to the scene's.


def draw_row(scene: np.ndarray, reflection: np.ndarray, blur_sigma: float) -> np.ndarray:
    scene = resize_image(scene, *SIZE)
    blended = add_reflection(scene, reflection, GAIN, blur_sigma)
    return np.hstack([blended, unveil.remove_reflection(blended), scene])


def main(output: Path) -> None:
    rows = [
        draw_row(data.rocket() / 255, data.coffee() / 255, 3),
        draw_row(data.chelsea() / 255, draw_sign(), 0.5),
    ]
    write_srgb(output, np.vstack(rows))


if __name__ == "__main__":
    typer.run(main)
