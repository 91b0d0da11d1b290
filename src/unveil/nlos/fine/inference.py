"""A model's fine stage, on arrays: a classifier, and a copy of its prior with the control branches."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unveil.files.errors import UsageError
from unveil.nlos.common.graph import (
    Network,
    NetworkSource,
    from_network_images,
    load_network,
    to_network_images,
)
from unveil.nlos.common.serialization import read_arrays, read_config, wrap_load_errors
from unveil.nlos.fine.config import (
    CLASSIFIER_FILE,
    CONTROL_FILE,
    PRIOR_DIRECTORY,
    ClassifierMetadata,
    FineConfig,
)
from unveil.nlos.fine.prior_download import CONFIG_FILES, WEIGHT_FILES, check_prior, read_prompts

if TYPE_CHECKING:
    from unveil.nlos.common.torch_network import TorchNetwork

PROMPT_WEIGHT = "prior.prompts.weight"


@dataclass
class ConditionedSampler:
    """Samples scenes for N condition images and their predicted classes."""

    network: Network
    conditions: np.ndarray  # The network's first input.
    labels: np.ndarray  # 1-based class indices.
    classes: list[str]
    noise_keys: Sequence[int]  # An image's noise depends only on its key and the seed.
    output_size: tuple[int, int]

    def sample_images(self, seed: int) -> np.ndarray:
        """Return N×H×W×3 scenes in 0–1."""
        if seed < 0:
            raise UsageError(f"seed must be non-negative, got {seed}")
        rngs = (np.random.default_rng((seed, key)) for key in self.noise_keys)
        noise = np.stack([rng.standard_normal(self.network.input_shapes[2], np.float32) for rng in rngs])
        return from_network_images(self.network(self.conditions, self.labels, noise), self.output_size)


@dataclass
class FineStage:
    network: Network
    classifier: Network
    classes: tuple[str, ...]

    def create_sampler(
        self, conditions: np.ndarray, noise_keys: Sequence[int], output_size: tuple[int, int]
    ) -> ConditionedSampler:
        indices = self.classifier(to_network_images(conditions, self.classifier)).argmax(1)
        images, classes = to_network_images(conditions, self.network), [self.classes[i] for i in indices]
        return ConditionedSampler(self.network, images, indices + 1, classes, noise_keys, output_size)


def build_fine_sources(directory: Path) -> tuple[NetworkSource, NetworkSource]:
    """The sources of the generator and of the classifier."""
    classifier_path, prior = directory / CLASSIFIER_FILE, directory / PRIOR_DIRECTORY
    metadata = read_config(classifier_path, ClassifierMetadata)
    check_prior(prior)
    prompts = read_prompts(prior, metadata.classes)

    def read_weights() -> dict[str, np.ndarray]:
        weights = {f"control.{name}": array for name, array in read_arrays(directory / CONTROL_FILE).items()}
        for part, file_name in WEIGHT_FILES.items():
            weights |= {f"prior.{part}.{name}": a for name, a in read_arrays(prior / file_name).items()}
        return weights | {PROMPT_WEIGHT: prompts.reshape(len(prompts), -1)}

    def load_generator() -> TorchNetwork:
        from unveil.backbones.runtime import select_device
        from unveil.nlos.fine.storage import load_fine_network

        return load_fine_network(directory, metadata.classes).to(select_device()).to_network()

    def load_classifier() -> TorchNetwork:
        from unveil.backbones.runtime import select_device
        from unveil.nlos.fine import classifier

        return classifier.load_classifier(classifier_path).to(select_device()).to_network()

    config = read_config(directory / CONTROL_FILE, FineConfig)
    settings = _read_prior_settings(prior) | {"prompt_shape": list(prompts.shape[1:])}
    read_classifier, head = partial(read_arrays, classifier_path), ("head.weight", "head.bias")
    return (
        NetworkSource("fine", directory, config, read_weights, load_generator, settings, (PROMPT_WEIGHT,)),
        NetworkSource("classifier", directory, metadata.network, read_classifier, load_classifier, {}, head),
    )


def load_fine_stage(directory: Path) -> FineStage:
    network, classifier = map(load_network, build_fine_sources(directory))
    return FineStage(
        network, classifier, read_config(directory / CLASSIFIER_FILE, ClassifierMetadata).classes
    )


def _read_prior_settings(directory: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for part, file_name in CONFIG_FILES.items():
        with wrap_load_errors(path := directory / file_name, "not a diffusers config"):
            values = dict(json.loads(path.read_bytes()))
        settings |= {f"{part}.{key}": value for key, value in values.items() if not key.startswith("_")}
    return settings
