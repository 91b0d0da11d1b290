"""The network of `network.factory` behind PromptRR's interface, for the same training and scoring."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from unveil.baselines.factory import FactoryNetwork
from unveil.baselines.trust import check_factory_trusted
from unveil.files.config import build_config
from unveil.reflection.promptrr.config import NetworkConfig
from unveil.reflection.promptrr.model import FrozenFeatures, PreparedInput, PromptRR, Restoration


class FactoryModel(PromptRR):
    """A model without a backbone, prompts or a gate, whose restoration network is the factory's."""

    def __init__(self, config: NetworkConfig) -> None:
        nn.Module.__init__(self)  # None of PromptRR's modules exist.
        assert config.factory
        prompt = replace(config.prompt, in_attention=False, in_feed_forward=False)
        self.config = replace(config, backbone=False, adapter=None, gate=False, prompt=prompt)
        self.backbone = self.adapter = None
        self.network = FactoryNetwork(config.factory, config.options)

    def prepare_input(self, image: Tensor, frozen: FrozenFeatures | None = None) -> PreparedInput:
        return PreparedInput(image, image.permute(0, 2, 3, 1), [], None)

    def restore_image(self, inputs: PreparedInput, prompts: Tensor | None) -> Restoration:
        return Restoration(self.network(inputs.image), None)


def build_model(config: NetworkConfig, pretrained: bool = False) -> PromptRR:
    return FactoryModel(config) if config.factory else PromptRR(config, pretrained)


def parse_stored_config(values: Mapping[str, Any], source: object) -> NetworkConfig:
    """The config in `source`, a run or exported file of unknown origin. Rejects an untrusted factory."""
    config = build_config(NetworkConfig, values, source)
    if config.factory:
        check_factory_trusted(config.factory, source)
    return config
