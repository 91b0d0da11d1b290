"""A model's coarse stage, on arrays."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from unveil.nlos.coarse.config import CoarseConfig, CoarseMetadata
from unveil.nlos.common.graph import (
    Network,
    NetworkSource,
    from_network_images,
    load_network,
    to_network_images,
)
from unveil.nlos.common.serialization import read_arrays, read_config

if TYPE_CHECKING:
    from unveil.nlos.common.torch_network import TorchNetwork


@dataclass
class CoarseStage:
    config: CoarseConfig
    network: Network

    def reconstruct(self, walls: np.ndarray, estimates: np.ndarray) -> np.ndarray:
        """Return N×H×W×3 scenes at the size of the linear `estimates`."""
        inputs = to_network_images(walls if self.config.source == "wall" else estimates, self.network)
        return from_network_images(self.network(inputs).clip(0, 1), estimates.shape[1:3])


def build_coarse_source(path: Path) -> NetworkSource:
    def load_torch() -> TorchNetwork:
        from unveil.nlos.coarse.network import load_coarse_network

        return load_coarse_network(path).to_network()

    config, read_weights = read_config(path, CoarseMetadata).network, partial(read_arrays, path)
    return NetworkSource("coarse", path, config, read_weights, load_torch, is_exportable=not config.factory)


def load_coarse_stage(path: Path) -> CoarseStage:
    source = build_coarse_source(path)
    return CoarseStage(source.config, load_network(source))
