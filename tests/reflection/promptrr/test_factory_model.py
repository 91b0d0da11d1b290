"""Training, scoring and export with `network.factory`."""

import numpy as np
import pytest
import torch

from unveil.baselines.trust import TRUST_VARIABLE
from unveil.files.errors import ConfigError, ModelError, UsageError
from unveil.reflection.evaluation import collect_test_sets, evaluate_sets, load_method
from unveil.reflection.factory_export import export_factory_model
from unveil.reflection.model_loading import load_model
from unveil.reflection.training.presets import load_config
from unveil.reflection.training.train import train

FACTORY = "factory_under_test:Affine"
SOURCE = """
import torch

class Affine(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.tensor([gain, 0.0]))

    def forward(self, images):
        return self.weights[0] * images + self.weights[1]
"""
CONFIG = f"""
network = {{ factory = "{FACTORY}", options.gain = 1.0, working_size = 32 }}
data = {{ patch = 32, short_side = [32, 48], real = 1.0, moved = 0.0, clean = 0.0, vary_light = false }}
trainer = {{ batch = 2, accelerator = "cpu", precision = "32-true" }}
joint.rate = 0.02
"""


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("factory")
    (directory / "factory_under_test.py").write_text(SOURCE)
    (config := directory / "config.toml").write_text(CONFIG)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        train(data / "photos", directory / "run", pairs=[data / "pairs"], config=config, steps=6)
        yield directory / "run"


@pytest.mark.parametrize("own_size", [False, True])
def test_trained_run_scores_above_input(data, run, monkeypatch, own_size):
    monkeypatch.setenv(TRUST_VARIABLE, FACTORY)
    scores = evaluate_sets(collect_test_sets([data / "pairs"]), load_method(run, own_size), ["psnr"]).overall
    assert scores.mean["psnr"] > scores.input["psnr"] + 1


def test_export_matches_run_and_both_require_trust_to_load(data, run, tmp_path, monkeypatch):
    exported, photo = tmp_path / "model.onnx", data / "pairs/blended/0.png"
    monkeypatch.setenv(TRUST_VARIABLE, FACTORY)
    export_factory_model(load_model(run), exported)
    expected = load_method(run)(photo)
    assert torch.equal(load_model(exported).network.module.weights, load_model(run).network.module.weights)
    monkeypatch.delenv(TRUST_VARIABLE)
    monkeypatch.setattr("unveil.baselines.factory._call_factory", lambda *_: pytest.fail("factory called"))
    assert np.abs(load_method(exported)(photo) - expected).max() < 1.5 / 255
    for source in (run, exported):
        with pytest.raises(ModelError, match=TRUST_VARIABLE):
            load_model(source)


def test_export_that_differs_from_model_is_not_written(run, tmp_path, monkeypatch):
    monkeypatch.setenv(TRUST_VARIABLE, FACTORY)
    model = load_model(run)
    model.network.module.forward = lambda images: images * (0.5 if torch.compiler.is_exporting() else 1)
    with pytest.raises(ModelError, match="evaluate --model RUN"):
        export_factory_model(model, tmp_path / "model.onnx")
    assert [*tmp_path.iterdir()] == []


def test_export_refuses_existing_file_and_directory(run, tmp_path, monkeypatch):
    monkeypatch.setenv(TRUST_VARIABLE, FACTORY)
    model, path = load_model(run), tmp_path / "model.onnx"
    path.write_text("existing")
    for output, overwrite in ((path, False), (tmp_path, True)):
        with pytest.raises(UsageError, match="already exists"):
            export_factory_model(model, output, overwrite)
    assert path.read_text() == "existing"


@pytest.mark.parametrize(
    ("line", "message"),
    [('factory = "module.build"', "network.factory"), ("options.a = 1", "require a factory")],
)
def test_invalid_factory_keys_are_rejected(tmp_path, line, message):
    (path := tmp_path / "config.toml").write_text(f"[network]\n{line}")
    with pytest.raises(ConfigError, match=message):
        load_config(None, path)
