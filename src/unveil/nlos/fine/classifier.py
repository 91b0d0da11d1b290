"""The recognition network E_c: an EfficientNet that classifies a coarse reconstruction."""

from pathlib import Path

import timm
import torch
from torch import Tensor, nn

from unveil.backbones.features import create_timm
from unveil.backbones.runtime import normalize_imagenet
from unveil.files.errors import ConfigError
from unveil.nlos.common.serialization import read_config
from unveil.nlos.common.state_dict import load_weights
from unveil.nlos.common.tensor_ops import get_device, resize_images
from unveil.nlos.common.torch_network import TorchNetwork
from unveil.nlos.fine.config import ClassifierConfig, ClassifierMetadata


class Classifier(nn.Module):
    def __init__(self, config: ClassifierConfig, classes: tuple[str, ...], pretrained: bool = False) -> None:
        super().__init__()
        if not timm.is_model(config.name):
            raise ConfigError(f"fine.classifier.name must be a timm model name, got {config.name!r}")
        self.config, self.classes = config, classes
        self.features = create_timm(config.name, pretrained, num_classes=0)
        self.head = nn.Linear(self.features.head_hidden_size, len(classes))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(normalize_imagenet(resize_images(images, self.config.size))))

    @torch.no_grad()
    def predict_labels(self, images: Tensor) -> Tensor:
        """Return the 1-based class index of each image. Label 0 is reserved for unlabelled images."""
        return torch.cat([self(batch.to(get_device(self))).argmax(1) + 1 for batch in images.split(16)])

    def to_network(self) -> TorchNetwork:
        return TorchNetwork(self, "forward", {"image": torch.zeros(1, 3, self.config.size, self.config.size)})

    def compute_accuracy(self, images: Tensor, labels: Tensor) -> float:
        """Return the top-1 accuracy in 0–1 over the labelled images."""
        return int((self.predict_labels(images).cpu() == labels).sum()) / max(1, int(labels.count_nonzero()))


def load_classifier(path: Path) -> Classifier:
    metadata = read_config(path, ClassifierMetadata)
    classifier = Classifier(metadata.network, metadata.classes)
    load_weights(path, classifier)
    return classifier
