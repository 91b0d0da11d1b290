import csv
import runpy
import subprocess
from pathlib import Path

import pytest

from unveil.files.errors import UsageError
from unveil.images.srgb_io import read_size, read_srgb, write_srgb
from unveil.reflection.synthesis.loading.catalog import list_entries
from unveil.reflection.synthesis.loading.duplicates import exclude_duplicates
from unveil.reflection.synthesis.loading.sources import Source, collect_sources

ROOT = Path(__file__).parents[3]
MANIFEST = ROOT / "configs/reflection/data/sources.tsv"


def test_rescaled_mirrored_and_veiled_copies_are_excluded(create_scene, tmp_path, caplog):
    scene = create_scene(0)
    write_srgb(reference := tmp_path / "reference.png", scene)
    copies = {
        "larger": scene.repeat(3, 0).repeat(3, 1),
        "mirrored": scene[:, ::-1],
        "veiled": 0.7 * scene + 0.2,
    }
    for name, image in copies.items():
        write_srgb(tmp_path / "photos" / f"{name}.jpg", image)
    assert len(exclude_duplicates(list_entries([Source(tmp_path / "photos")]), [reference])) == 3
    assert "not held-out scores" in caplog.text
    caplog.clear()
    write_srgb(tmp_path / "photos/other.jpg", create_scene(1))
    (entry,) = exclude_duplicates(list_entries([Source(tmp_path / "photos")]), [reference])
    assert entry.paths[0].name == "other.jpg"
    assert all(f"{name}.jpg" in message for name, message in zip(copies, caplog.messages, strict=True))


def test_script_builds_sources_without_held_out_scenes(create_scene, sources, tmp_path):
    repository, output = tmp_path / "downloads/owner/project", tmp_path / "output"
    for index in range(3):
        write_srgb(repository / f"images/{index}.png", create_scene(index).repeat(10, 0).repeat(10, 1))
        for side in ("blended", "transmission_layer"):
            write_srgb(repository / side / f"{7 + index}.png", create_scene(10 + index))
    for name in ("1-1", "8-1", "8-4"):
        for side, gain in (("with", 0.8), ("without", 1)):
            write_srgb(repository / side / f"{name}.png", gain * create_scene(20 + int(name[0])))
    write_srgb(repository / "images/thumbnail.png", create_scene(3))
    write_srgb(tmp_path / "test/photo.png", create_scene(0))
    write_srgb(tmp_path / "test/pair.png", create_scene(10))
    clean_stem = MANIFEST.with_name("clean-photos.txt").read_text().split()[0]
    write_srgb(tmp_path / f"downloads/local/{clean_stem}.png", create_scene(1))
    (tmp_path / "downloads/panoramas").symlink_to(sources[2].directory)
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add images"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    with (tmp_path / "manifest.tsv").open("w") as file:
        rows = [
            MANIFEST.read_text().splitlines()[0].split("\t"),
            ["rooms", "owner/project", "HEAD", "images/", "indoor", 1.5, "", "yes"],
            ["yard", "owner/project", "HEAD", "(?P<blended>b)|trans", "pair", 3, "", "no", "val_outdoor"],
            [
                "campus",
                "owner/project",
                "HEAD",
                "(?P<blended>with)/|without/",
                "pair",
                1,
                "",
                "no",
                "val_campus",
                "yes",
            ],
            ["local", "", "", "", "outdoor", 1, "", "no"],
            ["panoramas", "", "", "", "panorama", 1, "", "no"],
        ]
        csv.writer(file, delimiter="\t").writerows(rows)

    prepare_data = runpy.run_path(str(ROOT / "scripts/prepare_training_data.py"))["prepare_data"]
    prepare_data(tmp_path / "downloads", output, [tmp_path / "test"], tmp_path / "manifest.tsv")

    photo, pair, auto_exposed, panorama = list_entries(collect_sources(None, file=output / "sources.toml"))
    assert photo.source == Source(output / "train/rooms", "indoor", 1.5, True)
    assert read_size(photo.paths[0]) == (384, 512)
    assert (pair.paths[0].name, panorama.paths[0].name) == ("9.jpg", "room.hdr")
    assert [path.name for path in output.glob("val_outdoor/*/*")] == ["8.jpg", "8.jpg"]
    assert [path.name for path in output.glob("val_campus/*/*")] == ["8-1.jpg", "8-1.jpg"]
    blended_mean, target_mean = (read_srgb(path).mean() for path in auto_exposed.paths)
    assert target_mean == pytest.approx(blended_mean, abs=0.01)
    assert [path.stem for path in output.glob("clean/*")] == [clean_stem]
    with pytest.raises(UsageError, match="already exists"):
        prepare_data(tmp_path / "downloads", output, [], tmp_path / "manifest.tsv")
