import numpy as np
import pytest
from PIL import Image

from unveil import Remover, UsageError
from unveil.reflection.inference.onnx_model import OnnxModel


@pytest.fixture
def input_shapes(monkeypatch):
    """Records the shape of each network input."""
    shapes, run_pass = [], OnnxModel.run_pass

    def record_shape(self, srgb):
        shapes.append(srgb.shape[:2])
        return run_pass(self, srgb)

    monkeypatch.setattr(OnnxModel, "run_pass", record_shape)
    return shapes


@pytest.mark.parametrize(
    ("quality", "expected"), [("fast", [(24, 40)]), ("standard", [(48, 80)]), ("best", [(48, 80), (72, 120)])]
)
def test_quality_selects_working_size_and_pass_count(
    make_model, scene, run_cli, input_shapes, tmp_path, quality, expected
):
    scales = '{"fast": [0.5], "standard": [1], "best": [1, 1.5]}'
    model = make_model(offset=-0.1, working_size="48", scales=scales)
    Image.fromarray(scene).save(tmp_path / "a.png")
    Remover(model).remove(scene, quality=quality)
    run_cli("remove", tmp_path / "a.png", "--model", model, "--quality", quality)
    assert input_shapes == 2 * expected


def test_fast_quality_uses_working_size_of_format_1_model(remover, scene):
    np.testing.assert_array_equal(remover.remove(scene, quality="fast"), remover.remove(scene))


def test_best_quality_averages_mirrored_pass(remover, scene, monkeypatch):
    def darken_left_half(self, srgb):
        return srgb - np.float32(40 / 255) * (np.arange(srgb.shape[1]) < srgb.shape[1] // 2)[:, None]

    monkeypatch.setattr(OnnxModel, "run_pass", darken_left_half)
    change = remover.remove(scene, quality="best").astype(int) - scene
    assert set(np.unique(change[:, [5, -5]])) == {-20}


@pytest.mark.parametrize(("quality", "expected"), [("standard", 180), ("best", 170)])
def test_averaging_gain_applies_only_to_several_passes(make_model, quality, expected):
    remover = Remover(make_model(offset=-20 / 255, averaging_gain="1.5"))
    assert set(np.unique(remover.remove(np.full((40, 60, 3), 200, np.uint8), quality=quality))) == {expected}


def test_best_quality_stops_when_first_pass_changes_nothing(make_model, scene, input_shapes):
    np.testing.assert_array_equal(Remover(make_model()).remove(scene, quality="best"), scene)
    assert len(input_shapes) == 1


def test_unknown_quality_is_rejected(remover, scene):
    with pytest.raises(UsageError, match="fast, standard, best, got 'high'"):
        remover.remove(scene, quality="high")
