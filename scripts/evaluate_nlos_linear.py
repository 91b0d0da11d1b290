"""The figures in docs/nlos-results.md for geometry and for the linear stage.

evaluate_nlos_linear.py real CAPTURE             a directory with wall.npy and scene.png
evaluate_nlos_linear.py faults                   simulated captures through a mismeasured chair rig
evaluate_nlos_linear.py linear STL10 WORK        STL10 has train/, val/ and test/; WORK is scratch
evaluate_nlos_linear.py patterns STL10 WORK
evaluate_nlos_linear.py memory STL10 WORK
"""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image, ImageDraw
from scipy.fft import idctn

from unveil import nlos
from unveil.images.discovery import find_images
from unveil.images.srgb_io import read_srgb, resize_image
from unveil.metrics.fidelity import compute_psnr
from unveil.nlos.common.transforms import resample_area
from unveil.nlos.physics.transport import build_transport
from unveil.nlos.pipeline.rig_model import RigModel
from unveil.nlos.training.linear import derive_model

app = typer.Typer(help=__doc__, add_completion=False)
CHAIR = nlos.load_rig("periscopy-chair")
TAPE_MEASURE = (0.506, 0.594, 0.242)


def compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])


@app.command()
def real(capture: Path) -> None:
    """Correlation with the truth. Nothing may be tuned on these figures."""
    wall, target = np.load(capture / "wall.npy"), read_srgb(capture / "scene.png")
    grid_y, grid_x = np.mgrid[0:1:126j, 0:1:126j]
    lamp = (0.5 + 0.3 * grid_x + 0.4 * np.exp(-4 * ((grid_y - 0.2) ** 2 + (grid_x - 0.8) ** 2)))[..., None]
    noise = np.random.default_rng(0).normal(0, 0.002, wall.shape)
    lit = wall + wall.mean() * (lamp * [1.0, 0.8, 0.6] + noise)
    tape = replace(CHAIR, anchor=TAPE_MEASURE)
    cases = {
        "as captured": (wall, CHAIR),
        "1/100 of the exposure": (wall / 100, CHAIR),
        "more ambient light": (lit, CHAIR),
        "anchor held fixed": (wall, replace(CHAIR, tolerance=0)),
        "tape measure": (wall, tape),
        "tape measure, held fixed": (wall, replace(tape, tolerance=0)),
    }
    for name, (light, rig) in cases.items():
        start = time.process_time()
        scene, anchor = nlos.reconstruct_from_rig(light, rig)
        seconds = time.process_time() - start
        print(
            f"{name:26} {compute_correlation(scene, target):.3f}  {np.round(anchor, 4)}  {seconds:.1f} CPU s"
        )


