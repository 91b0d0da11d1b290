"""Image file directories (IFDs) of a TIFF file. An EXIF block has the same structure."""

import struct
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

EXIF, GPS, INTEROPERABILITY, MAKER_NOTE = 34665, 34853, 40965, 37500
BYTE, SHORT, LONG, UNDEFINED = 1, 3, 4, 7

# Field type: (bytes per number, numbers per value). A rational has two numbers.
_TYPES = {
    **dict.fromkeys((1, 2, 6, 7, 129), (1, 1)),
    **dict.fromkeys((3, 8), (2, 1)),
    **dict.fromkeys((4, 9, 11, 13), (4, 1)),
    **dict.fromkeys((5, 10), (4, 2)),
    **dict.fromkeys((12, 16, 17, 18), (8, 1)),
}


def get_value_size(field_type: int) -> int:
    """Return the bytes per value of `field_type`, or 0 if it is unknown."""
    width, numbers = _TYPES.get(field_type, (0, 0))
    return width * numbers


class Sliceable(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, span: slice, /) -> bytes: ...


class Field(NamedTuple):
    field_type: int
    value: bytes  # Little-endian, regardless of the file's byte order.
    position: int = 0  # Byte offset of the value in the file.
    is_external: bool = False  # `pack_ifd` refers to `position` instead of writing the value.

    @property
    def numbers(self) -> list[int]:
        return np.frombuffer(self.value, f"<u{_TYPES[self.field_type][0]}").tolist()


type Tree = dict[int, Field | Tree]


class Ifd(NamedTuple):
    fields: dict[int, Field]
    next_pointer: int  # Byte offset of the pointer to the next IFD.
    is_complete: bool = True  # False if an entry has an unknown type, a repeated tag or no value.
    is_truncated: bool = False  # The file ends inside the table or one of its values.

    def get_number(self, tag: int, default: int = 0) -> int:
        return next(iter(self.fields[tag].numbers), default) if tag in self.fields else default

    def get_spans(self, *tag_pairs: tuple[int, int]) -> Iterator[tuple[int, int]]:
        """Yield `(offset, length)` from each pair of an offsets tag and a lengths tag that is present."""
        for offsets, lengths in tag_pairs:
            if offsets in self.fields and lengths in self.fields:
                yield from zip(self.fields[offsets].numbers, self.fields[lengths].numbers, strict=False)


class TiffReader:
    """Parses TIFF and BigTIFF. Ignores out-of-bounds fields, which cameras and editors often write."""

    def __init__(self, data: Sliceable) -> None:
        self.data = data
        self.order = ">" if data[:2] == b"MM" else "<"
        self.is_bigtiff = self._read_int(2, 2) == 43
        self.offset_bytes = 8 if self.is_bigtiff else 4

    def _read_int(self, position: int, size: int) -> int:
        return int.from_bytes(self.data[position : position + size], "big" if self.order == ">" else "little")

    def read_offset(self, position: int) -> int:
        return self._read_int(position, self.offset_bytes)

    def read_ifd(self, start: int) -> Ifd:
        offset_size = self.offset_bytes
        first, step = start + (8 if self.is_bigtiff else 2), 4 + 2 * offset_size
        count = self._read_int(start, first - start) if 8 <= start < len(self.data) else 0
        fields = {}
        is_truncated = count > 0 and first + step * count + offset_size > len(self.data)
        remaining = len(self.data)  # Values do not overlap, which bounds their total size.
        for entry in range(first, min(first + step * min(count, 0xFFFF), len(self.data) - step + 1), step):
            tag, field_type = self._read_int(entry, 2), self._read_int(entry + 2, 2)
            if field_type not in _TYPES:
                continue
            width, numbers = _TYPES[field_type]
            size = self._read_int(entry + 4, offset_size) * width * numbers
            slot = entry + 4 + offset_size  # Holds the value if it fits, otherwise its offset.
            position = slot if size <= offset_size else self._read_int(slot, offset_size)
            is_truncated |= position - 1 <= len(self.data) < position + size  # Values are word-aligned.
            if position + size <= len(self.data) and size <= remaining:
                remaining -= size
                value = np.frombuffer(self.data[position : position + size], f"{self.order}u{width}")
                fields[tag] = Field(field_type, value.astype(f"<u{width}").tobytes(), position)
        return Ifd(fields, first + step * count, len(fields) == count, is_truncated)

    def iter_ifds(self) -> Iterator[Ifd]:
        """Iterate over the IFD chain: pages in a TIFF, the photo and then its thumbnail in EXIF."""
        visited = set()
        start = self.read_offset(self.offset_bytes)
        while 8 <= start < len(self.data) and start not in visited:
            visited.add(start)
            ifd = self.read_ifd(start)
            yield ifd
            start = self.read_offset(ifd.next_pointer)

    def read_first_ifd(self) -> Ifd:
        return next(self.iter_ifds(), Ifd({}, 0))

    def read_tree(self, ifd: Ifd, branches: tuple[int, ...] = (EXIF, GPS)) -> Tree:
        """Return the fields of `ifd`, with the pointers in `branches` replaced by their sub-IFDs."""
        tree: Tree = dict(ifd.fields)
        for tag in ifd.fields.keys() & branches:
            children = (INTEROPERABILITY,) if tag == EXIF else ()
            tree[tag] = self.read_tree(self.read_ifd(ifd.get_number(tag)), children)
        return {tag: node for tag, node in tree.items() if node}

    def list_metadata_ifds(self, ifd: Ifd) -> list[Ifd]:
        """Return `ifd` and its EXIF, GPS and interoperability IFDs, which are empty if absent."""
        exif_ifd, gps_ifd = (self.read_ifd(ifd.get_number(tag)) for tag in (EXIF, GPS))
        return [ifd, exif_ifd, gps_ifd, self.read_ifd(exif_ifd.get_number(INTEROPERABILITY))]


def pack_ifd(tree: Tree, start: int) -> bytes:
    """Serialise `tree` as a little-endian IFD and its values, for the even file offset `start`."""
    table = bytearray(struct.pack("<H", len(tree)))
    values = bytearray()
    values_start = start + 2 + 12 * len(tree) + 4
    for tag, node in sorted(tree.items()):
        position = values_start + len(values)
        if isinstance(node, dict):
            values += pack_ifd(node, position)
            node = Field(LONG, struct.pack("<I", position))
        value = node.value
        table += struct.pack("<HHI", tag, node.field_type, len(value) // get_value_size(node.field_type))
        if len(value) <= 4:
            table += value.ljust(4, b"\0")
        elif node.is_external:
            table += struct.pack("<I", node.position)
        else:
            table += struct.pack("<I", position)
            values += value + bytes(len(value) % 2)
    return bytes(table + bytes(4) + values)
