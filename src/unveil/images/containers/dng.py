"""Camera RAW of any kind as input, and DNG as output."""

from dataclasses import replace
from typing import BinaryIO

import numpy as np

from unveil.images import vips
from unveil.images.colour import to_linear
from unveil.images.containers import tiff
from unveil.images.header import EOF_MESSAGE, Header, UnsupportedImageError, check_size
from unveil.images.metadata import exif, photoshop, repacking
from unveil.images.metadata.ifd import BYTE, EXIF, LONG, SHORT, Field, TiffReader, Tree
from unveil.images.raw import tags
from unveil.images.raw.camera_space import SRGB_TO_XYZ, CameraSpace
from unveil.images.raw.decoding import decode_raw, open_raw
from unveil.images.raw.truncation import is_truncated

_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # By LibRaw's `flip`.
_XMP, _IPTC = 700, 33723
_LINEAR_DNG_TAGS: Tree = {
    254: tags.pack_integers(LONG, 0),  # NewSubfileType: the main image.
    262: tags.pack_integers(SHORT, 34892),  # PhotometricInterpretation: LinearRaw.
    50706: Field(BYTE, bytes([1, 4, 0, 0])),  # DNGVersion.
    50707: Field(BYTE, bytes([1, 3, 0, 0])),  # DNGBackwardVersion.
    50717: tags.pack_integers(SHORT, 65535, 65535, 65535),  # WhiteLevel.
}
_MOSAIC_DNG_TAGS: Tree = {262: tags.pack_integers(SHORT, 32803), 50717: tags.pack_integers(SHORT, 65535)}


def read_header(data: bytes) -> Header:
    """Read what is known before decoding. `load_image` adds the colour space and the DNG tags."""
    if is_truncated(data):
        raise UnsupportedImageError(EOF_MESSAGE)
    with open_raw(data) as raw:
        sizes = raw.sizes
    check_size(sizes.raw_width, sizes.raw_height)
    tree, dropped = tags.read_exif(data)
    orientation = _ORIENTATIONS[sizes.flip % 8]
    block, note_dropped = repacking.pack_block(
        tree | {exif.ORIENTATION: tags.pack_integers(SHORT, orientation)}
    )
    return Header(
        "dng",
        depth=16,
        orientation=orientation,
        lossless=False,
        declared_size=(sizes.height, sizes.width),
        exif=block,
        xmp=tags.read_block(data, _XMP),
        photoshop=photoshop.add_iptc(b"", tags.read_block(data, _IPTC)),
        dropped=dropped + note_dropped,
    )


def load_image(data: bytes, header: Header) -> vips.Image:
    """Decode linear camera RGB, and complete `header`."""
    image, header.space, xyz_to_camera, crop, pattern, shot = decode_raw(data)
    assert isinstance(header.space, CameraSpace)
    defaults = tags.build_colour_tags(xyz_to_camera, header.space.white_balance)
    defaults |= tags.build_crop_tags(crop) if crop else {}
    reader = TiffReader(header.exif)
    tree = reader.read_tree(reader.read_first_ifd())
    if EXIF not in tree and (exif_tree := tags.build_exif(shot)):
        header.exif = repacking.pack_block(tree | {EXIF: exif_tree})[0]
    names = [name for tag in (tags.MAKE, tags.MODEL) if isinstance(name := tree.get(tag), Field)]
    if model := b" ".join(name.value.strip(b"\0 ") for name in names):
        defaults[tags.UNIQUE_MODEL] = Field(tags.ASCII, model + b"\0")
    keep_geometry = (image.height, image.width) == header.declared_size
    header.dng_tags, dropped = tags.merge_dng_tags(data, defaults, keep_geometry)
    if pattern is not None and keep_geometry:
        header.mosaic_tags = tags.build_mosaic_tags(data, pattern)
    header.dropped = list(dict.fromkeys(header.dropped + dropped))
    return image


def write_file(image: vips.Image, header: Header, file: BinaryIO) -> list[str]:
    """Write uncompressed 16-bit samples: camera RGB as it is, and sRGB as linear light."""
    dng_tags: Tree = {
        tags.UNIQUE_MODEL: Field(tags.ASCII, b"Unknown camera\0"),
        exif.ORIENTATION: tags.pack_integers(SHORT, header.orientation),
    }
    if not isinstance(header.space, CameraSpace):
        curve = np.rint(to_linear(np.linspace(0, 1, 65536)) * 65535).astype(np.uint16)
        image = image.maplut(vips.from_array(curve[None, :, None]))
        dng_tags |= tags.build_colour_tags(np.linalg.inv(SRGB_TO_XYZ), np.ones(3))
    dng_tags |= header.dng_tags | _LINEAR_DNG_TAGS
    if header.writes_mosaic:
        image = _sample_mosaic(image, header.mosaic_tags)
        dng_tags |= header.mosaic_tags | _MOSAIC_DNG_TAGS
    return tiff.write_file(image, replace(header, tiff_compression="none"), file, dng_tags)


def _sample_mosaic(image: vips.Image, mosaic_tags: Tree) -> vips.Image:
    """Select the channel that each pixel measured. Demosaicing does not change those samples."""
    size, pattern = mosaic_tags[tags.PATTERN_SIZE], mosaic_tags[tags.PATTERN]
    assert isinstance(size, Field) and isinstance(pattern, Field)
    tile = vips.from_array(np.array(pattern.numbers, np.uint8).reshape(*size.numbers, 1))
    channels = tile.embed(0, 0, image.width, image.height, extend="repeat")
    return channels.case(image.bandsplit()).copy(interpretation="grey16")
