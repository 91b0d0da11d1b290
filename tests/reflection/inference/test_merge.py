"""`unveil merge`. The stub model is the identity unless stated, so any removal is due to the fusion."""

import subprocess
import sys
import weakref
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from unveil import ImageError, Remover, UsageError, merge_photos
from unveil.images.colour import to_linear, to_srgb
from unveil.images.photo import Photo
from unveil.reflection.burst import merging
from unveil.reflection.inference.provenance import read_provenance

HEIGHT, WIDTH = 144, 192
ORIENTATION, MAKE = 0x0112, 0x010F


def create_scene(seed=0):
    rng = np.random.default_rng(seed)
    layers = [rng.random((side, side, 3), np.float32) for side in (12, 30, 60)]
    texture = sum(cv2.resize(layer, (240, 200), interpolation=cv2.INTER_CUBIC) for layer in layers) / 3
    return (1.2 * texture - 0.15).clip(0.05, 0.85)


def render_frame(index, scene=None, reflection=0.15, gain=1.0, parallax=0.0):
    """Frame `index` of a burst, as uint8. The reflection is a spot that moves 45 pixels in each frame."""
    y, x = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)
    shift = index * (3 + parallax * np.sin(y / 30))
    view = cv2.remap(create_scene() if scene is None else scene, x + 20 + shift, y + 20 - 2 * index, 2)
    spot = np.exp(-((((x - 55 - 45 * index) ** 2 + (y - 70) ** 2) / 20**2) ** 2))
    light = gain * (to_linear(view) + reflection * spot[..., None])
    return np.rint(255 * to_srgb(light).clip(0, 1)).astype(np.uint8)


def compute_psnr(image, truth):
    return 10 * np.log10(255**2 / max(np.mean((np.float32(image) - truth) ** 2), 1e-6))


@pytest.fixture(scope="module")
def identity_model(make_model):
    return make_model()


@pytest.fixture(scope="module")
def merge(identity_model):
    return partial(merge_photos, remover=Remover(identity_model, threads=1))


@pytest.fixture
def run_merge(run_cli, identity_model, tmp_path, monkeypatch):
    """Runs `unveil merge` in a directory that holds 0.png, 1.png and 2.png."""
    monkeypatch.chdir(tmp_path)
    for index in range(3):
        exif = Image.Exif()
        exif[MAKE] = f"camera {index}"
        Image.fromarray(render_frame(index)).save(f"{index}.png", exif=exif)
    return partial(run_cli, "merge", "--model", identity_model)


@pytest.mark.parametrize(
    ("count", "options"), [(2, {}), (3, {"parallax": 1.5}), (3, {"gain": 0.6}), (3, {"gain": 1.5})]
)
def test_moving_reflection_is_removed(merge, count, options):
    frames = [render_frame(0), *(render_frame(index, **options) for index in range(1, count))]
    truth = render_frame(0, reflection=0)
    assert compute_psnr(merge(frames), truth) > compute_psnr(frames[0], truth) + 8


def test_clipped_highlights_of_a_brighter_frame_do_not_darken_the_reference(merge):
    scene = create_scene()
    scene[60:110, 90:150] = 0.95
    frames = [render_frame(index, scene, reflection=0, gain=1 + index) for index in range(2)]
    assert compute_psnr(merge(frames), frames[0]) > 40


@pytest.mark.parametrize(("colour", "indices"), [(10, [1]), (10, [0, 1, 2]), (235, [0]), (235, [0, 1, 2])])
def test_moving_object_is_neither_duplicated_nor_erased(merge, colour, indices):
    frames = [render_frame(index, reflection=0) for index in range(3)]
    for index in indices:
        cv2.circle(frames[index], (60 + 35 * index, 70), 22, (colour,) * 3, -1)
    assert np.abs(np.int16(merge(frames)) - frames[0]).max() <= 12


def test_identical_frames_give_the_single_photo_result(remover):
    frame = render_frame(0)
    assert np.abs(np.int16(merge_photos([frame, frame], remover=remover)) - remover.remove(frame)).max() <= 1


def test_photo_above_the_fusion_size_keeps_its_size_depth_and_detail(merge, monkeypatch):
    monkeypatch.setattr(merging, "MAX_FUSION_PIXELS", HEIGHT * WIDTH)
    size = 3 * WIDTH, 3 * HEIGHT
    detail = 1000 * (np.indices(size[::-1]).sum(0) % 2)[..., None]
    first, second, truth = (
        (cv2.resize(frame, size) * np.uint16(257) + detail).astype(np.uint16)
        for frame in (render_frame(0), render_frame(1), render_frame(0, reflection=0))
    )
    merged = merge([first, second])
    assert (merged.shape, merged.dtype) == (first.shape, np.uint16)
    assert compute_psnr(merged / 257, truth / 257) > compute_psnr(first / 257, truth / 257) + 8
    assert np.mean(merged * np.sign(detail - 500)) == pytest.approx(500, rel=0.1)


