"""The frozen backbones in training: 8-bit products, and features that are kept for reused examples."""

import copy
from dataclasses import replace

import pytest
import torch

from unveil.backbones.features import FeaturePyramid
from unveil.reflection.promptrr.config import Dinov2Config
from unveil.reflection.promptrr.model import PromptRR
from unveil.reflection.training.integer_products import FrozenIntegerLinear, use_integer_products
from unveil.reflection.training.presets import PRESETS
from unveil.reflection.training.train import train


def build_model(finetuned_layer_count):
    torch.manual_seed(0)
    adapter = Dinov2Config("small", (1, 2), finetuned_layer_count)
    return PromptRR(replace(PRESETS["compact"].network, adapter=adapter)).eval()


@torch.no_grad()
def test_integer_product_is_accurate_and_independent_of_the_batch():
    torch.manual_seed(0)
    linear, x = torch.nn.Linear(64, 32), torch.randn(2, 5, 64) * torch.tensor([1, 100])[:, None, None]
    layer = FrozenIntegerLinear(linear)
    assert layer(x)[:1].equal(layer(x[:1]))
    assert ((layer(x) - linear(x)).std((1, 2)) < 0.02 * linear(x).std((1, 2))).all()


def test_integer_products_use_weights_loaded_later_and_keep_finetuned_layers():
    model, image = build_model(1), torch.rand(1, 3, 32, 48)
    original = copy.deepcopy(model)
    use_integer_products(model.requires_grad_(False))
    assert [isinstance(layer.mlp.fc1, FrozenIntegerLinear) for layer in model.adapter.layers] == [True, False]
    for parameter in original.adapter.layers.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model.load_state_dict(original.state_dict())
    actual, expected = (network.adapter.extract_features(image)[0] for network in (model, original))
    assert (actual - expected).std() < 0.1 * expected.std()


@pytest.mark.parametrize(("count", "names"), [(0, {"backbone", "adapter"}), (1, {"backbone"})])
def test_frozen_features_give_the_same_input(count, names):
    model, image = build_model(count), torch.rand(2, 3, 33, 50)
    torch.nn.init.normal_(model.adapter.projections["levels"].weight)
    frozen = model.extract_frozen_features(image)
    assert frozen.keys() == names
    actual, expected = model.prepare_input(image, frozen), model.prepare_input(image)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_backbone_runs_once_for_a_reused_example(data, write_tiny_config, tmp_path, monkeypatch):
    counts, forward = [], FeaturePyramid.forward

    def count_images(backbone, image):
        counts.append(len(image))
        return forward(backbone, image)

    config = write_tiny_config(extra="reuse = 2\n")
    config.write_text(config.read_text().replace("backbone = false", ""))
    monkeypatch.setattr("unveil.reflection.promptrr.model._build_backbone", lambda *_: FeaturePyramid(False))
    monkeypatch.setattr(FeaturePyramid, "forward", count_images)
    train(data / "photos", tmp_path / "run", config=config, steps=6)
    assert set(counts) == {1}  # A batch has one new example and one reused one.
