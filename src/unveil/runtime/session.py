"""An ONNX Runtime session on the selected execution provider."""

import os
import threading
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnxruntime

from unveil.files.errors import ModelError
from unveil.runtime.providers import select_accelerators


class Session:
    """Thread-safe, but usable only in the process that created it. Failures raise `ModelError`.

    `initializers` supplies the graph's external initializers by name, instead of the files that it names.
    `prepack` rearranges the matrices on load, which breaks even at about three runs. Results are identical.
    """

    def __init__(
        self,
        path: Path,
        threads: int | None = None,
        initializers: Mapping[str, np.ndarray] | None = None,
        *,
        prepack: bool = True,
    ) -> None:
        self.path = path
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Errors raise exceptions; other logs concern unused weights.
        options.intra_op_num_threads = threads or count_cores()
        # Between runs the cores are needed for decoding and encoding.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.disable_prepacking", "0" if prepack else "1")
        options.enable_mem_pattern = False  # It would cache an allocation plan for each input shape.
        providers = select_accelerators()
        # DirectML forbids concurrent runs of a session, and on any accelerator they multiply its memory.
        self._run_lock = threading.Lock() if providers else nullcontext()
        if not providers:
            # Graph optimisation breaks even at five photos. Enabling it only for batches would make the
            # last bit of a result depend on the number of photos.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # The values share the arrays' memory, and must outlive the session.
        self._values = [onnxruntime.OrtValue.ortvalue_from_numpy(a) for a in (initializers or {}).values()]
        if initializers:
            options.add_external_initializers(list(initializers), self._values)
        try:
            self._session = onnxruntime.InferenceSession(
                path, options, [*providers, "CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors have no narrower base class.
            raise ModelError(f"{path}: not a usable ONNX model ({_summarise_error(error)})") from error
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.input_shapes = {item.name: tuple(item.shape) for item in self._session.get_inputs()}

    def run(self, output_name: str, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        try:
            with self._run_lock:
                return self._session.run([output_name], inputs)[0]
        except Exception as error:
            raise ModelError(f"{self.path}: the model failed ({_summarise_error(error)})") from error


def count_cores() -> int:
    return os.process_cpu_count() or 1


def _summarise_error(error: Exception) -> str:
    return " ".join(str(error).split(" : ")[-1].split())[:200]
