"""Gain maps, depth maps and motion clips. libultrahdr is the reference encoder and decoder."""

import io
import json
import pickle
import re
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from unveil import Remover
from unveil.images.colour import to_linear, to_srgb
from unveil.images.containers.heif_items import extract_items, insert_items
from unveil.images.containers.isobmff import MetaBox, pack_box
from unveil.images.containers.jpeg_appended import pack_index
from unveil.images.gain_map.correction import correct_gain_map
from unveil.images.gain_map.parameters import Parameters, read_apple_headroom
from unveil.images.metadata.ifd import EXIF, MAKER_NOTE, Field, pack_ifd
from unveil.images.photo import Photo

CLIP = pack_box(b"ftyp", b"mp42\0\0\0\0") + pack_box(b"mdat", b"frames") + pack_box(b"moov", b"index")
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    "<rdf:Description {}/></rdf:RDF></x:xmpmeta>"
)
APPLE_XMP = XMP.format(
    'xmlns:HDRGainMap="http://ns.apple.com/HDRGainMap/1.0/" HDRGainMap:HDRGainMapHeadroom="4.0"'
).encode()


def encode_image(samples, format="jpeg", **options):
    file = io.BytesIO()
    Image.fromarray(samples).save(file, format, quality=95, **options)
    return file.getvalue()


def join_images(primary, *images):
    size = len(primary) + len(pack_index(images))
    return primary[:2] + pack_index(images, 2, size) + primary[2:] + b"".join(images)


def expand_highlights(sdr):
    return sdr / (1 - 0.75 * sdr @ [0.2126, 0.7152, 0.0722])[..., None]


def encode_ultra_hdr(samples, **options):
    hdr = np.dstack([expand_highlights(to_linear(samples / 255)), np.ones(samples.shape[:2])])
    sdr = np.dstack([samples, np.full_like(samples[..., 0], 255)])
    gamut = imagecodecs.ULTRAHDR.CG.BT_709
    return imagecodecs.ultrahdr_encode(hdr.astype(np.float16), 98, sdr=sdr, gamut=gamut, **options)


def decode_hdr(data):
    return to_srgb(imagecodecs.ultrahdr_decode(data)[..., :3].astype(float))


def decode_gain_map(data):
    return np.asarray(Image.open(io.BytesIO(imagecodecs.ultrahdr_decode_jpeg(data)[1]))).astype(int)


def encode_apple_jpeg(scene, gain_map, orientation=1):
    exif = Image.Exif()
    exif[274] = orientation
    return join_images(encode_image(scene, exif=exif), encode_image(gain_map, xmp=APPLE_XMP))


def encode_tone_mapped_heif(scene, gain_map, format, parameters):
    """Assembles a primary image, a hidden map and their `tmap` item from two single-image files."""
    payloads, properties, associations = [], [], b""
    for item_id, samples in enumerate((scene, gain_map), 1):
        data = encode_image(samples, format)
        meta = MetaBox(data)
        boxes = [data[box.start : box.end] for box in meta.list_properties()]
        payloads.append(meta.read_item_data(meta.primary_id))
        indices = range(len(properties) + 1, len(properties) + len(boxes) + 1)
        associations += struct.pack(">HB", item_id, len(boxes)) + bytes(indices)
        properties += boxes
    payloads.append(b"\0" + parameters.pack_iso())
    codec = b"av01" if format == "avif" else b"hvc1"
    entries = [
        struct.pack(">B2xBH2x4sx", 2, i == 2, i, kind) for i, kind in enumerate((codec, codec, b"tmap"), 1)
    ]
    locations = b"".join(
        struct.pack(">4H2I", index + 1, 1, 0, 1, sum(map(len, payloads[:index])), len(payload))
        for index, payload in enumerate(payloads)
    )
    children = {
        b"hdlr": bytes(8) + b"pict" + bytes(13),
        b"pitm": struct.pack(">4xH", 1),
        b"iloc": b"\1\0\0\0\x44\0\0\3" + locations,
        b"iinf": struct.pack(">4xH", 3) + b"".join(pack_box(b"infe", entry) for entry in entries),
        b"iref": bytes(4) + pack_box(b"dimg", struct.pack(">4H", 3, 2, 1, 2)),
        b"iprp": pack_box(b"ipco", b"".join(properties))
        + pack_box(b"ipma", struct.pack(">4xI", 2) + associations),
        b"idat": b"".join(payloads),
    }
    meta_box = pack_box(b"meta", bytes(4) + b"".join(pack_box(*child) for child in children.items()))
    return data[: int.from_bytes(data[:4])] + meta_box


