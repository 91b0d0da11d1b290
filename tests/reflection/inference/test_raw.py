import io
import json
import multiprocessing
import pickle
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rawpy
import tifffile
from PIL import Image

from unveil import Remover
from unveil.files.errors import ImageError, UsageError
from unveil.images.colour import to_linear, to_srgb
from unveil.images.geometry import Box
from unveil.images.metadata.ifd import EXIF, GPS, Field, TiffReader, pack_ifd
from unveil.images.raw import tags
from unveil.images.raw.camera_space import SRGB_TO_XYZ
from unveil.images.raw.truncation import is_truncated
from unveil.images.srgb_io import read_srgb

XYZ_TO_CAMERA = np.array([[7034, -804, -1014], [-4420, 12564, 2058], [-851, 1994, 5758]])
SRGB_TO_CAMERA = XYZ_TO_CAMERA @ SRGB_TO_XYZ / (XYZ_TO_CAMERA @ SRGB_TO_XYZ).sum(axis=1).max()
CAMERA_TAGS = {EXIF: {34855: Field(3, b"\x20\x03")}, GPS: {1: Field(2, b"N\0")}}
BAYER = np.array([[0, 1], [1, 2]])
X_TRANS = np.array(
    [[int(digit) for digit in row] for row in ["110112", "112110", "201021", "112110", "110112", "021201"]]
)


def encode_dng(light, orientation=1, extra_tags=(), pattern=BAYER):
    """Returns a 12-bit DNG of linear sRGB `light`, with a black level, EXIF and GPS."""
    rows, columns = np.indices(light.shape[:2])
    mosaic = (light @ SRGB_TO_CAMERA.T)[
        rows, columns, pattern[rows % len(pattern), columns % len(pattern)]
    ].clip(0, 1)
    neutral = SRGB_TO_CAMERA.sum(axis=1)
    dng_tags = [
        (271, "s", 0, "Maker"),
        (272, "s", 0, "Model 1"),
        (274, "H", 1, orientation),
        (33421, "H", 2, pattern.shape),
        (33422, "B", pattern.size, pattern.ravel().tolist()),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50714, "H", 1, 256),
        (50717, "H", 1, 4095),
        (50721, "2i", 9, [part for value in XYZ_TO_CAMERA.flat for part in (value, 10000)]),
        (50728, "2I", 3, [part for value in neutral for part in (round(value * 10000), 10000)]),
        (50778, "H", 1, 21),
    ]
    file, samples = io.BytesIO(), np.rint(256 + mosaic * (4095 - 256)).astype(np.uint16)
    tifffile.imwrite(file, samples, photometric="cfa", extratags=[*dng_tags, *extra_tags])
    data = file.getvalue()
    ifd = pack_ifd(TiffReader(data).read_first_ifd().fields | CAMERA_TAGS, len(data))
    return data[:4] + struct.pack("<I", len(data)) + data[8:] + ifd


def render_raw(data, **options):
    options = {"no_auto_bright": True, "gamma": (1, 1), "output_bps": 16, "adjust_maximum_thr": 0, **options}
    with rawpy.imread(io.BytesIO(data)) as raw:
        return raw.postprocess(use_camera_wb=True, **options) / 65535


def read_tags(data):
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        return {tag.name: tag.value for tag in file.pages[0].tags}


@pytest.fixture
def light(scene):
    return to_linear(scene / 255)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_linear_dng_renders_like_the_original(remover, light, orientation):
    source = encode_dng(light, orientation)
    encoded = remover.remove(source, strength=0.002).encode()
    assert (encoded.format, encoded.suffix, encoded.dropped) == ("dng", ".dng", [])
    np.testing.assert_allclose(render_raw(encoded.data), render_raw(source), atol=2e-3)
    before, after = read_tags(source), read_tags(encoded.data)
    assert (after["PhotometricInterpretation"], after["BitsPerSample"]) == (34892, (16, 16, 16))
    for name in ("Make", "Model", "Orientation", "ColorMatrix1", "AsShotNeutral", "ExifTag", "GPSTag"):
        assert after[name] == before[name]
    assert "CFAPattern" not in after and "BlackLevel" not in after


@pytest.mark.parametrize("pattern", [BAYER, np.roll(BAYER, 1, axis=0), X_TRANS])
def test_unchanged_raw_keeps_its_mosaic(make_model, light, pattern):
    light = np.tile(light, (11, 7, 1)) if pattern is X_TRANS else light  # LibRaw needs 512 pixels a side.
    source = encode_dng(light, 6, pattern=pattern)
    data = Remover(make_model()).remove(source).encode().data
    before, after = (tifffile.imread(io.BytesIO(content)) for content in (source, data))
    np.testing.assert_allclose(after / 65535, (before - 256) / (4095 - 256), atol=1e-4)
    np.testing.assert_allclose(*(render_raw(file, half_size=True) for file in (data, source)), atol=2e-3)
    for name in ("PhotometricInterpretation", "CFAPattern", "Orientation", "AsShotNeutral", "GPSTag"):
        assert read_tags(data)[name] == read_tags(source)[name]


