import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from unveil.images.srgb_io import read_srgb
from unveil.metrics.fidelity import compute_psnr


def test_cli_runs_patterns_simulate_fit_evaluate_and_reconstruct(run, rig_file, dataset_root, tmp_path):
    assert run("patterns", "-o", tmp_path / "patterns", "--count", 60, "--size", "32x24")[0] == 0
    assert Image.open(tmp_path / "patterns/pattern-00059.png").size == (32, 24)
    assert run("simulate", tmp_path / "patterns", "--rig", rig_file, "-o", tmp_path, "--seed", 5)[0] == 0
    code, out, err = run(
        "fit", tmp_path / "walls", tmp_path / "scenes", "-o", tmp_path / "m", "--stage", "linear"
    )
    assert code == 0 and "mean image" in out and "patterns alone" in err

    test, report = dataset_root / "test", tmp_path / "report.html"
    code, out, _ = run(
        "evaluate", test / "walls", test / "scenes", "--model", tmp_path / "m", "--json", "--report", report
    )
    scores = json.loads(out)
    assert (code, scores["count"], scores["fitted"]) == (0, 6, 0)
    assert scores["mean"]["psnr"] > scores["mean_image"]["psnr"] + 3
    assert [report.read_text().count(f'alt="{label}"') for label in ("wall", "linear", "truth")] == [6, 6, 6]

    assert run("reconstruct", test / "walls", "--model", tmp_path / "m", "-o", tmp_path / "out")[0] == 0
    saved, target = (
        read_srgb(directory / "pattern-00000.png") for directory in (tmp_path / "out", test / "scenes")
    )
    assert compute_psnr(saved, target) == pytest.approx(scores["images"][0]["psnr"], abs=0.01)


def test_evaluate_reports_training_pairs(run, dataset_root):
    _, out, _ = run(
        "evaluate",
        dataset_root / "train/walls",
        dataset_root / "train/scenes",
        "--model",
        dataset_root / "model",
    )
    assert "fitted on 80 of these walls" in out


def test_reconstruct_keeps_subdirectories_and_existing_files_despite_errors(run, dataset_root, tmp_path):
    (tmp_path / "day [1]").mkdir()
    for name in ("day [1]/é.PNG", "a.png", "a.tif"):
        shutil.copy(dataset_root / "test/walls/pattern-00000.png", tmp_path / name)
    (tmp_path / "empty.jpg").touch()
    arguments = "reconstruct", tmp_path, "--model", dataset_root / "model", "-o", tmp_path / "out"
    code, _, err = run(*arguments)
    assert code == 1 and "empty.jpg" in err and "a.tif: its result a.png would also be" in err
    (tmp_path / "out/a.png").write_bytes(b"mine")
    assert "--overwrite" in run(*arguments)[2]
    assert (tmp_path / "out/a.png").read_bytes() == b"mine"
    run(*arguments, "--overwrite")
    actual = sorted(
        path.relative_to(tmp_path / "out").as_posix() for path in (tmp_path / "out").rglob("*.png")
    )
    assert actual == ["a.png", "day [1]/é.png"]
    assert Image.open(tmp_path / "out/a.png").size == (12, 12)


@pytest.mark.parametrize("output", [".", "wall.png"])
def test_reconstruct_never_overwrites_input(run, dataset_root, tmp_path, output):
    wall = shutil.copy(dataset_root / "test/walls/pattern-00000.png", tmp_path / "wall.png")
    before = wall.read_bytes()
    assert (
        run("reconstruct", wall, "--model", dataset_root / "model", "-o", tmp_path / output, "--overwrite")[0]
        != 0
    )
    assert wall.read_bytes() == before


def test_reconstruct_from_rig_writes_requested_format(run, rig_file, dataset_root, tmp_path):
    wall, target = (dataset_root / "test" / side / "pattern-00000.png" for side in ("walls", "scenes"))
    code, _, err = run("reconstruct", wall, "--rig", rig_file, "-o", tmp_path / "scene.tif")
    assert code == 0 and "refined anchor" in err
    assert Image.open(tmp_path / "scene.tif").format == "TIFF"
    assert np.corrcoef(read_srgb(tmp_path / "scene.tif").ravel(), read_srgb(target).ravel())[0, 1] > 0.7


