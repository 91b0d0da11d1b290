"""Test whether a wall can come from a rig, by comparing its marginal likelihood with its own orientations.

The error model is flexible enough to explain any wall. Under the right rig, though, the wall is far more
likely than its rotations and mirror images, which have the same spectrum but not the rig's shadows.
"""

import numpy as np

from unveil.nlos.common.transforms import blur_image
from unveil.nlos.data.mismatch import describe_orientation, list_orientations
from unveil.nlos.model_based.marginal_likelihood import Measurement
from unveil.nlos.physics.rig import Rig

CELL_COUNT, MODE_COUNT, ITERATIONS = 250, 500, 4  # A reduced problem, since it is solved eight times.
# Chosen on simulated validation scenes. The first two are in nats for each mode.
ORIENTATION_EVIDENCE = 0.2
MIN_RIG_EVIDENCE = 0.2
MAX_NEGATIVITY = 0.35  # Of the scene's RMS. A symmetric rig has no evidence, and passes by this test.


def find_mismatch(wall: np.ndarray, rig: Rig) -> str | None:
    """Why `wall`, linear light with a mean near 1, does not fit `rig`; None if it does."""
    measurement, costs = Measurement(wall, rig, CELL_COUNT, MODE_COUNT), {}
    cost, scene = measurement.fit_brightness(ITERATIONS)
    for name, view in list_orientations(wall).items():
        measurement.set_wall(view)
        costs[name] = measurement.fit_brightness(ITERATIONS)[0]
    if cost - costs[name := min(costs, key=costs.__getitem__)] > ORIENTATION_EVIDENCE:
        return describe_orientation(name)
    darkest = blur_image(scene[..., None], (0.7, 0.7)).min()
    is_negative = darkest < -MAX_NEGATIVITY * np.sqrt(np.square(scene).mean())
    if is_negative and np.median(list(costs.values())) - cost < MIN_RIG_EVIDENCE:
        return (
            "no scene casts these shadows. It is probably from another rig; otherwise check the rig's "
            "measurements, its tolerance and --crop"
        )
    return None
