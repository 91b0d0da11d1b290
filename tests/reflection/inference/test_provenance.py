"""The XMP record in results, reruns, and byte-for-byte copies of unchanged photos."""

import hashlib
import io
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from unveil.images.metadata.unveil_namespace import NAMESPACE, read_properties, write_properties
from unveil.images.photo import Photo
from unveil.reflection.inference.provenance import combine_digests, compute_file_digest, read_provenance

SUFFIXES = ["jpg", "png", "tif", "webp", "avif", "heic"]
PACKET = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<r:Description r:about="" xmlns:dc="http://purl.org/dc/elements/1.1/" dc:source="Harbour" {}'
    "</r:Description></r:RDF></x:xmpmeta>"
)


def read_files(directory="."):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def get_entry(run):
    (entry,) = json.loads(run.out)["files"]
    return entry


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("strip", [False, True])
def test_result_records_source_model_and_settings(remover, model, scene, tmp_path, suffix, strip):
    source = tmp_path / f"a.{suffix}"
    remover.separate(scene).save(source, layer="original")
    assert read_provenance(Photo.open(source)) == {}
    encoded = remover.remove(source, 0.5, quality="best").encode(strip=strip)
    assert read_provenance(Photo.open(encoded.data)) == {
        "Software": "Unveil",
        "Source": compute_file_digest(source),
        "Model": compute_file_digest(model),
        "Quality": "best",
        "Strength": "0.5",
        "Mask": "none",
        "Strip": str(strip),
        "Layer": "clean",
    }


def test_strip_keeps_only_the_record(remover, scene):
    Image.fromarray(scene).save(file := io.BytesIO(), "jpeg", xmp=PACKET.format(">").encode())
    result = remover.remove(file.getvalue())
    for strip in (False, True):
        packet = Image.open(io.BytesIO(result.encode(strip=strip).data)).info["xmp"]
        names = {name for element in ElementTree.fromstring(packet).iter() for name in element.attrib}
        assert f"{{{NAMESPACE}}}Source" in names and (b"Harbour" in packet) != strip


def test_record_is_replaced_after_another_editor_reserialised_it():
    packet = PACKET.format(f"xmlns:u='{NAMESPACE}' u:Model='ab'><u:Strength>0.5</u:Strength>").encode()
    assert read_properties(packet) == {"Model": "ab", "Strength": "0.5"}
    for strength in ("1.0", "2.0"):
        packet, dropped = write_properties(packet, {"Strength": strength})
        assert read_properties(packet) == {"Strength": strength} and not dropped
    ElementTree.fromstring(packet)
    assert packet.count(b"Strength") == 1 and b"Harbour" in packet


@pytest.mark.parametrize("options", [[], ["--strip"], ["--reflection"]])
def test_in_place_rerun_does_not_clean_again(run_remove, scene, options):
    for suffix in SUFFIXES:
        Image.fromarray(scene).save(f"a.{suffix}")
    arguments = [".", "-o", ".", "--overwrite", *options]
    assert run_remove(*arguments).code == 0
    expected = read_files()
    rerun = run_remove(*arguments)
    assert (rerun.code, rerun.out) == (0, "") and "--reclean" in rerun.err and "stale" not in rerun.err
    assert run_remove(*arguments, "--strength", 0.5).err.count("stale (different strength)") == len(SUFFIXES)
    assert read_files() == expected
    run_remove(*arguments, "--reclean")
    np.testing.assert_array_equal(Image.open("a.png"), scene - 40)


def test_renamed_result_is_not_cleaned_again(run_remove, scene):
    Image.fromarray(scene).save("a.png")
    run_remove("a.png", "-o", "b.png")
    entry = get_entry(run_remove("b.png", "--json"))
    assert (entry["status"], entry["reason"], entry["output"]) == ("skipped", "already-clean", None)


def test_conversion_into_input_directory_can_be_rerun(run_remove, scene):
    Image.fromarray(scene).save("a.jpg")
    for options in ([], [], ["--overwrite"]):
        assert run_remove(".", "-o", ".", "--format", "png", *options).code == 0
    Image.fromarray(scene[::-1]).save("a.jpg")  # a.png is now the only copy of another photo.
    expected = read_files()
    assert "replace the input" in run_remove(".", "-o", ".", "--format", "png", "--overwrite").err
    assert read_files() == expected