def test_truncated_dng_is_refused(remover, light):
    file = io.BytesIO()
    tifffile.imwrite(
        file, np.full((64, 96), 9000, np.uint16), photometric="cfa", extratags=[(50706, "B", 4, (1, 4, 0, 0))]
    )
    # The pixels come last in the first file, and the tags in the others.
    for data in (file.getvalue(), encode_dng(light), remover.remove(encode_dng(light)).encode().data):
        assert not is_truncated(data)
        assert all(is_truncated(data[:-count]) for count in range(2, 600))
        with pytest.raises(ImageError, match=r"a\.dng: truncated"):
            remover.separate(data[:-4096], "a.dng")


def test_truncation_is_detected_in_vendor_containers():
    def pack_tiff(magic, numbers, size):
        tree = {tag: tags.pack_integers(4, number) for tag, number in numbers.items()}
        return (magic + b"\x08\0\0\0" + pack_ifd(tree, 8)).ljust(size, b"\0")

    # The RW2 has the sensor size, data offset and file size of a Lumix LX7's.
    rw2_tags = {2: 3696, 3: 2752, 10: 12, 45: 4, 273: 0xFFFFFFFF, 279: 20_000_000, 280: 617_984}
    for data in (
        pack_tiff(b"II*\0", {273: 100, 279: 900}, 1000),
        pack_tiff(b"IIRO", {273: 100, 279: 900}, 1000),
        pack_tiff(b"IIU\0", rw2_tags, 12_250_624),
        b"FUJIFILMCCD-RAW".ljust(84) + struct.pack(">6I", 108, 10, 118, 10, 128, 72) + bytes(92),
        b"\0\0\0\x0cftypcrx " + struct.pack(">I4sQ", 1, b"mdat", 100) + bytes(84),
    ):
        assert not is_truncated(data) and not is_truncated(data + bytes(9))
        assert is_truncated(data[:-1])


@pytest.mark.parametrize("exposure", [1, 0.2])
def test_dng_gets_the_network_output_at_any_exposure(remover, light, exposure):
    source = encode_dng(light * exposure)
    result = remover.remove(source)
    gain = result.photo.header.space.exposure
    assert result.network_input.max() > 0.97
    before, after = (to_srgb(gain * render_raw(data))[4:-4, 4:-4] for data in (source, result.encode().data))
    np.testing.assert_allclose(after - before, -20 / 255, atol=0.01)


def test_highlights_above_white_keep_their_detail(remover, light):
    light = np.tile(light * 0.1, (4, 4, 1))
    light[20:26, 20:26], light[20:26, 60:66] = 0.5, 0.8
    rendered = render_raw(remover.remove(encode_dng(light)).encode().data)
    np.testing.assert_allclose(rendered[23, [23, 63], 1], [0.5, 0.8], atol=0.06)


@pytest.mark.parametrize("offset", [-0.01, -0.2])
def test_saturated_area_stays_neutral(make_model, light, offset):
    light[8:40, 20:60] = 9
    data = Remover(make_model(offset=offset)).remove(encode_dng(light)).encode().data
    centre = render_raw(data)[24, 40]
    assert np.ptp(centre) < 0.01 and (centre[1] < 0.8 if offset < -0.1 else centre[1] > 0.99)


@pytest.mark.parametrize("format", ["tiff", "jpeg", "png"])
def test_other_format_gives_an_upright_srgb_photo(remover, light, format):
    result = remover.remove(encode_dng(light, orientation=6))
    encoded = result.encode(format)
    expected = to_srgb((render_raw(result.encode().data) * result.photo.header.space.exposure).clip(0, 1))
    assert encoded.dropped == [] and np.abs(read_srgb(encoded.data) - expected).mean() < 0.005
    assert Image.open(io.BytesIO(encoded.data)).getexif().get_ifd(EXIF)[34855] == 800


def test_strip_keeps_colour_and_orientation(remover, light):
    result = remover.remove(encode_dng(light, orientation=8))
    stripped = result.encode(strip=True).data
    assert not {"GPSTag", "ExifTag"} & read_tags(stripped).keys()
    np.testing.assert_allclose(render_raw(stripped), render_raw(result.encode().data), atol=2e-3)


def test_reflection_layer_is_a_dng_of_the_removed_light(remover, light):
    result = remover.remove(encode_dng(light, orientation=6))
    rendered = render_raw(result.encode(layer="reflection").data)
    np.testing.assert_allclose(rendered, to_linear(result.to_array("reflection")), atol=2e-3)


def test_crop_pickle_and_fork_give_the_same_pixels(remover, light):
    source = encode_dng(light, orientation=6)
    result = remover.remove(source)
    expected = result.to_array()
    np.testing.assert_allclose(
        result.rendered(box=Box(4, 8, 16, 20)).read_srgb(), expected[8:28, 4:20], atol=1e-3
    )
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).to_array(), expected)
    with multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(remover.remove, [source]).get(60).to_array(), expected)


