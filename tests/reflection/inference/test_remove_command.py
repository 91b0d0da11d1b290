import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from unveil.reflection.inference import batch
from unveil.reflection.inference.output_paths import plan_removal


@pytest.fixture
def create_photos(tmp_path, scene):
    def write_files(*names, format=None):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(scene).save(tmp_path / name, format)

    return write_files


def list_files(directory="."):
    return sorted(
        path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file()
    )


def test_default_outputs_are_siblings_and_rerun_skips_them(run_remove, create_photos, scene):
    create_photos("a.png", "sub/b.JPG", "lake.reflection.png")
    Path("clip.MOV").touch()
    first = run_remove(".", "a.png", "--reflection")
    assert first.code == 0 and "1 .mov" in first.err and len(first.out.splitlines()) == 6
    assert {"a.clean.png", "a.reflection.png", "sub/b.clean.JPG", "lake.reflection.clean.png"} < set(
        list_files()
    )
    np.testing.assert_array_equal(Image.open("a.clean.png"), scene - 20)
    before = list_files()
    for paths in (["."], ["a.png", "a.clean.png", "a.reflection.png"]):
        rerun = run_remove(*paths, "--strength", 0.5)
        assert (rerun.code, rerun.out) == (0, "") and "--overwrite" in rerun.err and list_files() == before
    np.testing.assert_array_equal(Image.open("a.clean.png"), scene - 20)
    run_remove("a.png", "--strength", 0.5, "--overwrite")
    np.testing.assert_array_equal(Image.open("a.clean.png"), scene - 10)


def test_output_directory_keeps_names_and_is_not_scanned(run_remove, create_photos):
    create_photos("a.jpg", "sub/b.v2.tif")
    for _ in range(2):
        assert run_remove(".", "-o", "out", "--format", "PNG").code == 0
        assert list_files("out") == ["a.png", "sub/b.v2.png"]
    assert Image.open("out/a.png").format == "PNG"


def test_format_follows_content_unless_output_has_extension(run_remove, create_photos):
    create_photos("a.jpg", format="png")
    run_remove("a.jpg")
    run_remove("a.jpg", "-o", "new/b.WEBP")
    assert (Image.open("a.clean.jpg").format, Image.open("new/b.WEBP").format) == ("PNG", "WEBP")


@pytest.mark.parametrize(
    "stem", ["été [1] (x)", "a[Q=1]", "[red]\x1b[2J\n", os.fsdecode(b"caf\xe9"), "x" * 245]
)
@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject some of these names")
def test_special_file_names_are_supported_and_escaped(run_remove, create_photos, stem):
    create_photos(f"{stem}.png")
    Path(f"{stem}.jpg").touch()
    run = run_remove(".")
    assert Path(f"{stem}.clean.png").exists()
    assert (
        len(run.out.splitlines()) == 1 and len(run.err.splitlines()) == 2 and "\x1b" not in run.out + run.err
    )


def test_invalid_file_prints_one_error_and_batch_continues(run_remove, create_photos):
    create_photos("in/good.jpg")
    good = Path("in/good.jpg").read_bytes()
    size = good.index(b"\xff\xc0") + 5
    bad = {
        "empty.jpg": (b"", "empty"),
        "cut.jpg": (good[:-100], "truncated"),
        "text.png": (b"hello", "not a JPEG"),
        "huge.jpg": (good[:size] + (20000).to_bytes(2) * 2 + good[size + 4 :], "400 megapixels"),
        "alone.NEF": (b"II*\0", "cannot decode"),
    }
    for name, (content, _) in bad.items():
        Path("in", name).write_bytes(content)
    Path("in/good.xmp").touch()
    run = run_remove("in", "missing.jpg", "-o", "out", "--json")
    assert run.code == 1 and list_files("out") == ["good.jpg"] and "1 .xmp" in run.err
    for name, (_, cause) in {**bad, "missing.jpg": (b"", "no such file")}.items():
        (line,) = [line for line in run.err.splitlines() if name in line]
        assert cause in line
    summary = json.loads(run.out)
    assert (summary["written"], summary["failed"], summary["ignored"]) == (1, 6, [str(Path("in/good.xmp"))])
    assert [item["output"] for item in summary["files"] if not item["error"]] == [str(Path("out/good.jpg"))]


def test_application_packages_are_skipped_and_counted(run_remove, create_photos):
    create_photos("a.png", "Photos Library.photoslibrary/originals/b.jpg", "Old Previews.lrdata/c.jpg")
    for paths in (["."], sorted(Path().iterdir())):
        run = run_remove(*paths, "--overwrite")
        assert (run.code, run.out) == (0, "a.clean.png\n") and "Skipped 2 application packages" in run.err


def test_link_loop_and_unreadable_directory_do_not_stop_batch(run_remove, create_photos, monkeypatch):
    create_photos("in/a.png", "in/private/b.png")
    for name in ("loop", "loop.jpg"):
        Path("in", name).symlink_to(name)
    scandir = os.scandir

    def deny_private_directory(path):
        if Path(path).name == "private":
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deny_private_directory)
    run = run_remove("in", "-o", "out")
    assert run.code == 1 and list_files("out") == ["a.png"] and "1 written, 2 failed" in run.err
    assert "private: Permission denied" in run.err and "loop.jpg: " in run.err


