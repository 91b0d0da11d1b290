"""`export`: write the ONNX graphs that a model needs to run without PyTorch."""

from pathlib import Path

from unveil.files.extras import require_torch
from unveil.images.batch import BatchResult
from unveil.nlos.common.graph import find_graph, get_graph_path
from unveil.nlos.pipeline.model import Model
from unveil.nlos.pipeline.model_directory import list_network_sources


def export(model: str | Path) -> BatchResult:
    """Add a graph to the directory `model` for each network whose architecture has none."""
    result = BatchResult()
    for source in list_network_sources(Model.load(model).learned):
        if not source.is_exportable:
            result.problems.append(f"{source.stage_path}: a network.factory module runs only on PyTorch")
        elif not find_graph(source):
            require_torch("Export")
            from unveil.nlos.common.torch_network import export_graph

            export_graph(source, path := get_graph_path(Path(model), source.name))
            result.written.append(path)
    if not result.problems:
        result.messages.append(f"Every stage of {model} runs without PyTorch")
    return result
