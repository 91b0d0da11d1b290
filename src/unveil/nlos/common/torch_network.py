"""One method of a PyTorch module behind the `Network` interface, and its export to ONNX."""

import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from unveil.files.atomic import write_atomic
from unveil.files.config import dump_config
from unveil.nlos.common.graph import OUTPUT_NAME, GraphRecord, NetworkSource
from unveil.nlos.common.tensor_ops import get_device

MAX_BATCH_PIXELS = 8 * 96 * 96
_PREFIX = "module."


class _MethodCall(nn.Module):
    def __init__(self, module: nn.Module, method_name: str) -> None:
        super().__init__()
        self.module, self.method_name = module, method_name

    def forward(self, *inputs: Tensor) -> Tensor:
        return getattr(self.module, self.method_name)(*inputs)


class TorchNetwork:
    """`examples` are the method's arguments for a batch of one."""

    def __init__(self, module: nn.Module, method_name: str, examples: dict[str, Tensor]) -> None:
        self.call, self.examples = _MethodCall(module, method_name), examples
        self.input_shapes = [tuple(example.shape[1:]) for example in examples.values()]

    @torch.no_grad()
    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        batch_size, device = max(1, MAX_BATCH_PIXELS // self.input_shapes[0][1] ** 2), get_device(self.call)
        batches = zip(*(torch.tensor(x, device=device).split(batch_size) for x in inputs), strict=True)
        return np.concatenate([self.call(*batch).float().numpy(force=True) for batch in batches])


def export_graph(source: NetworkSource, path: Path) -> None:
    """Write the graph of `source` without its weights, and its `GraphRecord`."""
    import onnx  # Deferred: reconstruction on PyTorch does not need the exporter.

    from unveil.runtime.tracing import trace_module

    network = source.load_torch()
    exported = trace_module(network.call.cpu(), network.examples, OUTPUT_NAME)
    graph, weight_names = exported.graph, network.call.state_dict().keys()
    used_names = {name for node in graph.node for name in node.input}
    weights = [tensor for tensor in graph.initializer if tensor.name in weight_names]
    initializers = [tensor for tensor in graph.initializer if tensor.name not in weight_names]
    new_names: dict[str, str] = {}
    external_names: list[str] = []
    for tensor in (tensor for tensor in weights if tensor.name in used_names):
        name = tensor.name.removeprefix(_PREFIX)
        if name in source.input_weights:
            new_names[tensor.name], shape = name, ["classes", *tensor.dims[1:]]
            graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, shape))
            continue
        new_names[tensor.name] = str(len(external_names))
        stub = onnx.TensorProto(name=new_names[tensor.name], data_type=tensor.data_type, dims=tensor.dims)
        stub.data_location = onnx.TensorProto.EXTERNAL
        stub.external_data.add(key="location", value="weights")
        initializers.append(stub)
        external_names.append(name)
    del graph.initializer[:]
    graph.initializer.extend(initializers)
    for node in graph.node:
        node.ClearField("name")
        node.input[:] = [new_names.get(name, name) for name in node.input]
    graph.output[0].type.tensor_type.ClearField("shape")  # It may depend on the classes.
    record = GraphRecord(dump_config(source.config), source.library_config, tuple(external_names))
    path.with_suffix(".json").unlink(
        missing_ok=True
    )  # An interruption must not leave another graph's record.
    write_atomic(path, exported.SerializeToString())
    write_atomic(path.with_suffix(".json"), json.dumps(dump_config(record)))
