"""The coarse stage with `coarse.network.factory`."""

import pytest

from unveil import nlos
from unveil.baselines.trust import TRUST_VARIABLE
from unveil.files.errors import ModelError

CONFIG = """
[coarse]
loss.perceptual = 0.0
mapping.rate = 0.1
trainer.precision = "32-true"
network = {{ autoencoder.size = 12, factory = "{}", options = {} }}
"""


def fit_factory(dataset_root, directory, factory, options, steps):
    (config := directory / "config.toml").write_text(CONFIG.format(factory, options))
    pairs = dataset_root / "train/walls", dataset_root / "train/scenes"
    nlos.fit(*pairs, directory / "model", stage="coarse", config=config, steps=steps)
    return dataset_root / "test/walls", dataset_root / "test/scenes", directory / "model"


def test_user_network_learns_and_loads_only_when_trusted(dataset_root, tmp_path, monkeypatch):
    options = "{ in_channels = 3, out_channels = 3, kernel_size = 1 }"
    arguments = fit_factory(dataset_root, tmp_path, "torch.nn:Conv2d", options, steps=40)
    with pytest.raises(ModelError, match=f"{TRUST_VARIABLE}=torch.nn:Conv2d"):
        nlos.evaluate(*arguments)
    monkeypatch.setenv(TRUST_VARIABLE, "torch.nn:Conv2d")
    means = nlos.evaluate(*arguments).means
    assert means["coarse"]["psnr"] > means["mean image"]["psnr"] + 1


def test_built_in_network_trains_on_its_own_loss_and_loads_by_default(dataset_root, tmp_path):
    options = "{ widths = [8], layers_per_block = 1, sampling_steps = 1 }"
    arguments = fit_factory(dataset_root, tmp_path, "unveil.baselines.sr3:build_sr3", options, steps=1)
    curves = next(tmp_path.rglob("curves.csv")).read_text()
    assert "loss_diffusion" in curves and "loss_l1" not in curves
    assert "coarse" in nlos.evaluate(*arguments).means
