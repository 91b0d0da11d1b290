"""The DINOv2 backbone, and its 8-bit export."""

import os
import re
from dataclasses import replace

import pytest
import torch

from unveil.backbones.features import create_timm
from unveil.files.errors import UsageError
from unveil.reflection import export
from unveil.reflection.inference.onnx_model import OnnxModel
from unveil.reflection.model_loading import load_model
from unveil.reflection.promptrr.backbone import Dinov2Pyramid
from unveil.reflection.promptrr.blocks import ChannelAttention
from unveil.reflection.promptrr.config import Dinov2Config, NetworkConfig, PromptConfig
from unveil.reflection.promptrr.model import PromptRR
from unveil.reflection.training.train import train

DINOV2 = Dinov2Config("small", feature_layers=(1, 2), finetuned_layer_count=1)
NETWORK = NetworkConfig(
    width=4,
    blocks=(1, 1, 1, 1),
    heads=(1, 1, 1, 1),
    stride=4,
    backbone=True,
    dinov2=DINOV2,
    head="residual_affine",
    working_size=64,
    prompt=PromptConfig(in_attention=False, in_feed_forward=False),
)


@pytest.mark.parametrize(
    ("count", "expected"),
    [
        (0, {}),
        (1, {"layers.1": 0.5}),
        (2, {"layers.1": 0.5, "layers.0": 0.25, "embedding": 0.125}),
        (12, {"layers.1": 0.5, "layers.0": 0.25, "embedding": 0.125}),
    ],
)
def test_learning_rate_decays_over_finetuned_layers(count, expected):
    config = replace(DINOV2, finetuned_layer_count=count, learning_rate_scale=0.5, layer_decay=0.5)
    pyramid = Dinov2Pyramid(config, pretrained=False)
    assert pyramid.learning_rate_scales == expected
    assert set(pyramid.frozen_names) == {"layers.1", "layers.0", "embedding"} - expected.keys()


@pytest.fixture
def offline_dinov2(monkeypatch):
    def create_seeded(name, pretrained):
        torch.manual_seed(0)
        return create_timm(name, pretrained=False, depth=2)

    monkeypatch.setattr("unveil.reflection.promptrr.backbone.create_timm", create_seeded)


def test_added_adapter_leaves_output_unchanged(offline_dinov2):
    config = replace(NETWORK, backbone=False, dinov2=None, gate=True, gate_range=(0, 1))
    model, image = PromptRR(config).eval(), torch.rand(1, 3, 33, 50)
    torch.nn.init.normal_(model.head.output.weight, std=0.05)
    extended = PromptRR(replace(config, adapter=DINOV2)).eval()
    extended.load_state_dict(model.state_dict(), strict=False)
    assert extended(image).equal(model(image))
    assert not model(image).equal(image)


def test_init_accepts_and_trains_added_adapter(data, write_tiny_config, tmp_path, offline_dinov2):
    train(data / "photos", tmp_path / "a", config=write_tiny_config(), steps=12)
    adapter = '[network.adapter]\nsize = "small"\nfeature_layers = [1, 2]\nfinetuned_layer_count = 0\n'
    config = write_tiny_config(extra=adapter)
    train(data / "photos", tmp_path / "b", config=config, steps=2, init=tmp_path / "a")
    trained = load_model(tmp_path / "b").adapter
    assert all(layer.weight.any() for layer in trained.projections.values())
    initial = Dinov2Pyramid(trained.config, pretrained=False)
    torch.testing.assert_close(trained.layers.state_dict(), initial.layers.state_dict(), rtol=0, atol=0)


def test_base_preset_trains_only_finetuned_layers(data, write_tiny_config, tmp_path, offline_dinov2):
    dinov2 = '[network.dinov2]\nsize = "small"\nfeature_layers = [1, 2]\nfinetuned_layer_count = 1\n'
    config = write_tiny_config(extra=dinov2 + "[loss]\nperceptual = 0\n")
    config.write_text(config.read_text().replace("backbone = false", ""))
    train(data / "photos", tmp_path / "run", preset="base", config=config, steps=12)
    trained = load_model(tmp_path / "run").backbone
    initial = Dinov2Pyramid(trained.config, pretrained=False).state_dict()
    changed = {
        re.match(r"\w+(\.\d)?", name)[0]
        for name, tensor in trained.state_dict().items()
        if not tensor.equal(initial[name])
    }
    assert changed == {"layers.1", "projections.0", "projections.1"}


@pytest.mark.parametrize("layers", [(3,), (6, 3), (3, 3), (3, 13)])
def test_invalid_feature_layers_are_rejected(layers):
    with pytest.raises(ValueError, match="feature_layers"):
        Dinov2Config(feature_layers=layers)


def test_channel_attention_does_not_overflow_in_float16():
    torch.manual_seed(0)
    attention, x = ChannelAttention(4, heads=1), 100 * torch.rand(1, 48, 48, 4)
    with torch.autocast("cpu", torch.float16):
        actual = attention(x)
    torch.testing.assert_close(actual.float(), attention(x), atol=0.2, rtol=0.02)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch.manual_seed(0)
    model, path = PromptRR(NETWORK).eval(), tmp_path_factory.mktemp("quantized") / "model.onnx"
    torch.nn.init.normal_(model.head.output.weight, std=0.05)
    for layer in model.backbone.layers:  # At their initial 1e-5, the layers would not affect the output.
        torch.nn.init.ones_(layer.ls1.gamma)
        torch.nn.init.ones_(layer.ls2.gamma)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(export, "MAX_SHARD_BYTES", 2_000_000)
        export.export_model(model, path, split=True)
    return model, path


@pytest.mark.parametrize("size", [(1, 1), (33, 95), (64, 48)])
def test_quantized_graph_matches_float_model(exported, size):
    model, path = exported
    image = torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(0)) * 0.5 + 0.25
    with torch.no_grad():
        expected = model(image)
    actual = torch.from_numpy(OnnxModel(path)(image[0].permute(1, 2, 0).numpy())).permute(2, 0, 1)
    assert (actual - expected).norm() < 0.03 * (expected - image).norm()


def test_sharded_export_loads_through_hard_links(exported, tmp_path):
    model, path = exported
    for file in path.parent.iterdir():
        os.link(file, tmp_path / file.name)
    assert {"model-2.safetensors", "backbone.safetensors"} < {file.name for file in tmp_path.iterdir()}
    loaded = load_model(tmp_path / path.name)
    assert loaded.config == model.config
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=2e-3, rtol=1e-3)


def test_export_does_not_replace_weight_files(exported):
    model, path = exported
    with pytest.raises(UsageError, match=r"backbone\.safetensors: already exists"):
        export.export_model(model, path.with_name("other.onnx"), split=True)
