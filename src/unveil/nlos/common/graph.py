"""Run a stored network on ONNX Runtime if a graph of its architecture exists, and otherwise on PyTorch.

A graph holds no weights: its initializers are external, and are bound by name to a stage's safetensors files.
So the shipped graphs serve every model of the shipped architecture. NAME.json describes NAME.onnx.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from unveil.files.config import build_config
from unveil.files.errors import MissingExtraError
from unveil.files.extras import has_torch
from unveil.files.versions import check_version
from unveil.images.geometry import resample_image
from unveil.nlos.common.serialization import FORMAT, SHIPPED_DIRECTORY, wrap_load_errors

if TYPE_CHECKING:
    from unveil.nlos.common.torch_network import TorchNetwork

GRAPH_DIRECTORY = "graphs"
OUTPUT_NAME = "output"


class Network(Protocol):
    """Maps batches to a batch. Its first input is N×3×size×size images."""

    input_shapes: list[tuple[int, ...]]  # Without the batch axis.

    def __call__(self, *inputs: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class NetworkSource:
    name: str
    stage_path: Path
    config: Any  # The dataclass that determines the architecture, together with `library_config`.
    read_weights: Callable[[], dict[str, np.ndarray]]  # Under their state dict names.
    load_torch: Callable[[], TorchNetwork]
    library_config: dict[str, Any] = field(default_factory=dict)  # Its keys vary with the library's version.
    input_weights: tuple[str, ...] = ()  # Weights whose length depends on the classes, as graph inputs.
    is_exportable: bool = True


@dataclass(frozen=True)
class GraphRecord:
    config: dict[str, Any]
    library_config: dict[str, Any]
    initializers: tuple[str, ...]  # The weight of each external initializer, whose own name is its index.
    format: int = FORMAT


class OnnxNetwork:
    def __init__(self, path: Path, record: GraphRecord, source: NetworkSource) -> None:
        from unveil.runtime.session import Session  # The linear stage does not need ONNX Runtime.

        stored = source.read_weights()
        with wrap_load_errors(source.stage_path):
            initializers = {str(i): _to_float32(stored[name]) for i, name in enumerate(record.initializers)}
            self._weights = {name: _to_float32(stored[name]) for name in source.input_weights}
        self._session = Session(path, initializers=initializers)
        shapes = {name: s for name, s in self._session.input_shapes.items() if name not in self._weights}
        self._input_names, self.input_shapes = list(shapes), [shape[1:] for shape in shapes.values()]

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        outputs = []
        for index in range(len(inputs[0])):
            feeds = {name: x[index : index + 1] for name, x in zip(self._input_names, inputs, strict=True)}
            outputs.append(self._session.run(OUTPUT_NAME, feeds | self._weights))
        return np.concatenate(outputs)


def get_graph_path(directory: Path, name: str) -> Path:
    return directory / GRAPH_DIRECTORY / f"{name}.onnx"


def find_graph(source: NetworkSource) -> tuple[Path, GraphRecord] | None:
    """The graph of `source`'s architecture, from its model's directory or from the shipped ones."""
    for directory in (source.stage_path.parent, SHIPPED_DIRECTORY):
        path = get_graph_path(directory, source.name)
        if not (path.is_file() and (record_path := path.with_suffix(".json")).is_file()):
            continue
        with wrap_load_errors(record_path):
            values = json.loads(record_path.read_bytes())
            check_version(record_path, values["format"], FORMAT)
            record = build_config(GraphRecord, values, "its content")
            config = build_config(type(source.config), record.config, "its config")
        settings = record.library_config.items()
        if config == source.config and all(source.library_config.get(k, v) == v for k, v in settings):
            return path, record
    return None


def load_network(source: NetworkSource) -> Network:
    if graph := find_graph(source):
        return OnnxNetwork(*graph, source)
    if not has_torch():
        export = f", or run unveil nlos export {source.stage_path.parent} where it is installed"
        raise MissingExtraError(
            f"{source.stage_path}: its {source.name} network has no ONNX graph, so unlike --stage linear it "
            f'needs PyTorch: run pip install ".[torch]"{export if source.is_exportable else ""}'
        )
    return source.load_torch()


def to_network_images(images: np.ndarray, network: Network) -> np.ndarray:
    """N×H×W×3 images of any size to the network's first input."""
    height, width = network.input_shapes[0][1:]
    resized = np.stack([resample_image(image, height, width, bicubic=True) for image in images])
    return np.ascontiguousarray(np.maximum(resized, 0).transpose(0, 3, 1, 2))


def from_network_images(images: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """N×3×h×w to N×H×W×3 of this `size`, in 0–1."""
    resized = [resample_image(image, *size, bicubic=True) for image in images.transpose(0, 2, 3, 1)]
    return np.stack(resized).clip(0, 1)


def _to_float32(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype == np.float16 else array