def test_frames_may_differ_in_orientation_size_and_channels(merge):
    frames = [Image.fromarray(render_frame(index)).convert("L") for index in range(3)]
    reference = frames[0].transpose(Image.Transpose.ROTATE_90)
    reference.getexif()[ORIENTATION] = 6
    merged = merge([frames[1].resize((288, 216)).convert("RGB"), reference, frames[2]], reference=1)
    truth = np.rot90(Image.fromarray(render_frame(0, reflection=0)).convert("L"))
    assert (merged.mode, merged.size) == ("L", reference.size)
    assert compute_psnr(merged, truth) > compute_psnr(reference, truth) + 6


def test_decoded_photos_are_limited_to_reference_and_workers(identity_model):
    photos, live_counts = weakref.WeakSet(), []

    class CountingRemover(Remover):
        def separate(self, image, **options):
            photos.add(image)
            live_counts.append(len(photos))
            return super().separate(image, **options)

    merge_photos(
        [render_frame(index) for index in (0, 1, 2, 3, 1, 2, 3)], remover=CountingRemover(identity_model)
    )
    assert len(live_counts) == 7
    assert max(live_counts) <= 3


@pytest.mark.parametrize(
    ("images", "reference", "error", "message"),
    [
        (["a.png"], 0, UsageError, "2 to 10 photos to merge, got 1"),
        (["a.png"] * 11, 0, UsageError, "got 11"),
        ("a.png", 0, UsageError, "list or tuple"),
        (["a.png"] * 2, 2, UsageError, "from 0 to 1, got 2"),
        ([np.zeros((64, 64)), np.zeros((1, 1))], 0, ImageError, r"images\[1\]: cannot align 1×1"),
        ([np.zeros((64, 64))] * 2, 0, ImageError, r"images\[1\]: .* too little detail"),
    ],
)
def test_invalid_arguments_are_rejected(merge, images, reference, error, message):
    with pytest.raises(error, match=message):
        merge(images, reference)


def test_command_keeps_the_reference_metadata_and_records_all_sources(run_merge):
    assert run_merge("0.png", "1.png", "2.png", "--reference", "./1.png", "-o", "a.png") == (0, "a.png\n", "")
    with Image.open("a.png") as merged:
        assert merged.getexif()[MAKE] == "camera 1"
        assert compute_psnr(merged, render_frame(1, reflection=0)) > 38
    assert run_merge("1.png", "2.png", "-o", "b.jpg", "--strip").code == 0
    with Image.open("b.jpg") as stripped:
        assert stripped.format == "JPEG"
        assert MAKE not in stripped.getexif()
    first, second = (read_provenance(Photo.open(name))["Source"] for name in ("a.png", "b.jpg"))
    assert first != second


def test_command_names_every_different_view_and_writes_nothing(run_merge):
    for seed in (1, 2):
        Image.fromarray(render_frame(0, create_scene(seed))).save(f"other{seed}.png")
    code, _, message = run_merge("0.png", "other1.png", "1.png", "other2.png", "-o", "merged.png")
    assert code == 1
    assert message.startswith("other1.png, other2.png: cannot be aligned with the reference 0.png")
    assert not Path("merged.png").exists()


@pytest.mark.parametrize(
    ("arguments", "expected_code", "expected_message"),
    [
        ("0.png 0.png -o merged.png", 2, "got 1"),
        ("0.png 1.png -o merged", 2, "image extension"),
        ("0.png 1.png -o 2.png", 2, "--overwrite"),
        ("0.png missing.png -o merged.png", 1, "missing.png: no such file"),
    ],
)
def test_command_rejects_bad_input(run_merge, arguments, expected_code, expected_message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    code, _, message = run_merge(*arguments.split())
    assert code == expected_code
    assert expected_message in message
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_floating_point_file_is_rejected(merge, tmp_path):
    path = tmp_path / "float.tif"
    Image.fromarray(create_scene()[..., 0]).save(path)
    with pytest.raises(ImageError, match=r"float\.tif: floating-point"):
        merge([render_frame(0), path])


def test_command_accepts_a_result_only_with_reclean(run_merge):
    assert run_merge("0.png", "1.png", "-o", "2.png", "--overwrite").code == 0
    assert "2.png: is already a result" in run_merge("0.png", "2.png", "-o", "merged.png").err
    assert run_merge("0.png", "2.png", "-o", "merged.png", "--reclean").code == 0


def test_only_merging_imports_opencv_and_it_does_not_import_torch():
    script = (
        "import sys, unveil, unveil.cli; unveil.Remover; assert 'cv2' not in sys.modules;"
        "unveil.merge_photos; assert 'cv2' in sys.modules and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