def test_nearly_black_mask_prints_a_message(run_remove, create_photos):
    create_photos("a.png")
    Image.new("L", (80, 48), 3).save("mask.png")
    assert "mask.png: its largest weight is 1.2%" in run_remove("a.png", "--mask", "mask.png").err


def test_output_conflicts_are_rejected(run_remove, create_photos):
    create_photos("a.jpg", "a.png")
    original = Path("a.png").read_bytes()
    run = run_remove("a.jpg", "a.png", "--format", "tiff", "--overwrite")
    assert run.code == 1 and "a.png: its result a.clean.tif would also be that of a.jpg" in run.err
    assert "replace the photo itself" in run_remove("a.png", "-o", ".").err
    assert "replace the input a.png" in run_remove("a.jpg", "a.png", "-o", ".", "--format", "png").err
    assert Path("a.png").read_bytes() == original


@pytest.mark.parametrize(
    "arguments",
    [
        "--strength 3",
        "--strength nan",
        "--format gif",
        "-o x.gif",
        "-o x.png --format jpeg",
        "b.png -o x.png",
        "--mask none.png",
        "--report r.txt",
    ],
)
def test_usage_error_exits_with_2_and_writes_nothing(run_remove, create_photos, arguments):
    create_photos("a.png", "b.png")
    run = run_remove("a.png", *arguments.split())
    assert run.code == 2 and len(run.err.splitlines()) == 1 and list_files() == ["a.png", "b.png"]


def test_dropped_data_is_reported_once_per_batch(run_remove, scene):
    for name in ("a.mpo", "b.mpo"):
        Image.fromarray(scene).save(name, save_all=True, append_images=[Image.fromarray(scene)])
    assert run_remove(".").err.splitlines()[0] == "Dropped the second view of 2 photos: a.mpo, b.mpo"
    assert run_remove("a.mpo", "--format", "jpeg").out == "a.clean.jpg\n"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows rejects < in file names")
def test_mask_is_applied_and_report_is_sorted_by_change(run_remove, create_photos, scene):
    create_photos("in/<b>.png")
    Image.fromarray(scene // 20).save("in/0 dark.png")
    Image.fromarray(np.repeat([[255] * 40 + [0] * 40], 48, axis=0).astype(np.uint8)).save("mask.png")
    assert run_remove("in", "-o", "out", "--mask", "mask.png", "--report", "r.html").code == 0
    np.testing.assert_array_equal(Image.open("out/<b>.png"), np.hstack([scene[:, :40] - 20, scene[:, 40:]]))
    page = Path("r.html").read_text()
    assert page.index("&lt;b&gt;.png") < page.index("0 dark.png") and page.count("<img") == 4


def test_concurrent_batch_preserves_order_and_output(remover, create_photos, tmp_path, monkeypatch):
    create_photos(
        *(f"in/{index:02}.{suffix}" for index, suffix in enumerate(["jpg", "png", "tif", "webp"] * 5))
    )
    (tmp_path / "in/07.webp").write_bytes(b"broken")
    monkeypatch.setattr(batch, "_MAX_ACTIVE_PIXELS", 9000)  # Admits two of these photos, or one WebP.
    for workers in (1, 3):
        jobs = plan_removal([tmp_path / "in"], tmp_path / str(workers)).jobs
        results = list(batch.run_batch(jobs, remover, batch.RemovalSettings(), workers))
        assert [item.job for item in results] == jobs
        assert [item.job.source.name for item in results if item.status != "written"] == ["07.webp"]
    for name in list_files(tmp_path / "1"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "3" / name).read_bytes()


def run_script(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_write_failure_leaves_no_partial_file(model, create_photos, tmp_path):
    create_photos("a.jpg", "b.tif", "c.heic")
    script = (
        "import resource, unveil.cli as c; resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300)); c.main()"
    )
    arguments = "remove", tmp_path, "--model", model, "--json", "--report", tmp_path / "r.html"
    run = run_script(f"import sys; sys.dont_write_bytecode = True; {script}", *arguments)
    assert run.returncode == 1 and run.stderr.count("File too large") == 4
    assert "r.html: File too large" in run.stderr and json.loads(run.stdout)["failed"] == 3
    assert list_files(tmp_path) == ["a.jpg", "b.tif", "c.heic"]


def test_heavy_libraries_are_not_imported(model, create_photos, tmp_path):
    create_photos("a.jpg", "b.heic")
    script = "import atexit, sys, unveil.cli; atexit.register(lambda: print(*sys.modules)); unveil.cli.main()"
    assert not {"numpy", "pyvips", "onnxruntime", "torch"} & set(run_script(script, "--help").stdout.split())
    run = run_script(script, "remove", tmp_path, "--model", model, "--report", tmp_path / "r.html")
    assert run.returncode == 0 and "onnxruntime" in run.stdout.split()
    assert not {"torch", "scipy"} & set(run.stdout.split())
    # Some releases of Typer import pydantic themselves, so that is checked without the command line.
    script = (
        "import sys, unveil; unveil.Remover(sys.argv[1]).remove(sys.argv[2]).encode(); print(*sys.modules)"
    )
    loaded = set(run_script(script, model, tmp_path / "a.jpg").stdout.split())
    assert "pyvips" in loaded and not {"torch", "scipy", "pydantic", "typer"} & loaded
