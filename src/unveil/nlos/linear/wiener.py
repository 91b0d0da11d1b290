"""A linear stage with no calibration: the Wiener filter of a rig, for scenes with a photo's spectrum.

For scenes of covariance Σ, infinitely many pairs would give XᵀX = AΣAᵀ and XᵀY = AΣ, and the best penalty is
the noise's variance. So the stage has the same form as a fitted one.
"""

import numpy as np

from unveil.nlos.common.transforms import OPPONENT, build_area_weights, build_dct_matrix, compute_frequencies
from unveil.nlos.linear.ridge import WALL_MODES, LinearConfig, LinearStage, project_scenes, solve_stage
from unveil.nlos.physics.simulator import Simulator
from unveil.nlos.physics.transport import Transport

# Linear light in 3,000 STL-10 training photos. A cosine mode of frequency f has a variance of
# POWER · (1 + f / CORNER_FREQUENCY)^−SLOPE for each pixel, times CHROMA_FRACTION for chroma.
POWER, CORNER_FREQUENCY, SLOPE = 0.033, 1.66, 2.77
CHROMA_FRACTION = 0.02


def build_wiener_stage(simulator: Simulator, mean_scene: np.ndarray) -> LinearStage:
    screen, camera = simulator.rig.screen, simulator.rig.camera
    config = LinearConfig(screen.pixels, camera.gamma, screen.gamma, pairs=0)
    rows, columns = map(build_dct_matrix, simulator.rig.wall.pixels)
    transport = simulator.transport.compose_left(rows, columns)
    row_basis, column_basis = (
        build_area_weights(cells, size) @ build_dct_matrix(size)[:count].T
        for cells, size, count in zip(transport.cells, screen.pixels, config.scene_modes, strict=True)
    )
    vertical = simulator.gain * transport.vertical @ row_basis
    transport = Transport(vertical, transport.horizontal @ column_basis)
    frequency = compute_frequencies(config.scene_modes)
    variance = np.prod(screen.pixels) * POWER * (1 + frequency / CORNER_FREQUENCY) ** -SLOPE
    operator = transport.to_dense_rows(np.arange(len(rows) * len(columns)))
    modes = np.argsort(-(np.square(operator) @ variance.astype(np.float32)), kind="stable")[:WALL_MODES]
    operator = operator[modes].astype(float)

    light = simulator.compute_irradiance(mean_scene)
    unmix = OPPONENT @ np.linalg.inv(camera.colour)
    wall_mean = unmix @ (rows @ np.moveaxis(light, 2, 0) @ columns.T).reshape(3, -1)[:, modes]
    step = camera.gamma * np.maximum(light, 1e-6) ** (1 - 1 / camera.gamma) / (2**camera.bits - 1)
    noise = np.mean(light / camera.photons + step**2 / 12) * np.square(unmix).sum(1)
    cross = operator * variance
    gram = cross @ operator.T + np.outer(wall_mean[0], wall_mean[0]) * camera.exposure_jitter**2
    means = wall_mean, project_scenes(mean_scene[None], config)[0]
    stage = solve_stage(config, modes, unmix, means, gram, cross, np.ones(len(modes)))
    stage.ridge_lambdas[0], stage.ridge_lambdas[1] = noise[0], noise[1:].mean() / CHROMA_FRACTION
    return stage
