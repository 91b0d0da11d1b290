import shutil
from dataclasses import replace

import numpy as np
import pytest

from unveil import ConfigError, ImageError, nlos
from unveil.nlos.data.ambient_light import MARKER_FILE, REFERENCE_DIRECTORY


def get_drifting_level(index):
    return 0.12 + 0.1 * np.sin(index / 35)


@pytest.fixture(scope="module")
def capture_root(make_rig, tmp_path_factory):
    """The same patterns captured under steady and drifting ambient light, with a model fitted to each."""
    capture_root = tmp_path_factory.mktemp("ambient")
    nlos.patterns(capture_root / "patterns", count=60, size=(12, 12))
    for name, get_level in (("steady", lambda index: 0.12), ("drifting", get_drifting_level)):
        make_rig(get_ambient_level=get_level).capture_scenes(capture_root / "patterns", capture_root / name)
        nlos.fit(capture_root / name / "walls", capture_root / name / "scenes", capture_root / name / "model")
    return capture_root


def evaluate_psnr(directory, model):
    evaluation = nlos.evaluate(directory / "walls", directory / "scenes", model, metrics="psnr")
    return evaluation.means["linear"]["psnr"]


def load_without_limits(directory):
    """The model as in format 1, which corrects ambient light from dark frames alone."""
    model = nlos.Model.load(directory)
    return replace(model, config=replace(model.config, limits=None))


def test_ambient_correction_removes_drift(capture_root):
    steady, drifting = (nlos.Model.load(capture_root / name / "model") for name in ("steady", "drifting"))
    assert drifting.config.score.psnr == pytest.approx(steady.config.score.psnr, abs=0.3)

    def compute_residual_std(model):
        """Return the standard deviation, across walls, of the difference from the steady capture."""
        names = [f"pattern-{index:05d}.png" for index in range(0, 60, 4)]
        differences = [
            model.read_wall(capture_root / "drifting/walls" / name) ** 2.2
            - steady.read_wall(capture_root / "steady/walls" / name) ** 2.2
            for name in names
        ]
        return np.std(differences, 0).mean()

    corrected, drifting.ambient = compute_residual_std(drifting), None
    assert corrected < compute_residual_std(drifting) / 3


def test_ambient_correction_matches_calibration_psnr(capture_root, make_rig, scenes, tmp_path):
    model = capture_root / "steady/model"
    for name, level in (("same", 0.12), ("night", 0)):
        rig = make_rig(seed=1, get_ambient_level=lambda index, level=level: level)
        rig.capture_scenes(scenes, tmp_path / name)
    corrected = evaluate_psnr(tmp_path / "night", model)
    assert corrected == pytest.approx(evaluate_psnr(tmp_path / "same", model), abs=0.3)
    shutil.rmtree(tmp_path / "night/walls" / REFERENCE_DIRECTORY)
    (tmp_path / "night/walls" / MARKER_FILE).unlink()
    assert evaluate_psnr(tmp_path / "night", load_without_limits(model)) < corrected - 1


def test_ambient_step_triggers_recapture_of_interval(capture_root, make_rig, scenes, tmp_path):
    rig = make_rig(seed=1, get_ambient_level=lambda index: 0.02 if index < 12 else 0.2)
    result = rig.capture_scenes(scenes, tmp_path / "lamp")
    assert len(result.written) == 6 and "6 photos were taken again" in result.messages[0]
    make_rig(seed=1).capture_scenes(scenes, tmp_path / "steady")
    model = capture_root / "steady/model"
    expected = evaluate_psnr(tmp_path / "steady", model)
    assert evaluate_psnr(tmp_path / "lamp", model) == pytest.approx(expected, abs=0.4)


def test_dark_frames_are_relocatable_and_corruption_is_reported(capture_root, tmp_path):
    model, name = nlos.Model.load(capture_root / "drifting/model"), "pattern-00000.png"
    walls = shutil.copytree(capture_root / "drifting/walls", tmp_path / "copy")
    np.testing.assert_array_equal(
        model.read_wall(walls / name), model.read_wall(capture_root / "drifting/walls" / name)
    )
    incomplete = shutil.copytree(walls, tmp_path / "incomplete")
    (incomplete / REFERENCE_DIRECTORY / "black-000002.png").unlink()
    with pytest.raises(ImageError, match="black reference"):
        model.read_wall(incomplete / name)
    damaged = shutil.copytree(walls, tmp_path / "damaged")
    (damaged / REFERENCE_DIRECTORY / "black-000001.json").write_text("[")
    with pytest.raises(ConfigError, match=r"black-000001\.json: damaged"):
        model.read_wall(damaged / name)


def test_copy_without_hidden_dark_frames_is_rejected(run_nlos, capture_root, make_rig, tmp_path):
    source = capture_root / "steady"
    walls = shutil.copytree(source / "walls", tmp_path / "walls", ignore=shutil.ignore_patterns(".*"))
    for arguments in (
        ("fit", walls, source / "scenes", "-o", tmp_path / "output"),
        ("evaluate", walls, source / "scenes", "--model", source / "model"),
        ("reconstruct", walls, "--model", source / "model", "-o", tmp_path / "output"),
    ):
        code, _, err = run_nlos(*arguments)
        assert (code, err.count("\n")) == (2, 1) and "dark frames are missing" in err
    assert not (tmp_path / "output").exists()
    with pytest.raises(ConfigError, match="dark frames are missing"):
        make_rig().capture_scenes(source / "scenes", tmp_path)


def test_only_walls_without_dark_frames_are_named(run_nlos, capture_root, tmp_path):
    walls = shutil.copytree(capture_root / "steady/walls", tmp_path / "walls")
    model = capture_root / "steady/model"
    for inputs in (walls, sorted(walls.glob("[!.]*"))):
        result = nlos.reconstruct(inputs, tmp_path / "output", model=model, overwrite=True)
        assert (len(result.written), result.messages, result.problems) == (60, [], [])
    (tmp_path / "copy").mkdir()
    wall = shutil.copy(walls / "pattern-00000.png", tmp_path / "copy")
    inputs = [wall, walls / "pattern-00001.png"]
    assert not nlos.reconstruct(inputs, tmp_path / "two", model=model).messages
    load_without_limits(model).save(model := tmp_path / "format-1")
    upgrade, message = nlos.reconstruct(inputs, tmp_path / "two", model=model, overwrite=True).messages
    assert "--stage linear --overwrite" in upgrade
    assert f"for {wall}, so ambient light is not corrected" in message
    assert (
        message
        in run_nlos("evaluate", tmp_path / "copy", capture_root / "steady/scenes", "--model", model).err
    )
