"""The table under "A room that changes" in docs/nlos-results.md. All walls but the chair's are simulated.

evaluate_nlos_room.py table STL10 CAPTURE WORK   STL10 has train/, val/ and test/; CAPTURE has wall.npy
                                                 and scene.png; WORK is scratch
evaluate_nlos_room.py calibrate STL10            rewrite the shipped fine stage's spread.json, from val/
"""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Annotated

import numpy as np
import typer

from unveil import ImageError, nlos
from unveil.images.discovery import find_images
from unveil.images.srgb_io import read_srgb, write_srgb
from unveil.metrics.fidelity import compute_psnr
from unveil.nlos.coarse.inference import CoarseStage
from unveil.nlos.common.serialization import SHIPPED_DIRECTORY
from unveil.nlos.fine.inference import FineStage
from unveil.nlos.fine.spread import NORMAL_QUANTILE, calibrate_spread
from unveil.nlos.model_based.rig_check import find_mismatch
from unveil.nlos.physics.simulator import Simulator
from unveil.nlos.pipeline.model_directory import find_learned_stages, list_network_sources
from unveil.nlos.pipeline.provenance import STD_AT_WHITE
from unveil.nlos.pipeline.rig_model import RigModel
from unveil.nlos.training.linear import derive_model

app = typer.Typer(help=__doc__, add_completion=False)
PLATE = nlos.load_rig("plate")
Y, X = np.mgrid[0:1:96j, 0:1:96j]
RIG_CHECK_COUNT = 50
SECTIONS = "light,drift,shift,refusal,spread,onnx,geometry,chair"


def read_scenes(directory: Path, count: int) -> np.ndarray:
    paths = find_images(directory).images
    return np.stack([read_srgb(paths[i]) for i in np.random.default_rng(0).permutation(len(paths))[:count]])


def draw_lamp(rng: np.random.Generator) -> np.ndarray:
    """A gradient and a glow."""
    glow = np.exp(-4 * ((Y - rng.random()) ** 2 + (X - rng.random()) ** 2))
    return (0.5 + 0.3 * X + 0.4 * glow)[..., None] * rng.uniform(0.6, 1, 3)


def draw_daylight(rng: np.random.Generator) -> np.ndarray:
    """Bluish, with the soft edge of a shadow across the wall."""
    edge = np.tanh(8 * (X - rng.uniform(-0.5, 0.5) * (Y - 0.5) - rng.uniform(0.3, 0.7)))
    return ((1 - 0.4 * Y) * (0.75 + 0.25 * edge))[..., None] * [0.8, 0.9, 1]


def draw_spotlight(rng: np.random.Generator) -> np.ndarray:
    """A spot with a standard deviation of a quarter of the frame."""
    return np.exp(-8 * ((Y - rng.random()) ** 2 + (X - rng.random()) ** 2))[..., None] * rng.uniform(
        0.6, 1, 3
    )


class LitSimulator(Simulator):
    """Adds light from `draw_light` before the noise. Its peak is uniform in `levels`, of full scale."""

    def __init__(self, draw_light: Callable[[np.random.Generator], np.ndarray], *levels: float) -> None:
        super().__init__(PLATE)
        self.draw_light, self.levels, self.rng = draw_light, levels, np.random.default_rng(2)

    def compute_irradiance(self, scene: np.ndarray) -> np.ndarray:
        light, level = self.draw_light(self.rng), self.rng.uniform(min(self.levels), max(self.levels))
        return super().compute_irradiance(scene) + level * light / light.max()


def simulate_walls(scenes: np.ndarray, simulator: Simulator, seed: int = 1) -> np.ndarray:
    """Linear light."""
    rng, gamma = np.random.default_rng(seed), simulator.rig.camera.gamma
    return np.stack([simulator.simulate_measurement(scene, rng) for scene in scenes]) ** gamma


def write_pairs(walls: np.ndarray, scenes: np.ndarray, directory: Path) -> tuple[Path, Path]:
    for index, (wall, scene) in enumerate(zip(walls, scenes, strict=True)):
        write_srgb(directory / f"walls/{index}.png", wall ** (1 / 2.2))
        write_srgb(directory / f"scenes/{index}.png", scene)
    return directory / "walls", directory / "scenes"


def fit_model(scenes: np.ndarray, simulator: Simulator, directory: Path) -> nlos.Model:
    pairs = write_pairs(simulate_walls(scenes, simulator, seed=0), scenes, directory)
    return nlos.fit(*pairs, directory / "model", overwrite=True).model