@pytest.fixture
def ramp():
    return np.broadcast_to(np.linspace(30, 250, 256).astype(np.uint8)[:, None], (64, 256, 3)).copy()


@pytest.mark.parametrize("options", [{"scale": 1, "multichannel": True}, {"scale": 4, "multichannel": False}])
def test_hdr_rendition_gets_the_same_removal(remover, ramp, options):
    source = encode_ultra_hdr(ramp, **options)
    encoded = pickle.loads(pickle.dumps(remover.remove(source))).encode()
    assert encoded.dropped == []
    assert imagecodecs.ultrahdr_decode_jpeg(encoded.data)[2] == imagecodecs.ultrahdr_decode_jpeg(source)[2]
    expected = decode_hdr(encode_ultra_hdr(ramp - 20, **options))
    base, _, metadata = imagecodecs.ultrahdr_decode_jpeg(encoded.data)
    old_map = imagecodecs.ultrahdr_encode_jpeg(base, imagecodecs.ultrahdr_decode_jpeg(source)[1], **metadata)
    error, old_error = (np.abs(decode_hdr(data) - expected).mean() for data in (encoded.data, old_map))
    assert error < 0.01 and error < old_error / 4


def test_mask_limits_the_change_to_the_map(remover, ramp):
    source, mask = encode_ultra_hdr(ramp, scale=2, multichannel=False), np.zeros((64, 256), np.uint8)
    mask[:32] = 255
    change = decode_gain_map(remover.remove(source, mask=mask).encode().data) - decode_gain_map(source)
    assert change[:12, -16:].max() < -15 and np.abs(change[20:]).max() <= 2


def test_removed_highlight_leaves_no_trace_in_the_map():
    before, after = np.full((2, 32, 32, 3), 100, np.uint8)
    gain_map = np.full((32, 32, 1), 20, np.uint8)
    before[8:24, 8:24], gain_map[8:24, 8:24, 0] = 255, np.linspace(150, 250, 16)
    assert np.abs(correct_gain_map(gain_map, before, after).astype(int) - 20).max() <= 1
    np.testing.assert_array_equal(correct_gain_map(gain_map, before, before), gain_map)


def test_apple_jpeg_keeps_its_kind_of_map(remover, scene):
    encoded = remover.remove(encode_apple_jpeg(scene, scene[::2, ::2, 1])).encode()
    image = Image.open(io.BytesIO(encoded.data))
    image.seek(1)
    assert encoded.dropped == [] and image.size == (40, 24) and APPLE_XMP in encoded.data
    assert b"hdrgm" not in encoded.data


def test_strip_gives_upright_ultra_hdr_with_the_same_gain(make_model, scene):
    gain_map = np.zeros((24, 40), np.uint8)
    gain_map[:, 16:] = 180
    data = Remover(make_model()).remove(encode_apple_jpeg(scene, gain_map, 6)).encode(strip=True).data
    gain = 2 ** (2 * decode_gain_map(data) / 255)
    assert gain.shape == (40, 24) and imagecodecs.ultrahdr_info(data)["boostmax"] == pytest.approx(4)
    np.testing.assert_allclose(gain[[4, 30], 12], [1, 2.5], atol=0.03)  # 180 is 0.5 in linear light.
    length = int(re.search(rb'"GainMap"[^>]*Length="(\d+)"', data)[1])
    assert data[-length:].startswith(b"\xff\xd8")


def test_apple_headroom_is_read_from_the_maker_note():
    entries = struct.pack(">H" + "2H2I" * 2 + "4x", 2, 33, 10, 1, 44, 48, 10, 1, 52)
    note = b"Apple iOS\0\0\1MM" + entries + struct.pack(">4i", 101, 100, 1300572, 10**6)
    block = b"II*\0\x08\0\0\0" + pack_ifd({EXIF: {MAKER_NOTE: Field(7, note)}}, 8)
    # An iPhone 15 photo has these two tags, and 3.755272 in its XMP.
    assert read_apple_headroom(b"", block) == pytest.approx(3.755272, abs=1e-3)