@pytest.mark.parametrize("changed", ["source", "model", "strength", "quality", "mask", "strip"])
def test_stale_result_is_named_and_kept(run_remove, make_model, scene, changed):
    Image.fromarray(scene).save("a.png")
    Image.new("L", (80, 48), 128).save("mask.png")
    run_remove("a.png")
    assert get_entry(run_remove("a.png", "--json"))["reason"] == "current"
    options = {
        "model": ["--model", make_model(offset=-0.2)],
        "strength": ["--strength", 0.5],
        "quality": ["--quality", "fast"],
        "mask": ["--mask", "mask.png"],
        "strip": ["--strip"],
    }.get(changed, [])
    if changed == "source":
        Image.fromarray(scene[::-1]).save("a.png")
    expected = read_files()
    run = run_remove("a.png", "--reflection", "--json", *options)
    entry = get_entry(run)
    assert (entry["status"], entry["reason"], entry["stale"]) == ("skipped", "stale", [changed])
    assert entry["change"] is entry["reflection"] is None and read_files() == expected
    assert f"a.clean.png: stale (different {changed})" in run.err
    assert get_entry(run_remove("a.png", "--json", "--overwrite", *options))["status"] == "written"
    assert get_entry(run_remove("a.png", "--json", *options))["reason"] == "current"


def test_only_the_missing_layer_is_written_and_printed(run_remove, scene):
    Image.fromarray(scene).save("a.png")
    run_remove("a.png")
    assert run_remove("a.png", "--reflection").out == "a.reflection.png\n"


def test_existing_file_without_record_is_unverified(run_remove, scene):
    Image.fromarray(scene).save("a.png")
    Path("a.clean.png").write_bytes(b"other")
    entry = get_entry(run_remove("a.png", "--json", "--reflection"))
    assert (entry["status"], entry["reason"], entry["change"]) == ("skipped", "unverified", None)
    assert Path("a.clean.png").read_bytes() == b"other"


@pytest.mark.parametrize("suffix", [*SUFFIXES, "mpo"])
def test_unchanged_photo_is_copied(remover, make_model, scene, tmp_path, suffix):
    source = tmp_path / f"a.{suffix}"
    options = {"save_all": True, "append_images": [Image.fromarray(scene)]} if suffix == "mpo" else {}
    Image.fromarray(scene).save(source, **options)
    result = remover.remove(source)
    identity = type(remover)(make_model()).remove(source)
    for unchanged in (identity, result.adjusted(0), result.adjusted(mask=np.zeros((48, 80), bool))):
        encoded = unchanged.encode()
        assert (encoded.data, encoded.dropped) == (source.read_bytes(), [])
    other_format = "tiff" if suffix == "png" else "png"
    for encoded in (identity.encode(strip=True), identity.encode(other_format)):
        assert read_provenance(Photo.open(encoded.data))


def test_change_of_one_pixel_or_one_16_bit_level_is_not_discarded(remover, scene):
    mask = np.zeros((480, 800), bool)
    mask[100, 100] = True
    large = remover.separate(scene.repeat(10, 0).repeat(10, 1)).encode(layer="original").data
    assert not remover.remove(large, mask=mask).is_copy("png")
    deep = remover.separate(scene.astype(np.uint16) * 257).encode(layer="original").data
    assert not remover.remove(deep, 0.0003).is_copy("png")


def test_copy_is_verified_by_the_network_on_rerun(run_remove, scene):
    Image.fromarray(scene).save("a.jpg")
    assert run_remove("a.jpg", "--strength", 0).out == "a.clean.jpg\n"
    assert Path("a.clean.jpg").read_bytes() == Path("a.jpg").read_bytes()
    assert get_entry(run_remove("a.jpg", "--strength", 0, "--json"))["reason"] == "current"
    assert get_entry(run_remove("a.jpg", "--json"))["reason"] == "stale"


def test_unchanged_photo_is_not_rewritten_in_place(run_remove, scene):
    Image.fromarray(scene).save("a.jpg")
    inode = Path("a.jpg").stat().st_ino
    entry = get_entry(run_remove("a.jpg", "-o", ".", "--overwrite", "--strength", 0, "--json"))
    assert (entry["status"], entry["reason"], entry["change"]) == ("skipped", "unchanged", 0)
    assert Path("a.jpg").stat().st_ino == inode


def test_large_file_is_copied_only_while_it_is_unmodified(remover, scene, tmp_path, monkeypatch):
    monkeypatch.setattr("unveil.images.photo._MAX_BUFFERED_BYTES", 0)
    Image.fromarray(scene).save(source := tmp_path / "a.png")
    result = remover.remove(source, 0)
    assert result.encode().data == source.read_bytes()
    with source.open("ab") as file:
        file.write(b"appended")
    assert not result.is_copy("png")


def test_digests_are_the_first_128_bits_of_sha256(tmp_path):
    (tmp_path / "a").write_bytes(b"a b")
    expected = hashlib.sha256(b"a b").hexdigest()[:32]
    assert compute_file_digest(tmp_path / "a") == combine_digests(["a", "b"]) == expected
