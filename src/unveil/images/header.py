"""Format-independent description of an image file: encoding parameters and metadata."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from unveil.images import dropped_data
from unveil.images.colour_space import ColourSpace
from unveil.images.metadata.ifd import Tree

if TYPE_CHECKING:
    from unveil.images.containers.heif_items import ItemGraph
    from unveil.images.gain_map.source import GainMap

MAX_PIXELS = 250_000_000


class UnsupportedImageError(Exception):
    """An unusable file. `wrap_decode_errors` adds the file name and converts it to an `ImageError`."""


EOF_MESSAGE = "truncated: the file ends before the image does"
ANIMATION_MESSAGE = "an animation; only single photos are supported"
RAW_MESSAGE = "a camera RAW file; export it as a 16-bit TIFF first"


class RawFileError(UnsupportedImageError):
    """The content is camera RAW, which only reflection removal accepts."""


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        megapixels, limit = -(-width * height // 10**6), MAX_PIXELS // 10**6
        raise UnsupportedImageError(f"{width}×{height} is {megapixels} megapixels; the limit is {limit}")


@dataclass
class Header:
    format: str
    depth: int = 8  # Bits per sample. Above 8, samples are scaled to 16 bits; 32 is floating point.
    orientation: int = 1  # The EXIF orientation that remains to be applied to the decoded pixels.
    dots_per_inch: tuple[float, float] = (72, 72)
    space: ColourSpace = field(default_factory=ColourSpace)
    declares_profile: bool = False  # The file has an ICC segment, chunk or tag, valid or not.

    # Compression parameters, which the output reuses.
    lossless: bool = True
    subsampled: bool = False  # 4:2:0 chroma subsampling.
    progressive: bool = False
    jpeg_quality: int = 0
    original_bytes: bytes = b""  # A JPEG or WebP file with identical pixels, reused without re-encoding.
    jpeg_lacks_eoi: bool = False
    png_narrow_range: bool = False  # The file's samples span 16–235, and are expanded on load.
    tiff_page: int = 0
    tiff_is_tiled: bool = False
    tiff_extra_samples: tuple[int, ...] = ()  # For each band after the colours: 0 if it is not alpha.
    tiff_compression: str = "deflate"
    heif_properties: dict[bytes, bytes] = field(default_factory=dict)  # Box type to payload.
    dng_tags: Tree = field(default_factory=dict)  # Colour calibration, white balance and crop.
    mosaic_tags: Tree = field(default_factory=dict)  # The DNG tags of a Bayer or X-Trans sensor.
    writes_mosaic: bool = False  # A DNG gets one sample per pixel, as `mosaic_tags` describes.
    declared_size: tuple[int, int] = (0, 0)  # Height and width, for formats with an eager decoder.

    exif: bytes = b""  # A TIFF structure, without a prefix.
    xmp: bytes = b""
    xmp_extension: bytes = b""
    provenance: dict[str, str] = field(default_factory=dict)  # Properties that the writer adds to the XMP.
    photoshop: bytes = b""  # Image resources, IPTC among them.
    # Format-specific segments or chunks: (name to report if dropped or "", content).
    native: list[tuple[str, bytes]] = field(default_factory=list)
    colour_chunks: bytes = b""  # PNG colour chunks, such as cICP and gAMA.
    gain_map: GainMap | None = None
    depth_images: tuple[bytes, ...] = ()  # The depth map and matte of an Apple portrait, as JPEG files.
    depth_items: ItemGraph | None = None  # Those of a HEIC or AVIF file, in its codec.
    motion_clip: bytes = b""  # An MP4 or QuickTime file.
    clip_timestamp: int = -1  # The photo's time in the clip, in microseconds.
    # Names of input data that is not retained. `write_image` removes those of the attachments that it keeps.
    dropped: list[str] = field(default_factory=list)

    def set_metadata(self, name: Literal["exif", "xmp"], content: bytes) -> None:
        """Keep the first block of each kind, and report a later one that differs."""
        if not getattr(self, name):
            setattr(self, name, content)
        elif content and content != getattr(self, name):
            self.dropped.append(dropped_data.DUPLICATE)

    @property
    def alpha_index(self) -> int | None:
        """The index of alpha in `tiff_extra_samples`, or None."""
        return next((index for index, kind in enumerate(self.tiff_extra_samples) if kind), None)
