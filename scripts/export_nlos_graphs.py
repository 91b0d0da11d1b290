"""Rewrite the ONNX graphs of the shipped NLOS networks, after a change to their code.

python scripts/export_nlos_graphs.py
"""

from unveil.nlos.common.graph import get_graph_path
from unveil.nlos.common.serialization import SHIPPED_DIRECTORY
from unveil.nlos.common.torch_network import export_graph
from unveil.nlos.pipeline.model_directory import find_learned_stages, list_network_sources

if __name__ == "__main__":
    for source in list_network_sources(find_learned_stages(SHIPPED_DIRECTORY)):
        export_graph(source, path := get_graph_path(SHIPPED_DIRECTORY, source.name))
        print(f"Wrote {path}", flush=True)