@pytest.mark.parametrize("format", ["avif", "heif"])
def test_heif_gain_map_is_kept_as_ultra_hdr_and_the_report_says_so(run_remove, scene, format):
    parameters = Parameters(0, 1.5, ((-0.25, 1.5, 1, 0.015625, 0.015625),))
    gain_map = np.full((24, 40), 77, np.uint8)
    Path(f"a.{format}").write_bytes(encode_tone_mapped_heif(scene, gain_map, format, parameters))
    run = run_remove(f"a.{format}")
    assert "Dropped the HDR gain map" in run.err and "--format jpeg keeps the HDR gain map" in run.err
    assert run_remove(f"a.{format}", "--format", "jpeg").err == ""
    data = Path("a.clean.jpg").read_bytes()
    info = imagecodecs.ultrahdr_info(data)
    assert (info["boostmin"], info["boostmax"]) == pytest.approx((2**-0.25, 2**1.5))
    np.testing.assert_allclose(decode_gain_map(data), gain_map, atol=2)


def test_damaged_or_mismatched_gain_map_is_dropped(remover, scene):
    for source in (encode_apple_jpeg(scene, scene[..., 1])[:-150], encode_apple_jpeg(scene, scene[:, :9, 1])):
        encoded = remover.remove(source).encode()
        assert encoded.dropped == ["HDR gain map"] and b"MPF\0" not in encoded.data


@pytest.mark.parametrize("suffix", ["jpg", "heic", "avif"])
def test_motion_clip_is_kept_and_reported(run_remove, scene, suffix):
    packet = XMP.format(
        'xmlns:c="http://ns.google.com/photos/1.0/camera/" c:MicroVideoPresentationTimestampUs="75"'
    )
    Path("a.jpg").write_bytes(encode_image(scene, xmp=packet.encode()) + CLIP)
    run = run_remove("a.jpg", "--format", suffix, "--json")
    (file,) = json.loads(run.out)["files"]
    assert (file["dropped"], file["notes"]) == ([], ["The motion clip still shows the reflection"])
    assert "still shows the reflection: a.jpg" in run.err
    header = Photo.open(file["output"]).header
    assert Path(file["output"]).read_bytes().endswith(CLIP) and header.motion_clip == CLIP
    assert f'Item:Length="{len(CLIP)}"'.encode() in header.xmp and b'TimestampUs="75"' in header.xmp


def test_depth_map_gain_map_and_clip_are_kept_together(remover, scene):
    depth = encode_image(
        scene[..., 0], xmp=XMP.format('xmlns:d="http://ns.apple.com/depthData/1.0/"').encode()
    )
    gain_map = encode_image(scene[..., 1], xmp=APPLE_XMP)
    result = remover.remove(join_images(encode_image(scene), depth, gain_map) + CLIP)
    encoded = result.encode()
    header = Photo.open(encoded.data).header
    assert encoded.dropped == [] and (header.depth_images, header.motion_clip) == ((depth,), CLIP)
    assert header.gain_map.decode().shape == (48, 80, 1)
    stripped = result.encode(strip=True)
    assert stripped.dropped == ["depth map", "motion clip"] and CLIP not in stripped.data
    assert result.encode("png").dropped == ["depth map", "HDR gain map", "motion clip"]


@pytest.mark.parametrize("tile_size", [0, 64])
def test_heic_depth_map_is_kept_in_heic(remover, scene, tile_size):
    def encode_heic(samples, mode, **options):
        file = io.BytesIO()
        pillow_heif.encode(
            mode, samples.shape[1::-1], samples.tobytes(), file, tile_size=tile_size, **options
        )
        return file.getvalue()

    scene, packet = np.tile(scene, (4, 4, 1))[:128, :128], XMP.format('d="depth"').encode()
    depth = encode_heic(scene[..., 0], "L", xmp=packet)
    meta = MetaBox(depth)
    image_id, meta.primary_id = meta.primary_id, 0
    graph = extract_items(meta, {image_id})
    graph.items[image_id].properties.append(
        (pack_box(b"auxC", b"\0\0\0\0urn:mpeg:hevc:2015:auxid:2\0"), True)
    )
    graph.references.append((b"auxl", image_id, 0))
    result = pickle.loads(pickle.dumps(remover.remove(insert_items(encode_heic(scene, "RGB"), graph))))
    encoded = result.encode()
    file = pillow_heif.open_heif(io.BytesIO(encoded.data))
    assert encoded.dropped == [] and packet in encoded.data
    np.testing.assert_array_equal(file.info["depth_images"][0], pillow_heif.open_heif(io.BytesIO(depth)))
    assert np.abs(np.asarray(file) / 255 - result.to_array()).mean() < 0.01
    assert result.encode(strip=True).dropped == result.encode("avif").dropped == ["depth map"]
