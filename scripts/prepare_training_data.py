"""Build the reflection training set from the sources in configs/reflection/data/sources.tsv.

Each source is read from DOWNLOADS: a git clone at OWNER/REPOSITORY, at its listed commit, or else a directory
with the source's name. docs/training.md gives the commands and the output's layout.
"""

import argparse
import csv
import io
import logging
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from unveil.files.atomic import atomic_directory, write_atomic
from unveil.files.errors import ImageError, UnveilError, UsageError
from unveil.images.discovery import find_images
from unveil.images.photo import Photo
from unveil.images.srgb_io import read_srgb, resize_image
from unveil.reflection.synthesis.loading.catalog import list_files
from unveil.reflection.synthesis.loading.decoding import quantize_image
from unveil.reflection.synthesis.loading.duplicates import find_duplicates
from unveil.reflection.synthesis.loading.panoramas import read_radiance
from unveil.reflection.synthesis.loading.real_pairs import align_pair, match_exposure
from unveil.reflection.synthesis.loading.sources import Source

type Row = dict[str, str]

logger = logging.getLogger(__name__)

DATA_CONFIGS = Path(__file__).parents[1] / "configs/reflection/data"
SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".hdr")
PHOTO_SHORT_SIDE, PHOTO_MAX_SIDE, PAIR_SHORT_SIDE, PANORAMA_WIDTH = 384, 512, 448, 1536
MIN_SHORT_SIDE, MAX_ASPECT_RATIO = 320, 2.2  # Repositories also hold thumbnails and banners.
# A source with a `validation` directory names a pair SCENE or SCENE-SHOT. Every eighth scene is held out,
# and its first shots validate.
VALIDATION_INTERVAL, MAX_VALIDATION_SHOT = 8, 3
MAX_CLEAN_DISTANCE = 6  # Of 64 bits, for copies of the held-out clean photos.


def export_files(row: Row, repository: Path, directory: Path) -> None:
    """Copy the row's files out of git. A pair keeps its name, and any other file is named by its blob.

    For pairs, the group `blended` of the row's pattern matches the photos through glass.
    """
    git = ["git", "-C", str(repository)]
    listing = subprocess.check_output([*git, "ls-tree", "-rz", row["commit"]], text=True)
    entries = [(line.split()[2], line.split("\t", 1)[1]) for line in listing.split("\0")[:-1]]
    files = [
        (blob, path, match)
        for blob, path in entries
        if (match := re.match(row["pattern"], path)) and path.lower().endswith(SUFFIXES)
    ]
    random.Random(0).shuffle(files)
    for blob, path, match in files[: int(row["max_count"] or len(files))]:
        result = subprocess.run([*git, "cat-file", "blob", blob], capture_output=True, check=False)
        if result.returncode:
            logger.warning("skipped %s: %s is missing from the clone", repository, path)
            continue
        if row["kind"] == "pair":
            name = Path("blended" if match["blended"] else "transmission", Path(path).name)
        else:
            name = Path(blob[:12] + Path(path).suffix)
        write_atomic(directory / name, result.stdout)


def write_jpeg(path: Path, pixels: np.ndarray, quality: int, subsampling: str = "4:4:4") -> None:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality, subsampling=subsampling, optimize=True)
    write_atomic(path, buffer.getvalue())


