"""The optimizers that `StageConfig.optimizer` selects."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from unveil.training.config import StageConfig


def match_learning_rate_scales(model: nn.Module, scales: Mapping[str, float]) -> dict[Tensor, float]:
    """The scale of each parameter whose name starts with a key of `scales`. The longest key applies."""
    result: dict[Tensor, float] = {}
    for prefix in sorted(scales, key=len):
        matches = [parameter for name, parameter in model.named_parameters() if name.startswith(prefix)]
        if not matches:
            raise ValueError(f"no parameter name starts with {prefix!r}")
        result.update(dict.fromkeys(matches, scales[prefix]))
    return result


def build_optimizer(
    config: StageConfig, parameters: list[Tensor], scales: Mapping[Tensor, float] | None = None
) -> torch.optim.Optimizer:
    """Parameters in `scales` form one Adam group for each scale, which the schedule reads as "lr_scale"."""
    groups = defaultdict(list)
    for parameter in parameters:
        groups[scales.get(parameter) if scales else None].append(parameter)
    unscaled = groups.pop(None, [])
    optimizer: torch.optim.Optimizer
    if config.optimizer == "muon":
        optimizer = Muon(unscaled, config.rate, config.weight_decay)
    else:
        optimizer_type = torch.optim.AdamW if config.optimizer == "adamw" else torch.optim.Adam
        optimizer = optimizer_type([{"params": unscaled}], lr=config.rate, weight_decay=config.weight_decay)
    for scale, group in groups.items():
        optimizer.add_param_group({"params": group, "lr_scale": scale, "weight_decay": 0.0})
    return optimizer


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for weight matrices (Jordan et al. 2024), and AdamW for everything else.

    `torch.optim.Muon` takes no convolutions or biases, and works in bfloat16, which most CPUs emulate slowly.
    """

    MOMENTUM = 0.95

    def __init__(self, parameters: list[Tensor], learning_rate: float, weight_decay: float) -> None:
        matrices = [p for p in parameters if _is_matrix(p)]
        remaining = [p for p in parameters if not _is_matrix(p)]
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": remaining, "weight_decay": 0.0}]
        super().__init__(groups, lr=learning_rate, betas=(0.9, 0.99), weight_decay=weight_decay, foreach=True)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        self._step_matrices(self.param_groups[0])
        super().step()
        return loss

    @torch.no_grad()
    def _step_matrices(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)  # Batching by shape reduces GPU kernel launches.
        for parameter in group["params"]:
            if not self.state[parameter]:  # AdamW expects a "step" in every state that it loads.
                self.state[parameter].update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
            if parameter.grad is not None:
                by_shape[parameter.shape].append(parameter)
        for shape, parameters in by_shape.items():
            gradients, momenta = [p.grad for p in parameters], [self.state[p]["momentum"] for p in parameters]
            torch._foreach_lerp_(momenta, gradients, 1 - self.MOMENTUM)
            directions = torch.stack(gradients).lerp_(torch.stack(momenta), self.MOMENTUM).flatten(2)
            updates = orthogonalize(directions).reshape(-1, *shape).contiguous()
            # Matches the RMS of AdamW's update, so that both use one learning rate.
            scale = 0.2 * max(directions.shape[1:]) ** 0.5
            torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(parameters, updates.unbind(), alpha=group["lr"] * scale)
        for parameter in group["params"]:
            parameter.grad = None  # AdamW then skips it.


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of N×R×C matrices near 1, by four Newton–Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(4):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def _is_matrix(parameter: Tensor) -> bool:
    """Not a bias, a depth-wise filter or a narrow output layer."""
    return parameter.ndim >= 2 and min(parameter.shape[:2]) >= 16
