"""Detection of a truncated RAW file from its structure. LibRaw decodes many of them without an error."""

import struct
from itertools import islice

from unveil.images.containers.isobmff import iter_boxes
from unveil.images.metadata.ifd import EXIF, GPS, Ifd, TiffReader

_SUB_IFDS, _DNG_VERSION = 330, 50706
_SPAN_TAGS = ((273, 279), (324, 325), (513, 514))  # Offsets and lengths of strips, tiles and a JPEG preview.
_MAX_IFD_COUNT = 16

_RW2_WIDTH, _RW2_HEIGHT, _RW2_DEPTH, _RW2_FORMAT, _RW2_OFFSET = 2, 3, 10, 45, 280
_RW2_PAGE_BYTES = 0x4000
# Pixels per 16 bytes, by RawFormat and bit depth. LibRaw detects truncation in the later formats.
_RW2_BLOCK_PIXELS = {(4, 12): 14, (5, 12): 10, (5, 14): 9}


def is_truncated(data: bytes) -> bool:
    """Return whether `data` ends before data that it refers to. False for formats that declare no lengths."""
    if data.startswith(b"FUJIFILM"):  # The offsets and lengths of the preview, the tags and the sensor data.
        return len(data) < 108 or max(map(sum, struct.iter_unpack(">2I", data[84:108]))) > len(data)
    if data[4:8] == b"ftyp":
        ends = {box.name: box.end for box in iter_boxes(data, 0, len(data))}
        return b"mdat" not in ends or ends[b"mdat"] > len(data)
    if data.startswith(b"IIU\0"):  # The strip tags of RW2 are placeholders.
        return _get_rw2_end(TiffReader(data).read_first_ifd()) > len(data)
    if data.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"IIRO", b"IIRS", b"MMOR")):
        return _is_tiff_truncated(TiffReader(data))
    return False


def _get_rw2_end(ifd: Ifd) -> int:
    block_pixels = _RW2_BLOCK_PIXELS.get((ifd.get_number(_RW2_FORMAT), ifd.get_number(_RW2_DEPTH, 12)))
    if not block_pixels:
        return ifd.get_number(_RW2_OFFSET)
    size = ifd.get_number(_RW2_WIDTH) * ifd.get_number(_RW2_HEIGHT) * 16 // block_pixels
    return ifd.get_number(_RW2_OFFSET) + -(-size // _RW2_PAGE_BYTES) * _RW2_PAGE_BYTES


def _is_tiff_truncated(reader: TiffReader) -> bool:
    size, chain = len(reader.data), list(islice(reader.iter_ifds(), _MAX_IFD_COUNT))
    if not chain:
        return reader.read_offset(reader.offset_bytes) >= size
    if chain[0].next_pointer > size:
        return True
    offsets = [
        offset
        for ifd in chain
        for tag in ifd.fields.keys() & {_SUB_IFDS, EXIF, GPS}
        for offset in ifd.fields[tag].numbers[:_MAX_IFD_COUNT]
    ]
    ifds = [*chain, *map(reader.read_ifd, offsets)]
    if any(length and start + length > size for ifd in ifds for start, length in ifd.get_spans(*_SPAN_TAGS)):
        return True
    # Only a DNG stores metadata after its pixels. Vendors' files can hold invalid pointers.
    if _DNG_VERSION not in chain[0].fields:
        return False
    offsets.append(reader.read_offset(chain[-1].next_pointer))
    return max(offsets) >= size or any(ifd.is_truncated for ifd in ifds)