def prepare_photo(row: Row, path: Path, directory: Path) -> None:
    photo = Photo.open(path)
    short_side, long_side = sorted(photo.upright_size)
    is_unsuitable = short_side < MIN_SHORT_SIDE or long_side > MAX_ASPECT_RATIO * short_side
    if row["repository"] and (is_unsuitable or photo.load_pixels().bands != 3):
        return
    pixels = quantize_image(photo.read_srgb(photo.get_downscale_factor(PHOTO_SHORT_SIDE)))
    top, left = (max(0, side - PHOTO_MAX_SIDE) // 2 for side in pixels.shape[:2])
    pixels = pixels[top : top + PHOTO_MAX_SIDE, left : left + PHOTO_MAX_SIDE]
    # The quality varies, so that compression artefacts do not identify a layer.
    rng = random.Random(path.stem)
    is_fine = short_side > 550 and rng.random() < 0.25
    quality, subsampling = (rng.randint(86, 93), "4:4:4") if is_fine else (rng.randint(78, 88), "4:2:0")
    write_jpeg(directory / f"{path.stem}.jpg", pixels, quality, subsampling)


def prepare_pair(row: Row, paths: tuple[Path, ...], name: str, directory: Path, output: Path) -> None:
    blended, target = (read_srgb(path, PAIR_SHORT_SIDE) for path in paths)
    # A few published pairs differ in size by some pixels. Alignment corrects the stretch.
    if blended.shape != target.shape:
        target = resize_image(target, *blended.shape[:2])
    images = [quantize_image(blended), quantize_image(target)]
    if row["auto_exposed"] == "yes":
        images[1] = match_exposure(*images)
    scene, _, shot = paths[0].stem.partition("-")
    if row["validation"] and int(scene) % VALIDATION_INTERVAL == 0:
        if int(shot or 1) > MAX_VALIDATION_SHOT:
            return
        # Training aligns only its own pairs.
        images, directory = align_pair(*images), output / row["validation"]
    for side, image in zip(("blended", "transmission"), images, strict=True):
        write_jpeg(directory / side / f"{name}.jpg", image, 93)


def prepare_panorama(path: Path, directory: Path) -> None:
    radiance = read_radiance(path, PANORAMA_WIDTH)
    write_atomic(directory / path.name, cv2.imencode(".hdr", radiance[..., ::-1])[1].tobytes())


def prepare_source(row: Row, downloads: Path, output: Path) -> None:
    directory = output / "train" / row["name"]
    with tempfile.TemporaryDirectory(dir=output) as temporary:
        input_directory = Path(temporary) if row["repository"] else downloads / row["name"]
        if row["repository"]:
            export_files(row, downloads / row["repository"], input_directory)
        for paths in list_files(Source(input_directory, row["kind"])):
            try:
                if row["kind"] == "pair":
                    name = "-".join(paths[0].relative_to(input_directory).with_suffix("").parts)
                    prepare_pair(row, paths, name.removeprefix("blended-"), directory, output)
                elif row["kind"] == "panorama":
                    prepare_panorama(paths[0], directory)
                else:
                    prepare_photo(row, paths[0], directory)
            except ImageError as error:
                logger.warning("%s: skipped %s", row["name"], error)


def hold_out_clean_photos(output: Path) -> None:
    stems = set((DATA_CONFIGS / "clean-photos.txt").read_text().split())
    (output / "clean").mkdir()
    for path in sorted(output.glob("train/*/*.jpg")):
        if path.stem in stems:
            path.replace(output / "clean" / path.name)


def remove_duplicates(output: Path, references: list[Path]) -> None:
    """Delete the training images that resemble `references`, the validation pairs or a held-out photo."""
    photos = sorted(output.glob("train/*/*.jpg"))
    targets = sorted(output.glob("train/*/transmission/*.jpg"))
    duplicates = find_duplicates(photos + targets, references + sorted(output.glob("val_*/*/*.jpg")))
    duplicates |= find_duplicates(photos, sorted(output.glob("clean/*.jpg")), MAX_CLEAN_DISTANCE)
    for path, reference in duplicates.items():
        logger.warning("excluded %s: it resembles %s", path.relative_to(output), reference.name)
        path.unlink()
        if path in targets:
            (path.parent.with_name("blended") / path.name).unlink()


def format_sources(rows: list[Row], output: Path) -> Iterator[str]:
    for row in rows:
        if any((output / "train" / row["name"]).rglob("*.*")):
            yield (
                f'[[source]]\ndirectory = "train/{row["name"]}"\nkind = "{row["kind"]}"\n'
                f"weight = {row['weight']}\nshows_glass = {str(row['shows_glass'] == 'yes').lower()}\n"
            )


def prepare_data(downloads: Path, output: Path, excluded: list[Path], manifest: Path) -> None:
    if output.exists():
        raise UsageError(f"{output}: already exists; give a new directory")
    references = [path for directory in excluded for path in find_images(directory).images]
    rows = []
    for row in csv.DictReader(manifest.read_text().splitlines(), delimiter="\t"):
        if (location := downloads / (row["repository"] or row["name"])).is_dir():
            rows.append(row)
        else:
            logger.warning("skipped the source %s: %s does not exist", row["name"], location)
    if not rows:
        raise UsageError(f"{downloads}: contains none of the sources in {manifest}")
    with atomic_directory(output) as temporary:
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(partial(prepare_source, downloads=downloads, output=temporary), rows))
        hold_out_clean_photos(temporary)
        remove_duplicates(temporary, references)
        write_atomic(temporary / "sources.toml", "\n".join(format_sources(rows, temporary)))
    for directory in sorted([*output.glob("train/*"), *output.glob("val_*"), output / "clean"]):
        print(f"{directory}: {len(list(directory.glob('blended/*')) or list(directory.iterdir()))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("downloads", type=Path, metavar="DOWNLOADS")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--exclude", type=Path, nargs="+", default=[], metavar="DIR", help="validation and test images"
    )
    parser.add_argument("--manifest", type=Path, default=DATA_CONFIGS / "sources.tsv", metavar="FILE.tsv")
    options = parser.parse_args()
    try:
        prepare_data(options.downloads, options.output, options.exclude, options.manifest)
    except (UnveilError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
