"""The EXIF and DNG tags of a camera RAW file."""

import struct
from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np

from unveil.images import dropped_data
from unveil.images.containers.jpeg import read_header as read_jpeg_header
from unveil.images.geometry import Box
from unveil.images.header import UnsupportedImageError
from unveil.images.metadata import repacking
from unveil.images.metadata.ifd import BYTE, EXIF, GPS, LONG, SHORT, Field, Ifd, TiffReader, Tree

ASCII, RATIONAL, SIGNED_RATIONAL = 2, 5, 10
COLOUR_MATRIX, NEUTRAL, UNIQUE_MODEL = 50721, 50728, 50708
MAKE, MODEL = 271, 272
PATTERN_SIZE, PATTERN = 33421, 33422

_SUB_IFDS, _SUBFILE_TYPE, _CFA_PATTERN, _WHITE_XY, _ILLUMINANT, _D65 = 330, 254, 41730, 50729, 50778, 21
_DNG_VERSION, _CROP_ORIGIN, _CROP_SIZE, _OPCODES_2, _GAIN_TABLES = 50706, 50719, 50720, 51009, (52525, 52544)
# Description, make, model, software, time, artist, rating and copyright.
_DESCRIPTIVE = {270, MAKE, MODEL, 305, 306, 315, 18246, 33432, EXIF, GPS}
# DNG tags that stay valid after demosaicing: calibration, white balance, baseline values and the profile.
_COLOUR_TAGS = {
    *(UNIQUE_MODEL, *range(COLOUR_MATRIX, 50733), 50734, 50736, 50739, _ILLUMINANT, 50779, 50879),
    *(50931, 50932, *range(50935, 50943), 50964, 50965, 50981, 50982, *range(51107, 51111)),
}
# The default crop, the user's crop, and the opcodes that follow demosaicing, such as lens distortion.
_GEOMETRY_TAGS = {_CROP_ORIGIN, _CROP_SIZE, 51125, 51022}
_GAIN_MAP_OPCODE = 9


def pack_integers(field_type: int, *numbers: int) -> Field:
    return Field(field_type, np.array(numbers, "<u2" if field_type == SHORT else "<u4").tobytes())


def pack_rationals(field_type: int, numbers: Iterable[float]) -> Field:
    # The limits keep the numerator within 32 bits.
    fractions = [Fraction(np.clip(float(number), -2e4, 2e4)).limit_denominator(100_000) for number in numbers]
    return Field(field_type, b"".join(struct.pack("<2i", *value.as_integer_ratio()) for value in fractions))


def read_exif(data: bytes) -> tuple[Tree, list[str]]:
    """Return the descriptive, EXIF and GPS tags of a RAW file, and the dropped data names."""
    if data[4:8] == b"ftyp":  # CR3 has one TIFF structure per IFD.
        tree = _read_cr3_ifd(data, b"CMT1")
        tree |= {EXIF: _read_cr3_ifd(data, b"CMT2"), GPS: _read_cr3_ifd(data, b"CMT4")}
        dropped = [dropped_data.MAKER_NOTES]
    else:
        if data.startswith(b"FUJIFILM"):  # RAF keeps its tags in the preview.
            offset, length = struct.unpack_from(">2I", data, 84)
            with suppress(UnsupportedImageError):
                data = read_jpeg_header(data[offset : offset + length]).exif
        reader = _open_tiff(data)
        first_ifd = reader.read_first_ifd()
        tree, dropped = repacking.read_tags(reader, first_ifd, frozenset(first_ifd.fields) - _DESCRIPTIVE)
    if isinstance(exif_tree := tree.get(EXIF), dict):
        exif_tree.pop(_CFA_PATTERN, None)
    return {tag: node for tag, node in tree.items() if tag in _DESCRIPTIVE and node}, dropped


def read_block(data: bytes, tag: int) -> bytes:
    """Return the value of `tag` in the first IFD of a TIFF-based RAW file, or empty bytes."""
    field = _open_tiff(data).read_first_ifd().fields.get(tag)
    return data[field.position : field.position + len(field.value)] if field else b""


def _open_tiff(data: bytes) -> TiffReader:
    is_tiff = data.startswith((b"II", b"MM")) and data[6:10] != b"HEAP"
    return TiffReader(data if is_tiff else b"")