def test_evaluate_scores_every_stage_from_rig(run, rig_file, dataset_root, tmp_path):
    for side in ("walls", "scenes"):
        (tmp_path / side).mkdir()
        shutil.copy(dataset_root / "test" / side / "pattern-00000.png", tmp_path / side)
    code, out, _ = run("evaluate", tmp_path / "walls", tmp_path / "scenes", "--rig", rig_file, "--json")
    scores = json.loads(out)
    assert code == 0 and [*scores["stages"]] == ["linear", "coarse", "fine"]
    options = "--rig", rig_file, "--stage", "fine", "-o", tmp_path / "fine.png"
    assert "generated" in run("reconstruct", tmp_path / "walls", *options).err
    output, target = read_srgb(tmp_path / "fine.png"), read_srgb(tmp_path / "scenes/pattern-00000.png")
    assert compute_psnr(output, target) == pytest.approx(scores["mean"]["psnr"], abs=0.01)
    assert np.corrcoef(output.ravel(), target.ravel())[0, 1] > 0.7


def test_rotated_wall_is_refused_unless_forced(run, dataset_root, tmp_path):
    wall = Image.open(dataset_root / "test/walls/pattern-00000.png")
    wall.transpose(Image.Transpose.ROTATE_180).save(tmp_path / "wall.png")
    arguments = (
        "reconstruct",
        tmp_path / "wall.png",
        "--model",
        dataset_root / "model",
        "-o",
        tmp_path / "a.png",
    )
    code, _, err = run(*arguments)
    assert code == 1 and "rotated 180°" in err and "--force" in err and not (tmp_path / "a.png").exists()
    code, _, err = run(*arguments, "--force")
    assert code == 0 and "rotated 180°" in err and (tmp_path / "a.png").exists()


def test_simulate_resumes_deterministically(run, rig_file, dataset_root, tmp_path):
    arguments = "simulate", dataset_root / "test-patterns", "--rig", rig_file, "-o", tmp_path
    run(*arguments)
    wall = tmp_path / "walls/pattern-00003.png"
    before = wall.read_bytes()
    wall.unlink()
    assert f"Wrote {wall}" in run(*arguments)[2]
    assert wall.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("reconstruct {test}/walls -o {out}", "either --model"),
        ("reconstruct {test}/walls -o {out} --model {model} --rig plate", "not both"),
        ("reconstruct {test}/walls -o {out}.png --model {model}", "several walls"),
        ("reconstruct {test}/walls -o {out} --model {model} --stage best", "unknown stage"),
        ("fit {test}/walls {model} -o {out}", "no image has the same name"),
        ("fit {out} {test}/scenes -o {out}", "no such directory"),
        ("patterns -o {out} --size big", "1920x1080"),
    ],
)
def test_usage_error_prints_one_line(run, dataset_root, tmp_path, arguments, message):
    paths = {"test": dataset_root / "test", "model": dataset_root / "model", "out": tmp_path / "out"}
    code, _, err = run(*(argument.format(**paths) for argument in arguments.split()))
    assert (code, err.count("\n")) == (2, 1) and message in err
    assert not list(tmp_path.iterdir())


def test_demo_runs_without_pytorch(tmp_path):
    script = (
        "import sys; sys.modules['torch'] = None\n"
        "from unveil import nlos\n"
        "means = nlos.demo(sys.argv[1])[0].means\n"
        "print(means['linear']['psnr'] - means['mean image']['psnr'])"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True
    )
    assert float(process.stdout) > 6
    names = {".rig.json", "model", "overview.png", "report.html", "scenes", "walls"} | {
        "linear",
        "coarse",
        "fine",
    }
    assert {path.name for path in tmp_path.iterdir()} == names
