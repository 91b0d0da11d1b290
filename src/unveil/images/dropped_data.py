"""Names of input data that an output can omit. Batch summaries group files by these names."""

import re
from collections.abc import Buffer, Iterable

GAIN_MAP = "HDR gain map"
SECOND_VIEW = "second view"
MOTION_CLIP = "motion clip"
DEPTH_MAP = "depth map"
CREDENTIALS = "Content Credentials"  # The signature covers the original pixels.
EXTRA_IMAGE = "auxiliary image"
TRAILER = "data after the image"
LAYERS = "Photoshop layers"
IPTC = "IPTC and Photoshop data"
LARGE_EXIF = "EXIF over 64 kB"
COMMENTS = "text comments"
MAKER_DATA = "application data"
TRANSPARENCY = "transparency"
BIT_DEPTH = "extra bit depth"
HDR = "HDR range"
INKS = "CMYK inks"
EXTRA_CHANNELS = "extra channels"
EXTRA_PAGE = "extra page"
FLASHPIX = "FlashPix audio and data"
PROFILE = "unusable colour profile"
GREY_PROFILE = "grey colour profile"
HDR_METADATA = "HDR mastering metadata"
NARROW_RANGE = "narrow-range encoding"
RESOLUTION = "print resolution"
ASPECT_RATIO = "pixel aspect ratio"
BACKGROUND = "background colour"
MODIFICATION_TIME = "modification time"
MAKER_NOTES = "maker notes"
EXIF_TAGS = "unreadable EXIF tags"
DUPLICATE = "duplicate metadata"
SHADING_MAP = "DNG lens shading map"
INCOMPLETE_ROWS = "incomplete last rows"

_MAX_UNKNOWN_NAMES = 8
_NOT_PADDING = re.compile(rb"[^\0\xff \r\n]")


def name_unknown(kind: str, identifiers: Iterable[bytes]) -> list[str]:
    """Return names such as "HEIF box sefd". Their number and characters are limited for display."""
    labels = sorted({re.sub(rb"\W", b"_", identifier.strip()).decode() for identifier in identifiers})
    if len(labels) > _MAX_UNKNOWN_NAMES:
        labels[_MAX_UNKNOWN_NAMES:] = ["of other types"]
    return [f"{kind} {label}" for label in labels]


def name_trailer(data: Buffer, start: int = 0) -> list[str]:
    """Return `[TRAILER]` if `data` has anything but padding from offset `start`."""
    return [TRAILER] if _NOT_PADDING.search(data, start) else []