def _simulate_perturbed_capture(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A cartoon and its wall, with geometry errors, vignetting, texture, ambient light and a cast."""
    image = Image.new("RGB", (72, 58))
    draw = ImageDraw.Draw(image)
    for index in range(9):
        centre, half = rng.uniform([18, 16], [54, 42]), rng.uniform(0.5, 1, 2) * (30 if index < 2 else 10)
        shape = draw.ellipse if rng.random() < 0.6 else draw.rectangle
        shape([*(centre - half), *(centre + half)], fill=tuple(rng.choice([0, 128, 255, 255], 3).tolist()))
    scene = np.asarray(image) / np.float32(255)
    wall = replace(
        CHAIR.wall, x=tuple(rng.normal(CHAIR.wall.x, 1e-3)), z=tuple(rng.normal(CHAIR.wall.z, 1e-3))
    )
    screen = replace(CHAIR.screen, falloff_z=rng.uniform(14, 22))
    light = build_transport(
        replace(CHAIR.translate_occluders(rng.normal(0, 2e-3, 3)), wall=wall, screen=screen), (58, 72)
    )(scene)
    grid_y, grid_x = np.mgrid[-1:1:126j, -1:1:126j]
    texture = idctn(rng.normal(size=(126, 126)) / (1 + np.hypot(*np.indices((126, 126)))), norm="ortho")
    albedo = (1 + 0.15 * texture) * (1 - rng.uniform(0, 0.12) * (grid_y**2 + grid_x**2))
    ambient = rng.uniform(0.05, 0.6) * (1 + 0.3 * grid_x + np.exp(-((grid_y - rng.normal()) ** 2)))
    light = (light / light.mean() + ambient[..., None]) * albedo[..., None]
    gains = rng.lognormal(0, 0.2, 3)
    return light * gains * rng.normal(1, 0.002, light.shape), resample_area(scene, (29, 36))


@app.command()
def faults(count: int = 8) -> None:
    """What refining the anchor and each stage gain, where the rig is about 2 mm off."""
    captures = [_simulate_perturbed_capture(np.random.default_rng(seed)) for seed in range(count)]
    for name, rig in (("held fixed", replace(CHAIR, tolerance=0)), ("refined", CHAIR)):
        model = RigModel(rig)
        walls = np.stack([model.prepare_wall(wall).values for wall, _ in captures])
        results = model.run_stages(walls, "fine")
        results["fine"] = model.create_sampler(walls, results).sample_images(0)
        for stage, scenes in results.items():
            scores = list(map(compute_correlation, scenes, (target for _, target in captures), strict=True))
            print(f"{name:10} {stage:6} mean {np.mean(scores):.3f}  {np.round(scores, 2)}", flush=True)


def _simulate(images: Path, rig: str, directory: Path, count: int | None = None) -> tuple[Path, Path]:
    """Pairs for a seeded choice of `count` images. A second run reuses them."""
    paths = find_images(images).images
    selected = directory / "chosen"
    if not selected.exists():
        selected.mkdir(parents=True)
        for index in np.random.default_rng(0).permutation(len(paths))[:count]:
            (selected / f"{images.name}-{index}{paths[index].suffix}").symlink_to(paths[index].resolve())
    nlos.simulate(selected, rig, directory)
    return directory / "walls", directory / "scenes"


def _fit(walls: Path, scenes: Path, model: Path) -> None:
    """Run the command in a process of its own, and print what it cost."""
    command = [sys.executable, "-c", "from unveil.cli import main; main()", "nlos", "fit", "--overwrite"]
    process = subprocess.Popen([*command, str(walls), str(scenes), "-o", str(model)])
    usage = os.wait4(process.pid, 0)[2]
    print(
        f"fit: {usage.ru_utime + usage.ru_stime:.0f} s of CPU, peak {usage.ru_maxrss / 2**20:.2f} GB",
        flush=True,
    )


def _score_plain_ridge(train: tuple[Path, Path], val: tuple[Path, Path], test: tuple[Path, Path]) -> float:
    """One matrix for all colours between 48×48 stored values, with its penalty chosen on `val`."""

    def load_rows(directory: Path) -> np.ndarray:
        return np.stack(
            [resample_area(read_srgb(p), (48, 48)).reshape(-1, 3).T for p in find_images(directory).images]
        )

    x, y = map(load_rows, train)
    x_mean, y_mean = x.mean(0), y.mean(0)
    x, y = (x - x_mean).reshape(-1, 48 * 48).astype(float), (y - y_mean).reshape(-1, 48 * 48)
    eigenvalues, eigenvectors = np.linalg.eigh(x.T @ x)
    weights = eigenvectors.T @ (x.T @ y)

    def score_lambdas(pairs: tuple[Path, Path], ridge_lambdas: list[float]) -> list[float]:
        inputs = (load_rows(pairs[0]) - x_mean).reshape(-1, 48 * 48) @ eigenvectors
        targets = [read_srgb(path) for path in find_images(pairs[1]).images]
        psnrs = []
        for penalty in ridge_lambdas:
            small = ((inputs / (eigenvalues + penalty)) @ weights).reshape(-1, 3, 48 * 48) + y_mean
            images = (resize_image(each.T.reshape(48, 48, 3), 96, 96).clip(0, 1) for each in small)
            psnrs.append(float(np.mean([compute_psnr(*pair) for pair in zip(images, targets, strict=True)])))
        return psnrs

    ridge_lambdas = [0.003, 0.01, 0.03, 0.1]
    return score_lambdas(test, [ridge_lambdas[int(np.argmax(score_lambdas(val, ridge_lambdas)))]])[0]


@app.command()
def linear(
    stl10: Path,
    work: Path,
    rig: str = "plate",
    pairs: int = 5000,
    ridge: Annotated[bool, typer.Option(help="Also score plain ridge regression.")] = False,
) -> None:
    """Fit on training images, and score on the test ones."""
    work /= Path(rig).stem
    train = _simulate(stl10 / "train", rig, work / f"train-{pairs}", pairs)
    test = _simulate(stl10 / "test", rig, work / "test")
    _fit(*train, work / "model")
    for name, model in (
        ("fitted", nlos.Model.load(work / "model")),
        ("derived from the rig", derive_model(rig)),
    ):
        print(name, nlos.evaluate(*test, model, metrics="psnr,ssim").means)
    if ridge:
        print("plain ridge", _score_plain_ridge(train, _simulate(stl10 / "val", rig, work / "val"), test))


@app.command()
def patterns(stl10: Path, work: Path) -> None:
    """Fit on more and more patterns, and score on the validation photos."""
    val = _simulate(stl10 / "val", "plate", work / "plate/val")
    for count in (30, 100, 300, 1000, 3000):
        nlos.patterns(work / "patterns", count=count)
        directory = work / f"plate/patterns-{count}"
        result = nlos.fit(
            *_simulate(work / "patterns", "plate", directory, count), directory / "model", overwrite=True
        )
        photos = nlos.evaluate(*val, result.model, metrics="psnr").means["linear"]["psnr"]
        print(
            f"{count:5} patterns: {photos:.2f} dB on photos, {result.score.psnr:.2f} dB held out", flush=True
        )


@app.command()
def memory(stl10: Path, work: Path, copies: int = 10) -> None:
    """Fit on 5,000 pairs linked several times over. Its score means nothing; its cost does."""
    sources = _simulate(stl10 / "train", "plate", work / "plate/train-5000", 5000)
    directories = [work / f"copies-{copies}" / source.name for source in sources]
    for source, directory in zip(sources, directories, strict=True):
        if not directory.exists():
            for copy in range(copies):
                shutil.copytree(source, directory / str(copy), copy_function=os.link)
    _fit(*directories, work / "copies-model")


if __name__ == "__main__":
    app()