def score_walls(model: nlos.Model, walls: np.ndarray, scenes: np.ndarray) -> tuple[np.ndarray, float]:
    """Each wall's PSNR as with --force, NaN if it is saturated, and the fraction that does not fit."""
    scores, mismatches = np.full(len(walls), np.nan), []
    for index, wall in enumerate(walls):
        try:
            values, messages = model.prepare_wall(wall, force=True)
        except ImageError:
            continue
        scores[index] = compute_psnr(model.linear(values[None])[0], scenes[index])
        mismatches.append(any("does not fit" in message for message in messages))
    return scores, fmean(mismatches)


def build_shipped_model() -> nlos.Model:
    return replace(derive_model(PLATE), learned=find_learned_stages(SHIPPED_DIRECTORY))


def print_row(name: str, value: str, target: str) -> None:
    print(f"| {name} | {value} | {target} |", flush=True)


def print_calibrated_rows(train: np.ndarray, test: np.ndarray, work: Path, sections: list[str]) -> None:
    model, walls = fit_model(train, Simulator(PLATE), work / "steady"), simulate_walls(test, Simulator(PLATE))
    write_pairs(walls, test, work / "test")
    steady, refused = score_walls(model, walls, test)
    print_row("Steady light", f"{steady.mean():.2f} dB, {refused:.0%} refused", "at most 1% refused")

    def print_loss(name: str, model: nlos.Model, walls: np.ndarray, target: str) -> None:
        scores, refused = score_walls(model, walls, test)
        print_row(name, f"{np.nanmean(steady - scores):.2f} dB lost, {refused:.0%} refused", target)

    for draw_light in (draw_lamp, draw_daylight, draw_spotlight) if "light" in sections else ():
        for level, target in ((0.05, "0.5 dB"), (0.2, "1 dB")):
            lit = simulate_walls(test, LitSimulator(draw_light, level))
            print_loss(f"{draw_light.__name__.removeprefix('draw_')}, {level:.0%}", model, lit, target)
    if "drift" in sections:
        drifting = fit_model(train, LitSimulator(draw_lamp, 0, 0.1), work / "drifting")
        print_loss("Fitted under 0 to 10% of drift", drifting, walls, "0.2 dB")
        lit = simulate_walls(test, LitSimulator(draw_lamp, 0, 0.1))
        print_loss("The same, with drift in the test walls too", drifting, lit, "")
    for fraction in (0.01, 0.025) if "shift" in sections else ():
        parts, gain = [], Simulator(PLATE).gain
        for index, scenes in enumerate(np.array_split(test, 8)):
            angle = index * np.pi / 4
            dx, dz = fraction * np.ptp(PLATE.wall.x) * np.array([np.cos(angle), np.sin(angle)])
            wall = replace(PLATE.wall, x=tuple(PLATE.wall.x + dx), z=tuple(PLATE.wall.z + dz))
            simulator = Simulator(replace(PLATE, wall=wall))
            simulator.gain = gain
            parts.append(simulate_walls(scenes, simulator, index))
        print_loss(f"Camera shift of {fraction:.1%}", model, np.concatenate(parts), "1 dB at 1%")
    if "refusal" in sections:
        cases = {"Rotated": np.stack([np.rot90(wall, 1 + index % 3) for index, wall in enumerate(walls)])}
        for source in (Path(__file__).parents[1] / "examples/rigs/desk.toml", Path("periscopy-chair")):
            rig = nlos.load_rig(source)
            screen, wall = replace(rig.screen, gamma=2.2), replace(rig.wall, pixels=(96, 96))
            simulator = Simulator(replace(rig, screen=screen, wall=wall, camera=PLATE.camera))
            cases[f"From the rig {source.stem}"] = simulate_walls(test, simulator)
        for name, wrong in cases.items():
            print_row(name, f"{score_walls(model, wrong, test)[1]:.0%} refused", "at least 95%")
        for name, subset in (cases | {"Steady light": walls}).items():
            causes = [find_mismatch(wall / wall.mean(), PLATE) for wall in subset[:RIG_CHECK_COUNT]]
            print_row(f"{name}, against the rig", f"{fmean(map(bool, causes)):.0%} refused", "")


