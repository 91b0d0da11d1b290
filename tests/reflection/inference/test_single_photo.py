import threading
from pathlib import Path

import numpy as np
from PIL import Image

from unveil import Remover
from unveil.images.photo import Photo
from unveil.reflection.inference import single_photo

EXAMPLE = Path(__file__).parents[3] / "examples" / "window.jpg"


def test_single_photo_command_equals_remover(run_cli, tmp_path):
    run_cli("remove", EXAMPLE, "-o", tmp_path / "clean.png")
    result = Remover(threads=1).remove(EXAMPLE)
    assert result.change > 0.01
    assert (tmp_path / "clean.png").read_bytes() == result.encode("png").data


def test_photo_decodes_while_model_loads(model, scene, tmp_path, monkeypatch):
    decoded, load_model, decode_pixels = threading.Event(), single_photo.OnnxModel, Photo.decode_pixels

    def load_after_decoding(path, prepack):
        assert decoded.wait(timeout=30)
        return load_model(model)

    monkeypatch.setattr(single_photo, "OnnxModel", load_after_decoding)
    monkeypatch.setattr(Photo, "decode_pixels", lambda photo: (decode_pixels(photo), decoded.set()))
    Image.fromarray(scene).save(tmp_path / "a.png")
    result = single_photo.SinglePhotoRemover("standard").remove(tmp_path / "a.png")
    np.testing.assert_array_equal(result.samples(), scene - 20)


def test_invalid_provider_is_usage_error(run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("UNVEIL_PROVIDER", "Abacus")
    result = run_cli("remove", EXAMPLE, "-o", tmp_path / "clean.png")
    assert result.code == 2
    assert result.err.startswith("UNVEIL_PROVIDER must be")