def _read_cr3_ifd(data: bytes, name: bytes) -> Tree:
    start = data.find(name + b"II*\0", 0, 1 << 20)
    if start < 4:
        return {}
    reader = TiffReader(data[start + 4 : start - 4 + int.from_bytes(data[start - 4 : start])])
    return repacking.read_tags(reader, reader.read_first_ifd(), frozenset({EXIF, GPS, 40965}))[0]


def build_exif(shot: Any) -> Tree:
    """Build an EXIF IFD from the `rawpy.Other` of a file that has none."""
    numbers = {33434: shot.shutter_speed, 33437: shot.aperture, 37386: shot.focal_length}
    tree: Tree = {tag: pack_rationals(RATIONAL, [value]) for tag, value in numbers.items() if 0 < value < 1e4}
    if shot.iso_speed > 0:
        tree[34855] = pack_integers(SHORT, round(min(shot.iso_speed, 65535)))
    if shot.timestamp and shot.timestamp.year > 1970:
        tree[36867] = Field(ASCII, f"{shot.timestamp:%Y:%m:%d %H:%M:%S}\0".encode())
    return tree


def build_colour_tags(xyz_to_camera: np.ndarray, white_balance: np.ndarray) -> Tree:
    return {
        COLOUR_MATRIX: pack_rationals(SIGNED_RATIONAL, xyz_to_camera.flat),
        _ILLUMINANT: pack_integers(SHORT, _D65),
        NEUTRAL: pack_rationals(RATIONAL, white_balance[1] / white_balance),
    }


def build_crop_tags(crop: Box) -> Tree:
    return {
        _CROP_ORIGIN: pack_integers(LONG, crop.left, crop.top),
        _CROP_SIZE: pack_integers(LONG, crop.width, crop.height),
    }


def merge_dng_tags(data: bytes, defaults: Tree, keep_geometry: bool) -> tuple[Tree, list[str]]:
    """Override `defaults` with the tags of `data` if it is a DNG. Also return the dropped data names."""
    main, ifds = _read_dng_ifds(data)
    if not ifds:
        return defaults, []
    fields = ifds[0].fields | main.fields
    kept = (_COLOUR_TAGS if COLOUR_MATRIX in fields else set()) | (_GEOMETRY_TAGS if keep_geometry else set())
    tags = defaults | {tag: field for tag, field in fields.items() if tag in kept}
    if _WHITE_XY in tags:  # The two forms of white balance exclude each other.
        del tags[NEUTRAL]
    dropped = [dropped_data.SHADING_MAP] * _has_shading_map(main)
    dropped += ["DNG local tone map"] * any(tag in fields for tag in _GAIN_TABLES)
    dropped += ["DNG masks and depth map"] * any(ifd.get_number(_SUBFILE_TYPE) & 0b1100 for ifd in ifds)
    return tags, dropped


def build_mosaic_tags(data: bytes, pattern: np.ndarray) -> Tree:
    """Describe the colour filter `pattern`, and keep the lens shading map if `data` is a DNG with one."""
    main, _ = _read_dng_ifds(data)
    tags: Tree = {PATTERN_SIZE: pack_integers(SHORT, *pattern.shape), PATTERN: Field(BYTE, pattern.tobytes())}
    if _has_shading_map(main):
        tags[_OPCODES_2] = main.fields[_OPCODES_2]
    return tags


def _read_dng_ifds(data: bytes) -> tuple[Ifd, list[Ifd]]:
    """Return the main image's IFD and every image's. Both are empty unless `data` is a DNG."""
    reader = _open_tiff(data)
    first = reader.read_first_ifd()
    if _DNG_VERSION not in first.fields:
        return Ifd({}, 0), []
    offsets = first.fields[_SUB_IFDS].numbers[:16] if _SUB_IFDS in first.fields else []
    ifds = [*islice(reader.iter_ifds(), 16), *map(reader.read_ifd, offsets)]
    return next((ifd for ifd in ifds if ifd.get_number(_SUBFILE_TYPE) == 0), first), ifds


def _has_shading_map(ifd: Ifd) -> bool:
    """Check for a GainMap opcode on the mosaic, which LibRaw does not apply."""
    opcodes, position = ifd.fields[_OPCODES_2].value if _OPCODES_2 in ifd.fields else b"", 4
    while position + 16 <= len(opcodes):
        identifier, _version, _flags, size = struct.unpack_from(">4I", opcodes, position)
        if identifier == _GAIN_MAP_OPCODE:
            return True
        position += 16 + size
    return False
