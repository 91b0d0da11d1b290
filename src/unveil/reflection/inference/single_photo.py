"""Low start-up latency for a command that cleans one photo."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from unveil.reflection.inference.onnx_model import SHIPPED_MODEL, OnnxModel
from unveil.reflection.inference.provenance import compute_file_digest
from unveil.reflection.inference.quality import Quality
from unveil.reflection.inference.remover import Remover
from unveil.runtime.providers import select_accelerators


class SinglePhotoRemover(Remover):
    """Loads the shipped model in a thread while the photo decodes. It is not fork-safe."""

    def __init__(self, quality: Quality) -> None:
        select_accelerators()  # An invalid provider is a usage error, so it must not surface as the photo's.
        self.model, self.threads = SHIPPED_MODEL.absolute(), None
        executor = ThreadPoolExecutor(1)
        self._future = executor.submit(OnnxModel, self.model, prepack=quality == "best")
        executor.shutdown(wait=False)
        self.model_digest = compute_file_digest(self.model)

    @property
    def _network(self) -> OnnxModel:
        return self._future.result()


def create_single_photo_remover(model: Path | None, quality: Quality) -> Remover:
    """A user's `model` loads at once, so that an unusable file is reported as such before any photo."""
    return Remover(model) if model else SinglePhotoRemover(quality)
