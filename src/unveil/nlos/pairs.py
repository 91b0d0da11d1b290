"""Batches of wall measurements and scenes, with held-out linear estimates."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from unveil.images.batch import load_batches
from unveil.images.discovery import Pair
from unveil.images.photo import Photo
from unveil.nlos.data.scenes import CoarseImages, read_scene
from unveil.nlos.linear.ambient_prior import sample_ambient_light
from unveil.nlos.linear.tone_curve import apply_tone
from unveil.nlos.pipeline.model import Model

VARIED_FRACTION = 0.25
MAX_AMBIENT_RATIO = 1.0  # The peak of the added light, relative to the mean wall.


class ExampleBatch(NamedTuple):
    """N pairs, with their N×H×W×3 images."""

    pairs: list[Pair]
    walls: np.ndarray
    estimates: np.ndarray
    scenes: np.ndarray
    coarse_images: np.ndarray | None = None


def held_out_examples(
    model: Model,
    pairs: Iterable[Pair],
    problems: list[str],
    size: int = 100,
    coarse_images: CoarseImages | None = None,
    vary_light: bool = False,
) -> Iterator[ExampleBatch]:
    """Yield batches of `size` pairs whose estimates have test-time error, to train later stages.

    A pair that the model was fitted on gets its leave-one-out estimate, and any other the ordinary one.
    With `vary_light`, some walls after the first batch get random ambient light, which is then corrected.
    """

    def load_pair(pair: Pair) -> tuple[np.ndarray, ...]:
        wall, size = model.read_wall(pair.first, allow_black=True), model.config.linear.scene_size
        external = [coarse_images.read(pair.name, size)] if coarse_images else []
        return wall, read_scene(Photo.open(pair.second), size), *external

    rng = np.random.default_rng(0)
    for index, batch in enumerate(load_batches(load_pair, pairs, size, problems)):
        loaded = [pair for pair, _ in batch]
        walls, scenes, *external = (
            np.stack(arrays) for arrays in zip(*(images for _, images in batch), strict=True)
        )
        is_fitted = model.was_fitted_on([pair.first for pair in loaded])
        estimates = np.empty_like(scenes)
        if is_fitted.any():
            estimates[is_fitted] = model.linear.predict_linear(walls[is_fitted], scenes[is_fitted])
        if not is_fitted.all():
            estimates[~is_fitted] = model.linear.predict_linear(walls[~is_fitted])
        varied = np.flatnonzero(rng.random(len(walls)) < VARIED_FRACTION)
        if vary_light and index and model.config.limits and len(varied):
            corrected = _add_and_correct_light(model, walls[varied], is_fitted[varied], rng)
            # The regression is linear, so the correction's error adds to the leave-one-out estimate.
            estimates[varied] += model.linear.predict_linear(corrected)
            estimates[varied] -= model.linear.predict_linear(walls[varied])
            walls[varied] = corrected
        yield ExampleBatch(loaded, walls, apply_tone(estimates, model.linear.tone), scenes, *external)


def _add_and_correct_light(
    model: Model, walls: np.ndarray, is_fitted: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `walls` with the error that the correction of random ambient light leaves in them."""
    stage, gamma = model.linear, model.config.linear.camera_gamma
    light, inputs = walls**gamma, stage.compute_inputs(walls)
    levels = rng.uniform(0, MAX_AMBIENT_RATIO * light.mean(), len(walls)).tolist()
    added = np.stack([level * sample_ambient_light(model.nuisance.grid, rng) for level in levels])
    lit = light + (added if stage.albedo is None else added * stage.albedo[..., None])
    lit_inputs = stage.project_light(lit)
    if is_fitted.any():
        lit_inputs[is_fitted] += stage.compute_loo_inputs(walls[is_fitted]) - inputs[is_fitted]
    ambient = np.stack([model.nuisance.general.estimate_light(row).light for row in lit_inputs])
    return np.maximum(lit - ambient, 0) ** (1 / gamma)
