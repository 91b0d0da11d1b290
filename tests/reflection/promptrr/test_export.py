import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from unveil.files.errors import ModelError
from unveil.images.srgb_io import read_size, read_srgb
from unveil.reflection.inference.onnx_model import FORMAT_VERSION, SHIPPED_MODEL, OnnxModel
from unveil.reflection.model_loading import load_model
from unveil.reflection.training.train import train

SIZES = [(1, 1), (16, 16), (33, 95), (150, 20), (224, 299)]


def run_subprocess(*arguments):
    return subprocess.run([sys.executable, "-m", "unveil", *map(str, arguments)], check=True, timeout=500)


def measure_max_differences(path, model, size):
    image = torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(0)) * 0.5 + 0.3
    image = image.sort(dim=3).values
    with torch.no_grad():
        expected = model(image).numpy()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    (actual,) = onnxruntime.InferenceSession(path, options).run(None, {"image": image.numpy()})
    assert actual.shape == image.shape
    return np.abs(actual - expected).max(), np.abs(expected - image.numpy()).max()


@pytest.fixture(scope="module")
def exported(data, write_tiny_config, tmp_path_factory):
    """A small `paper` model, trained on two processes and exported, all through the command line."""
    directory, config = tmp_path_factory.mktemp("exported"), write_tiny_config(extra="[joint]\nrate = 0.01\n")
    training = ["--preset", "paper", "--config", config, "--steps", 6, "--devices", 2]
    run_subprocess("reflection", "train", "--photos", data / "photos", *training, "-o", directory / "run")
    run_subprocess("reflection", "export", directory / "run", "-o", directory / "out" / "model.onnx")
    return directory / "run", directory / "out" / "model.onnx"


@pytest.mark.parametrize("size", SIZES)
def test_export_output_matches_run(exported, size):
    run, path = exported
    difference, change = measure_max_differences(path, load_model(run), size)
    assert difference < 1e-3 < change


def test_export_is_single_usable_file_with_all_weights(exported, data, tmp_path):
    run, path = exported
    assert list(path.parent.iterdir()) == [path]
    assert b"site-packages" not in path.read_bytes()
    run_subprocess("remove", data / "photos" / "0.png", "--model", path, "-o", tmp_path / "a.png")
    assert read_size(tmp_path / "a.png") == (48, 64)
    torch.testing.assert_close(
        load_model(path).state_dict(), load_model(run).state_dict(), atol=1e-4, rtol=1e-3
    )


def test_load_model_rejects_invalid_file_and_newer_format(exported, tmp_path):
    (tmp_path / "text.onnx").write_text("not a model")
    with pytest.raises(ModelError, match="not a model that"):
        load_model(tmp_path / "text.onnx")
    model = onnx.load(exported[1])
    onnx.helper.set_model_props(model, {"unveil.format": str(FORMAT_VERSION + 1)})
    onnx.save(model, tmp_path / "later.onnx")
    with pytest.raises(ModelError, match="upgrade Unveil"):
        load_model(tmp_path / "later.onnx")


@pytest.fixture(scope="module")
def shipped():
    return load_model("shipped")


@pytest.mark.parametrize("size", SIZES)
def test_shipped_graph_accepts_any_size(size):
    assert OnnxModel(SHIPPED_MODEL).run_pass(np.full((*size, 3), 0.5)).shape == (*size, 3)


@pytest.mark.parametrize("short_side", [161, 224])
def test_shipped_graph_matches_pytorch(shipped, short_side):
    photo = read_srgb(Path(__file__).parents[3] / "examples" / "window.jpg", short_side)
    with torch.no_grad():
        expected = shipped(torch.from_numpy(photo).permute(2, 0, 1)[None])[0].permute(1, 2, 0).numpy()
    # An activation near a rounding boundary can take the adjacent 8-bit level, so equality is not exact.
    error = np.linalg.norm(OnnxModel(SHIPPED_MODEL).run_pass(photo) - expected)
    assert error < 0.04 * np.linalg.norm(expected - photo)


def test_package_fits_size_limits_of_wheel_and_git():
    files = [p for p in SHIPPED_MODEL.parents[2].rglob("*") if p.is_file() and p.suffix != ".pyc"]
    assert max(file.stat().st_size for file in files) < 50e6
    assert sum(len(zlib.compress(file.read_bytes(), 1)) for file in files) < 100e6


def test_finetuning_shipped_weights_keeps_backbone_frozen(shipped, data, tmp_path):
    (tmp_path / "small.toml").write_text("[data]\npatch = 32\nshort_side = [32, 48]\n[trainer]\nbatch = 2\n")
    train(data / "photos", tmp_path / "run", config=tmp_path / "small.toml", steps=2, init="shipped")
    tuned = load_model(shutil.move(tmp_path / "run", tmp_path / "moved"))
    torch.testing.assert_close(tuned.backbone.state_dict(), shipped.backbone.state_dict(), rtol=0, atol=0)
    assert 0 < (tuned.promptformer.stem.weight - shipped.promptformer.stem.weight).abs().max() < 0.01
