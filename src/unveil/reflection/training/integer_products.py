"""Frozen DINOv2 layers on ONNX Runtime's 8-bit products, which a CPU runs faster than PyTorch's 32-bit."""

from functools import cached_property, partial

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from unveil.reflection.promptrr.model import PromptRR
from unveil.reflection.quantization import IntegerLinear


class FrozenIntegerLinear(nn.Module):
    """The exported form of `linear`, with the same state dict. It has no gradient, and runs only on a CPU."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        self._quantize = partial(IntegerLinear, linear)

    @torch.compiler.disable
    def forward(self, x: Tensor) -> Tensor:
        # One run for each image, since the operator takes its activations' range from the whole input.
        outputs = [self._session.run(None, {"x": tokens})[0] for tokens in x.float().numpy()]
        return torch.from_numpy(np.stack(outputs))

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        """Created on first use, after a resumed run has loaded its weights."""
        tensors = self._quantize().state_dict()
        inputs = ["x", "weight", "weight_scale", "", "bias"]
        graph = helper.make_graph(
            [helper.make_node("DynamicQuantizeMatMul", inputs, ["y"], domain="com.microsoft")],
            "linear",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
            [numpy_helper.from_array(tensor.numpy(), name) for name, tensor in tensors.items()],
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_cpu_mem_arena = False  # Each session would keep an arena of its own.
        content = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def use_integer_products(model: PromptRR) -> None:
    """Replace the linear layers of each frozen DINOv2 layer, in place."""
    for encoder in model.dinov2_encoders.values():
        for layer in map(encoder.get_submodule, set(encoder.frozen_names) - {"embedding"}):
            for name, module in list(layer.named_modules()):
                if isinstance(module, nn.Linear):
                    layer.set_submodule(name, FrozenIntegerLinear(module))
