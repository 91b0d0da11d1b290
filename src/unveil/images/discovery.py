"""Recursive image discovery, and pairing of two directories by file stem."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from unveil.files.errors import UsageError
from unveil.images.formats import get_format

# Directories that macOS shows as one file, and catalogues and preview caches that an application manages.
_PACKAGE_SUFFIXES = frozenset(
    f".{name}"
    for name in "aplibrary app bundle cocatalog fcpbundle framework imovielibrary key lrcat-data lrdata "  # noqa: SIM905
    "lrlibrary migratedaplibrary migratedphotolibrary numbers pages photolibrary photoslibrary pxd rtfd "
    "theater tvlibrary".split()
)
_PACKAGE_NAMES = ("iPhoto Library", "Photo Booth Library")
# Video extensions, and FFmpeg's names for their containers.
VIDEO_MUXERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}


class Scan(NamedTuple):
    images: list[Path]
    skipped: list[Path]  # Application packages, and files that are not photos. Hidden files are not listed.


class Pair(NamedTuple):
    name: str  # The path of `first` relative to its directory, without the extension.
    first: Path
    second: Path


class Pairing(NamedTuple):
    pairs: list[Pair]
    unmatched: list[Path]


def get_video_muxer(path: Path) -> str | None:
    """Return the container that the extension of `path` names, or None if it is not a video's."""
    return VIDEO_MUXERS.get(path.suffix.lower())


def is_package(path: Path) -> bool:
    """Return whether `path` is an application's directory, such as a Photos library."""
    return (path.suffix.lower() in _PACKAGE_SUFFIXES or path.name in _PACKAGE_NAMES) and path.is_dir()


def find_images(
    directory: Path,
    extra_suffixes: tuple[str, ...] = (),
    on_error: Callable[[Path, OSError], None] | None = None,
) -> Scan:
    """List the files under `directory` with an image extension or one of `extra_suffixes`, sorted.

    Symbolic links are followed, and each directory is visited once. An unreadable one is passed to
    `on_error`, or raises `OSError` without it.
    """
    directory = Path(directory)
    if not directory.is_dir():
        raise UsageError(f"{directory}: {'not a directory' if directory.exists() else 'no such directory'}")
    scan = Scan([], [])
    visited: set[Path] = set()
    pending = [directory]
    while pending:
        current = pending.pop()
        if current.resolve() in visited:
            continue
        visited.add(current.resolve())
        if is_package(current):
            scan.skipped.append(current)
            continue
        try:
            with os.scandir(current) as iterator:
                entries = sorted(iterator, key=lambda entry: (entry.is_symlink(), entry.name), reverse=True)
        except OSError as error:
            if on_error is None:
                raise
            on_error(current, error)
            continue
        for entry in entries:
            path = current / entry.name
            if entry.name.startswith(".") or entry.name in _SYSTEM_DIRECTORIES:
                continue
            if path.is_dir():  # Unlike `entry.is_dir`, false for a symbolic link loop.
                pending.append(path)
            else:
                is_image = get_format(path) is not None or path.suffix.lower() in extra_suffixes
                (scan.images if is_image else scan.skipped).append(path)
    return Scan(sorted(scan.images), sorted(scan.skipped))


# System directories without a leading dot. They hold thumbnails and deleted files.
_SYSTEM_DIRECTORIES = {"@eaDir", "$RECYCLE.BIN", "System Volume Information", "__MACOSX", "lost+found"}


def normalize_name(name: str) -> str:
    """Return a comparison key that ignores letter case and Unicode normalisation form."""
    return unicodedata.normalize("NFC", name).casefold()


def pair_directories(first: Path, second: Path, extra_suffixes: tuple[str, ...] = ()) -> Pairing:
    """Match the images of two directories by relative path, ignoring extension and letter case.

    `a.clean.jpg`, as `unveil remove` names its results, matches `a.png` when nothing else does.
    Files of one directory that share a stem are unmatched.
    """
    firsts, seconds = group_by_stem(Path(first), extra_suffixes), group_by_stem(Path(second), extra_suffixes)
    for key in [key for key in firsts if key.endswith(".clean") and key not in seconds]:
        if key.removesuffix(".clean") not in firsts:
            firsts[key.removesuffix(".clean")] = firsts.pop(key)
    pairs = []
    for key in sorted(firsts.keys() & seconds.keys()):
        if len(firsts[key]) > 1 or len(seconds[key]) > 1:
            for groups in (firsts, seconds):  # Only the ambiguous files are listed as unmatched.
                if len(groups[key]) == 1:
                    del groups[key]
            continue
        (first_path,), (second_path,) = firsts.pop(key), seconds.pop(key)
        pairs.append(Pair(first_path.relative_to(first).with_suffix("").as_posix(), first_path, second_path))
    return Pairing(pairs, sorted(path for paths in (*firsts.values(), *seconds.values()) for path in paths))


def group_by_stem(directory: Path, extra_suffixes: tuple[str, ...] = ()) -> dict[str, list[Path]]:
    """Group the images under `directory` by normalised relative path without extension."""
    groups = defaultdict(list)
    for path in find_images(directory, extra_suffixes).images:
        groups[normalize_name(path.relative_to(directory).with_suffix("").as_posix())].append(path)
    return dict(groups)
