"""8-bit matrices and fused attention for export. The modules here only emit ONNX Runtime's operators."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from timm.layers import Attention
from torch import Tensor, nn

from unveil.reflection.promptrr.model import PromptRR

MIN_WEIGHT_COUNT = 2**16  # Smaller matrices save neither time nor space.
SCALE_SUFFIX = "_scale"


class QuantizedLinear(nn.Module):
    """`weight` is int8 in×out, with a scale for each output. The product is in floating point."""

    MAX_LEVEL = 127

    weight: Tensor
    weight_scale: Tensor

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        scale = linear.weight.detach().abs().amax(1).clamp(min=1e-8) / self.MAX_LEVEL
        self.register_buffer("weight", (linear.weight.detach().T / scale).round().to(torch.int8).contiguous())
        self.register_buffer("weight_scale", scale)
        self.bias = linear.bias

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight.float() * self.weight_scale + (0 if self.bias is None else self.bias)


class IntegerLinear(QuantizedLinear):
    """Also quantizes the activations at run time, which is faster and less accurate."""

    MAX_LEVEL = 63  # ONNX Runtime's integer kernels saturate above this on x86 processors without VNNI.

    def forward(self, x: Tensor) -> Tensor:
        inputs = x, self.weight, self.weight_scale, None, self.bias
        return _emit_operator("DynamicQuantizeMatMul", inputs, (*x.shape[:-1], self.weight.shape[1]))


class FusedAttention(nn.Module):
    """timm's attention as one operator, which does not materialize the attention matrix."""

    def __init__(self, attention: Attention) -> None:
        super().__init__()
        self.qkv, self.proj, self.head_count = attention.qkv, attention.proj, attention.num_heads

    def forward(self, x: Tensor, **_: Any) -> Tensor:
        inputs = self.qkv(x).chunk(3, dim=-1)
        return self.proj(_emit_operator("MultiHeadAttention", inputs, x.shape, num_heads=self.head_count))


def quantize_model(model: PromptRR) -> PromptRR:
    """Return a copy of `model` for export, with every large linear layer in 8 bits.

    Only the layers of `dinov2` and `adapter` use integer products. Elsewhere they would save little time.
    """
    model = copy.deepcopy(model)
    integer_prefixes = tuple(f"{name}.layers." for name in model.dinov2_encoders)
    for name, module in list(model.named_modules()):
        if isinstance(module, Attention):
            model.set_submodule(name, FusedAttention(module))
        elif isinstance(module, nn.Linear) and module.weight.numel() >= MIN_WEIGHT_COUNT:
            linear_type = IntegerLinear if name.startswith(integer_prefixes) else QuantizedLinear
            model.set_submodule(name, linear_type(module))
    return model


def dequantize_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Convert the state dict of a quantized model to that of the model itself."""
    return {
        name: (tensor * weights[name + SCALE_SUFFIX]).T if tensor.dtype == torch.int8 else tensor
        for name, tensor in weights.items()
        if not name.endswith(f"weight{SCALE_SUFFIX}")
    }


def _emit_operator(name: str, inputs: Any, shape: Any, **attributes: Any) -> Tensor:
    return torch.onnx.ops.symbolic(
        f"com.microsoft::{name}", inputs, attributes, dtype=torch.float32, shape=shape, version=1
    )
