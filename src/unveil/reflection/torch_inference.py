"""Removal with a run's PyTorch model, for scoring a network that is not exported or cannot be."""

from pathlib import Path

import numpy as np
import torch

from unveil.backbones.runtime import select_device
from unveil.reflection.inference.onnx_model import OnnxModel
from unveil.reflection.inference.remover import Remover
from unveil.reflection.promptrr.model import PromptRR


class TorchModel(OnnxModel):
    """`OnnxModel`'s scaling and averaging of passes, with PyTorch in place of its session."""

    def __init__(self, model: PromptRR, path: Path) -> None:
        self.path, self.working_size, self.device = path, model.config.working_size, select_device()
        self._scales, self._averaging_gain = model.config.quality_scales, model.config.averaging_gain
        self.model = model.to(self.device).eval()

    @torch.no_grad()
    def run_pass(self, srgb: np.ndarray) -> np.ndarray:
        batch = np.ascontiguousarray(srgb.transpose(2, 0, 1)[None], np.float32)
        return self.model(torch.tensor(batch, device=self.device))[0].permute(1, 2, 0).cpu().numpy()


class TorchRemover(Remover):
    """For scoring in one process: its results record no model digest, and it cannot be pickled."""

    def __init__(self, network: TorchModel) -> None:
        self._torch_network, self.model_digest = network, ""

    @property
    def _network(self) -> OnnxModel:
        return self._torch_network
