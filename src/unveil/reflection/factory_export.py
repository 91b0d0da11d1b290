"""Export a `FactoryModel`. Tracing can fix an arbitrary network to one size, so the graph is verified."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from unveil.files.atomic import write_atomic
from unveil.files.errors import ModelError
from unveil.files.overwrite import check_output_file
from unveil.reflection.export import export_model
from unveil.reflection.factory_model import FactoryModel
from unveil.reflection.inference.onnx_model import OnnxModel
from unveil.reflection.torch_inference import TorchModel

VERIFIED_SIZES = ((64, 64), (150, 37))  # Neither is the traced size.
MAX_MEAN_ERROR = 1 / 255


def export_factory_model(model: FactoryModel, output: Path, overwrite: bool = False) -> None:
    """Write one ONNX file, or raise `ModelError` and write nothing if it disagrees with `model`."""
    check_output_file(output, overwrite)
    with TemporaryDirectory() as directory:
        path = Path(directory, output.name)
        try:
            export_model(model, path, quantize=False)
            _verify_export(OnnxModel(path), TorchModel(model, path))
        except (torch.onnx.OnnxExporterError, ModelError) as error:
            raise ModelError(
                f"{model.config.factory}: cannot be exported for arbitrary image sizes; "
                "score the run with unveil reflection evaluate --model RUN"
            ) from error
        write_atomic(output, path.read_bytes())


def _verify_export(exported: OnnxModel, reference: TorchModel) -> None:
    for size in VERIFIED_SIZES:
        image = np.random.default_rng(0).random((*size, 3), np.float32)
        error = np.abs(exported.run_pass(image) - reference.run_pass(image)).mean()
        if error > MAX_MEAN_ERROR:
            raise ModelError(f"mean error {error:.3g} exceeds {MAX_MEAN_ERROR:.3g} at size {size}")
