"""Load the PyTorch model from a run, an exported file or the shipped weights."""

import json
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from safetensors import SafetensorError
from safetensors.torch import load_file

from unveil.files.errors import ModelError
from unveil.files.versions import check_version
from unveil.reflection.factory_model import build_model, parse_stored_config
from unveil.reflection.inference.onnx_model import FORMAT_VERSION, SHIPPED_MODEL
from unveil.reflection.promptrr.config import NetworkConfig
from unveil.reflection.promptrr.model import PromptRR
from unveil.reflection.quantization import dequantize_weights
from unveil.training.migration import migrate_settings, migrate_weights
from unveil.training.run_directory import TrainingRun
from unveil.training.trainer import load_best


def load_model(source: Path | str) -> PromptRR:
    path = SHIPPED_MODEL if str(source) == "shipped" else Path(source)
    return (_load_run(TrainingRun(path)) if path.is_dir() else _load_export(path)).eval()


def read_network_config(run: TrainingRun) -> NetworkConfig:
    return parse_stored_config(run.read_settings()["recipe"]["network"], run.settings_path)


def _load_run(run: TrainingRun) -> PromptRR:
    model = build_model(read_network_config(run))
    load_best(model, run)
    return model


def _load_export(path: Path) -> PromptRR:
    try:
        exported = onnx.load(path, format="protobuf", load_external_data=False)
        metadata = {entry.key: entry.value for entry in exported.metadata_props}
        check_version(path, int(metadata["unveil.format"]), FORMAT_VERSION)
        config = migrate_settings(json.loads(metadata["unveil.config"]))
        model = build_model(parse_stored_config(config, path))
        names = model.state_dict().keys()
        stored = migrate_weights(dequantize_weights(_read_initializers(exported.graph, path.parent)), names)
        model.load_state_dict({name: stored[name] for name in names})
    except (DecodeError, KeyError, ValueError, RuntimeError, SafetensorError) as error:
        raise ModelError(f"{path}: not a model that `unveil reflection export` wrote") from error
    return model


def _read_initializers(graph: onnx.GraphProto, directory: Path) -> dict[str, torch.Tensor]:
    """External data is read as safetensors: onnx rejects files with several hard links, as uv installs."""
    tensors, locations = {}, set()
    for tensor in graph.initializer:
        if onnx.external_data_helper.uses_external_data(tensor):
            locations.add(Path(onnx.external_data_helper.ExternalDataInfo(tensor).location).name)
        else:
            tensors[tensor.name] = torch.tensor(onnx.numpy_helper.to_array(tensor))
    for location in locations:
        tensors |= load_file(directory / location)
    return tensors
