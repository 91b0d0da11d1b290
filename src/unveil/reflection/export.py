"""Export PromptRR to ONNX.

The graph's initializers keep their PyTorch names, and include the weights that only training uses. So one
stored copy serves both `remove --model` and `train --init`.
"""

import hashlib
import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
import torch

from unveil.files.atomic import write_atomic
from unveil.files.config import dump_config
from unveil.files.overwrite import check_output_file
from unveil.files.weights import dump_weights
from unveil.reflection.inference.onnx_model import FORMAT_VERSION
from unveil.reflection.promptrr.model import PromptRR
from unveil.reflection.quantization import quantize_model
from unveil.runtime.tracing import trace_module

MAX_SHARD_BYTES = 48_000_000  # Git hosts warn of files over 50 MB.


def export_model(
    model: PromptRR, output: Path, *, split: bool = False, quantize: bool = True, overwrite: bool = False
) -> None:
    """Write one self-contained file, with its matrices in 16 bit.

    `quantize` stores the large matrices of a network with `dinov2` or `adapter` in 8 bit.
    `split` writes the form that Unveil ships: the graph, with the weights in safetensors files beside it.
    """
    model = quantize_model(model) if quantize and model.dinov2_encoders else model
    weights = dump_weights(model)
    shards = _shard_weights(weights, model.frozen_prefixes, output) if split else {}
    for path in (output, *shards):
        check_output_file(path, overwrite)
    exported = _trace_model(model)
    _replace_weights(exported.graph, weights)
    for path, shard in shards.items():
        _write_external_data(exported.graph, shard, path)
    metadata = {
        "unveil.format": str(FORMAT_VERSION),
        "unveil.working_size": str(model.config.working_size),
        "unveil.scales": json.dumps(model.config.quality_scales),
        "unveil.averaging_gain": str(model.config.averaging_gain),
        # Results record the graph file's digest, so that file must change with weights stored beside it.
        "unveil.weights_digest": hashlib.sha256(safetensors.numpy.save(weights)).hexdigest(),
        "unveil.config": json.dumps(dump_config(model.config)),
    }
    onnx.helper.set_model_props(exported, metadata)
    write_atomic(output, exported.SerializeToString())


def _shard_weights(
    weights: dict[str, np.ndarray], frozen_prefixes: tuple[str, ...], output: Path
) -> dict[Path, dict[str, np.ndarray]]:
    """Assign each tensor to a file. Frozen ones have their own files, which further training leaves equal."""
    shards: dict[Path, dict[str, np.ndarray]] = defaultdict(dict)
    shard_counts, byte_counts = Counter[str](), Counter[str]()
    for name, array in weights.items():
        stem = "backbone" if name.startswith(frozen_prefixes) else output.stem
        if byte_counts[stem] + array.nbytes > MAX_SHARD_BYTES:
            shard_counts[stem], byte_counts[stem] = shard_counts[stem] + 1, 0
        byte_counts[stem] += array.nbytes
        suffix = f"-{shard_counts[stem] + 1}" if shard_counts[stem] else ""
        shards[output.with_name(f"{stem}{suffix}.safetensors")][name] = array
    return shards


def _trace_model(model: PromptRR) -> onnx.ModelProto:
    dynamic, inputs = torch.export.Dim.DYNAMIC, {"image": torch.rand(1, 3, 70, 100)}
    return trace_module(model, inputs, "transmission", [{2: dynamic, 3: dynamic}])


def _replace_weights(graph: onnx.GraphProto, weights: dict[str, np.ndarray]) -> None:
    """Store `weights`, and cast the float16 ones to float32 where they are used."""
    constants = [tensor for tensor in graph.initializer if tensor.name not in weights]
    del graph.initializer[:]
    graph.initializer.extend(
        [*constants, *(onnx.numpy_helper.from_array(a, name) for name, a in weights.items())]
    )
    upcast: dict[str, str] = {}
    for node in graph.node:
        for index, name in enumerate(node.input):
            if name in weights and weights[name].dtype == np.float16:
                node.input[index] = upcast.setdefault(name, f"{name}.32")
    casts = [onnx.helper.make_node("Cast", [a], [b], to=onnx.TensorProto.FLOAT) for a, b in upcast.items()]
    nodes = [*casts, *graph.node]
    del graph.node[:]
    graph.node.extend(nodes)


def _write_external_data(graph: onnx.GraphProto, weights: dict[str, np.ndarray], path: Path) -> None:
    """Write `weights` as safetensors, and point their initializers at the bytes in that file."""
    content = safetensors.numpy.save(weights)
    write_atomic(path, content)
    data_offset = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:data_offset])
    for tensor in graph.initializer:
        if tensor.name in weights:
            begin, end = header[tensor.name]["data_offsets"]
            onnx.external_data_helper.set_external_data(tensor, path.name, data_offset + begin, end - begin)
            tensor.ClearField("raw_data")