def test_monochrome_raw_stays_grey(remover, light):
    file, samples = io.BytesIO(), np.rint(light[..., 0] * 65535).astype(np.uint16)
    tifffile.imwrite(file, samples, photometric="cfa", extratags=[(50706, "B", 4, (1, 4, 0, 0))])
    data = file.getvalue().replace(
        struct.pack("<HHIH", 262, 3, 1, 32803), struct.pack("<HHIH", 262, 3, 1, 34892)
    )
    rendered = render_raw(remover.remove(data).encode().data)
    assert np.ptp(rendered, axis=2).max() < 0.005 and 0.1 < rendered.mean() < light[..., 0].mean()


def test_unapplied_shading_map_is_reported(remover, light):
    opcodes = struct.pack(">5I", 1, 9, 0x01030000, 1, 0)
    source = encode_dng(light, extra_tags=[(51009, 7, len(opcodes), opcodes)])
    assert remover.remove(source).encode().dropped == ["DNG lens shading map"]
    unchanged = remover.remove(source, strength=0).encode()
    assert unchanged.dropped == [] and opcodes in unchanged.data


def test_exif_is_read_from_cr3_boxes_and_raf_preview(scene):
    def pack_box(name, tree):
        content = b"II*\0\x08\0\0\0" + pack_ifd(tree, 8)
        return struct.pack(">I4s", 8 + len(content), name) + content

    first_ifd = {271: Field(2, b"Maker\0"), 256: Field(3, b"\1\0")}
    cr3 = b"\0\0\0\x0cftypcrx " + pack_box(b"CMT1", first_ifd) + pack_box(b"CMT2", CAMERA_TAGS[EXIF])
    file = io.BytesIO()
    Image.fromarray(scene).save(file, "jpeg", exif=b"Exif\0\0" + pack_box(b"", first_ifd | CAMERA_TAGS)[8:])
    raf = b"FUJIFILMCCD-RAW".ljust(84) + struct.pack(">2I", 92, file.tell()) + file.getvalue()
    for data in (cr3, raf):
        tree, _ = tags.read_exif(data)
        assert (tree[271].value, tree[EXIF][34855].numbers, 256 in tree) == (b"Maker\0", [800], False)


def test_undecodable_raw_and_other_uses_are_refused(remover, light, scene):
    for data, cause in [(encode_dng(light * 0), "decodes to black"), (b"II*\0" + bytes(99), "cannot decode")]:
        with pytest.raises(ImageError, match=f"a.NEF: a camera RAW file .*{cause}"):
            remover.separate(data, "a.NEF")
    with pytest.raises(ImageError, match="only a camera RAW photo"):
        remover.separate(scene).encode("dng")
    with pytest.raises(ImageError, match="16-bit TIFF"):
        read_srgb(encode_dng(light))


def test_command_cleans_raw_beside_jpeg_and_skips_both_on_rerun(run_remove, light, scene):
    Path("a.NEF").write_bytes(encode_dng(light))
    Image.fromarray(scene).save("a.jpg")
    assert run_remove(".").out.split() == ["a.clean.dng", "a.clean.jpg"]
    assert [file["reason"] for file in json.loads(run_remove(".", "--json").out)["files"]] == ["current"] * 2
    assert run_remove("a.NEF", "--overwrite", "--reflection").out.split() == [
        "a.clean.dng",
        "a.reflection.dng",
    ]
    assert run_remove("a.NEF", "--format", "tiff").out == "a.clean.tif\n"
    assert run_remove("a.NEF", "-o", "b.dng").out == "b.dng\n"


def test_original_raw_is_never_replaced(run_remove, remover, light):
    data = encode_dng(light)
    for name in ("a.dng", "b.NEF", "b.clean.dng", "c.tif"):
        Path(name).write_bytes(data)
    for arguments in (["a.dng", "-o", "."], ["b.NEF"], ["b.NEF", "-o", "a.dng"], ["b.NEF", "-o", "c.tif"]):
        run = run_remove(*arguments, "--overwrite")
        assert run.code == 1 and "would replace the RAW file" in run.err
    with pytest.raises(UsageError, match="never replaced"):
        remover.remove("a.dng").save("b.NEF", "tiff", overwrite=True)
    assert {path.read_bytes() for path in Path().iterdir()} == {data}


def test_plain_jpeg_imports_no_camera_library(model, scene, tmp_path):
    Image.fromarray(scene).save(tmp_path / "a.jpg")
    code = "import sys, unveil; unveil.Remover(sys.argv[1]).remove(sys.argv[2]).encode(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, model, tmp_path / "a.jpg"], text=True)
    assert not {"rawpy", "imagecodecs", "pillow_heif"} & set(modules.split())
