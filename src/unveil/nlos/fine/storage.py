"""The PyTorch modules of a fine stage, to and from its directory."""

from pathlib import Path

from unveil.files.atomic import atomic_directory
from unveil.nlos.common.serialization import read_config
from unveil.nlos.common.state_dict import load_weights, save_weights
from unveil.nlos.fine.classifier import Classifier
from unveil.nlos.fine.config import (
    CLASSIFIER_FILE,
    CONTROL_FILE,
    PRIOR_DIRECTORY,
    ClassifierMetadata,
    FineConfig,
)
from unveil.nlos.fine.network import FineNetwork
from unveil.nlos.fine.prior import load_prior
from unveil.nlos.fine.spread import SpreadCalibration


def save_fine_stage(
    path: Path, network: FineNetwork, classifier: Classifier, spread: SpreadCalibration | None
) -> None:
    metadata = ClassifierMetadata(classifier.config, classifier.classes)
    with atomic_directory(path) as directory:
        network.prior.save(directory / PRIOR_DIRECTORY)
        save_weights(directory / CONTROL_FILE, network.config, network.control)
        save_weights(directory / CLASSIFIER_FILE, metadata, classifier)
        if spread:
            spread.save(directory)


def load_fine_network(directory: Path, classes: tuple[str, ...]) -> FineNetwork:
    config = read_config(directory / CONTROL_FILE, FineConfig)
    network = FineNetwork(config, load_prior(directory / PRIOR_DIRECTORY, classes))
    load_weights(directory / CONTROL_FILE, network.control)
    return network