def print_spread_row(model: nlos.Model, test: np.ndarray, work: Path) -> None:
    walls, _ = write_pairs(simulate_walls(test, Simulator(PLATE)), test, work / "test")
    nlos.reconstruct(walls, work / "fine", model=model, stage="fine", samples=3, overwrite=True)
    samples, spreads = (
        np.stack([read_srgb(work / f"fine/{index}{suffix}.png") for index in range(len(test))])
        for suffix in ("", ".spread")
    )
    errors, std = np.abs(samples - test), spreads * STD_AT_WHITE
    correlation = np.corrcoef(std[..., 0].ravel(), np.sqrt(np.square(errors).mean(-1)).ravel())[0, 1]
    value = f"{np.mean(errors <= NORMAL_QUANTILE * std):.1%} covered, correlation {correlation:.2f}"
    print_row("The spread's 90% interval", value, "85 to 95%")


def print_onnx_rows(model: nlos.Model, test: np.ndarray, work: Path) -> None:
    walls = simulate_walls(test, Simulator(PLATE))
    model.save(work / "shipped")
    write_srgb(work / "wall.png", walls[0] ** (1 / 2.2))
    script = "import sys; sys.modules['torch'] = None; from unveil.cli import main; main()"
    options = ["--model", work / "shipped", "--stage", "fine", "-o", work / "scene.png", "--overwrite"]
    command, durations = (
        [sys.executable, "-c", script, "nlos", "reconstruct", work / "wall.png", *options],
        [],
    )
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        durations.append(time.perf_counter() - start)
    print_row("`reconstruct --stage fine`, one wall, no PyTorch", f"{min(durations):.2f} s", "under 1.5 s")
    reference, (coarse, *fine) = replace(model), list_network_sources(model.learned)
    reference.coarse = CoarseStage(coarse.config, coarse.load_torch())
    reference.fine = FineStage(*(source.load_torch() for source in fine), model.fine.classes)
    differences = [
        compute_psnr(model.reconstruct(wall, "fine"), scene)
        - compute_psnr(reference.reconstruct(wall, "fine"), scene)
        for wall, scene in zip(walls, test, strict=True)
    ]
    print_row("Its greatest difference from PyTorch", f"{np.abs(differences).max():.4f} dB", "0.05 dB")


def print_geometry_rows(test: np.ndarray, work: Path) -> None:
    pairs = write_pairs(simulate_walls(test, Simulator(PLATE)), test, work / "geometry")
    evaluation = nlos.evaluate(*pairs, rig=replace(PLATE, tolerance=0), metrics="psnr,ssim")
    for stage, scores in evaluation.means.items():
        print_row(f"Photos from geometry, {stage}", f"{scores['psnr']:.2f} dB, SSIM {scores['ssim']:.3f}", "")


def print_chair_rows(capture: Path, work: Path) -> None:
    model, target = RigModel(nlos.load_rig("periscopy-chair")), read_srgb(capture / "scene.png")
    walls = model.prepare_wall(capture / "wall.npy").values[None]
    results = model.run_stages(walls, "fine")
    results["fine"] = model.create_sampler(walls, results).sample_images(0)
    for stage, (scene,) in results.items():
        write_srgb(work / f"chair-{stage}.png", scene)
        print_row(
            f"The real chair, {stage}", f"{np.corrcoef(scene.ravel(), target.ravel())[0, 1]:.3f}", "0.87"
        )


@app.command()
def table(
    stl10: Path,
    capture: Path,
    work: Path,
    pairs: int = 200,
    count: int = 100,
    sections: str = SECTIONS,
    split: Annotated[str, typer.Option(help="Use val to choose settings.")] = "test",
) -> None:
    """Nothing may be tuned on the test scenes or on the chair."""
    names, test = sections.split(","), read_scenes(stl10 / split, count)
    print("| Case | Result | Target |\n|---|---|---|")
    if {"light", "drift", "shift", "refusal"} & set(names):
        print_calibrated_rows(read_scenes(stl10 / "train", pairs), test, work, names)
    if "spread" in names:
        print_spread_row(build_shipped_model(), test, work)
    if "onnx" in names:
        print_onnx_rows(build_shipped_model(), test[:10], work)
    if "geometry" in names:
        print_geometry_rows(test[:20], work)
    if "chair" in names:
        print_chair_rows(capture, work)


@app.command()
def calibrate(stl10: Path, count: int = 64) -> None:
    model, scenes = build_shipped_model(), read_scenes(stl10 / "val", count)
    walls = simulate_walls(scenes, Simulator(PLATE)) ** (1 / 2.2)
    sampler = model.create_sampler(walls, model.run_stages(walls, "fine"))
    samples = np.stack([sampler.sample_images(seed) for seed in range(2)])
    calibration = calibrate_spread(samples, scenes, model.linear.error_variance)
    calibration.save(SHIPPED_DIRECTORY / "fine")
    print(calibration)


if __name__ == "__main__":
    app()
