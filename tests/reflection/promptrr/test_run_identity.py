"""A run is identified by the content of its inputs, not by their counts or paths."""

import shutil

import pytest
import torch

from unveil.files.errors import UsageError
from unveil.images.srgb_io import read_srgb, write_srgb
from unveil.reflection.training.train import train
from unveil.training.checkpoints import load_tree, save_tree
from unveil.training.run_directory import TrainingRun


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_run_names_changed_input_and_accepts_moved_inputs(data, write_tiny_config, tmp_path):
    config, inputs = write_tiny_config("in_attention = false\nin_feed_forward = false"), tmp_path / "inputs"
    for name, source in (("photos", "photos"), ("pairs", "pairs"), ("val", "pairs")):
        shutil.copytree(data / source, inputs / name)
    train(inputs / "photos", inputs / "init", config=config, steps=3)

    def train_on(root):
        options = {"pairs": [root / "pairs"], "val": root / "val", "init": root / "init"}
        train(root / "photos", tmp_path / "run", config=config, steps=1, **options)

    train_on(inputs)
    stored_files = read_files(tmp_path / "run")
    train_on(shutil.copytree(inputs, tmp_path / "moved"))
    for name in ("photos", "pairs", "val", "init"):
        changed = shutil.copytree(inputs, tmp_path / f"changed-{name}")
        if name == "init":
            best = load_tree(path := TrainingRun(changed / name).best_path)
            next(filter(torch.is_floating_point, best["weights"].values())).add_(0.1)
            save_tree(path, best)
        else:
            path = max((changed / name).rglob("*.*"))
            write_srgb(path, 1 - read_srgb(path))
        with pytest.raises(UsageError, match=rf"\(the content of {name} has changed\)"):
            train_on(changed)
    assert read_files(tmp_path / "run") == stored_files


def test_run_from_shipped_model_resumes_after_upgrade(data, write_tiny_config, tmp_path, monkeypatch):
    train(data / "photos", tmp_path / "old", config=write_tiny_config(), steps=3)
    (config := tmp_path / "small.toml").write_text("[data]\npatch = 32\nshort_side = [32, 48]\n")
    with monkeypatch.context() as patch:
        patch.setattr("unveil.reflection.model_loading.SHIPPED_MODEL", tmp_path / "old")
        train(data / "photos", tmp_path / "run", config=config, steps=1, init="shipped")
    expected = (tmp_path / "run" / "config.json").read_text()
    train(data / "photos", tmp_path / "run", config=config, steps=1, init="shipped")
    assert (tmp_path / "run" / "config.json").read_text() == expected
