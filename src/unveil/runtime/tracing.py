"""Trace a PyTorch module to an ONNX graph whose initializers keep their state dict names."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import onnx
import onnxscript.optimizer
import torch
from onnxscript import opset20 as op
from torch import Tensor, nn


def trace_module(
    module: nn.Module,
    inputs: dict[str, Tensor],
    output_name: str,
    dynamic_shapes: Sequence[Any] | None = None,
) -> onnx.ModelProto:
    """`inputs` are named examples of the module's positional arguments."""
    for name in ("torch.onnx", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=[output_name],
            dynamic_shapes=None if dynamic_shapes is None else tuple(dynamic_shapes),
            custom_translation_table={torch.ops.aten._cdist_forward.default: _translate_cdist},
            opset_version=20,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    graph, weight_names = program.model.graph, module.state_dict().keys()
    # As inputs, the weights are not constants to the optimizer, which would fold and rename them.
    graph.inputs.extend(value for name, value in graph.initializers.items() if name in weight_names)
    onnxscript.optimizer.optimize(program.model)
    exported = program.model_proto
    proto = exported.graph
    del proto.input[len(inputs) :], proto.value_info[:], proto.metadata_props[:]
    for item in (*proto.node, *proto.initializer, *proto.input, *proto.output):
        del item.metadata_props[:]  # Stack traces, which contain local paths.
    return exported


def _translate_cdist(first: Any, second: Any, p: float, compute_mode: int | None = None) -> Any:
    """`torch.cdist` for the L1 distance, which the exporter does not translate."""
    if p != 1:
        raise NotImplementedError(f"cdist is exported only for p=1, got p={p}")
    axes: Any = ([-2], [-3], [-1])  # The operators accept lists, but their annotations omit them.
    differences = op.Sub(op.Unsqueeze(first, axes[0]), op.Unsqueeze(second, axes[1]))
    return op.ReduceL1(differences, axes[2], keepdims=0)
