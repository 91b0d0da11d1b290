"""The boxes, items and item properties of a HEIF file (ISO/IEC 14496-12 and 23008-12)."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from unveil.images.header import UnsupportedImageError


class Box(NamedTuple):
    name: bytes
    start: int
    body: int  # The offset of the payload.
    end: int  # As declared, so possibly beyond the end of the file.


class Item(NamedTuple):
    item_type: bytes
    is_hidden: bool
    description: bytes  # The `infe` payload after the item ID.


def iter_boxes(data: bytes, start: int, end: int) -> Iterator[Box]:
    while start + 8 <= min(end, len(data)):
        size, name = struct.unpack_from(">I4s", data, start)
        header_size = 16 if size == 1 else 8
        size = int.from_bytes(data[start + 8 : start + 16]) if size == 1 else size or end - start
        yield Box(name, start, start + header_size, start + size)
        start += max(size, 8)


def pack_box(name: bytes, payload: bytes) -> bytes:
    return struct.pack(">I4s", 8 + len(payload), name) + payload


class _Cursor:
    """Reads consecutive big-endian integers from a box that starts with a version and flags."""

    def __init__(self, data: bytes, box: Box, has_version: bool = True) -> None:
        self._data, self._end, self.position = data, min(box.end, len(data)), box.body
        self.version, self.flags = (self.read_int(1), self.read_int(3)) if has_version else (0, 0)

    def read_int(self, size: int) -> int:
        self.position += size
        if self.position > self._end:
            raise UnsupportedImageError("damaged (a box is shorter than its content)")
        return int.from_bytes(self._data[self.position - size : self.position])


class MetaBox:
    """The top-level `meta` box, which indexes the images and metadata of `data`."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._box = _find_box(list(iter_boxes(data, 0, len(data))), b"meta")
        self.children = self._list_children(self._box, 4)
        self._iprp = _find_box(self.children, b"iprp")
        self._ipco = _find_box(self._list_children(self._iprp), b"ipco")
        pitm = _Cursor(data, _find_box(self.children, b"pitm"))
        self.primary_id = pitm.read_int(4 if pitm.version else 2)

    def _list_children(self, parent: Box, skip_bytes: int = 0) -> list[Box]:
        return list(iter_boxes(self._data, parent.body + skip_bytes, parent.end))

    def read_items(self) -> dict[int, Item]:
        iinf, items = _find_box(self.children, b"iinf"), {}
        for box in self._list_children(iinf, 8 if _Cursor(self._data, iinf).version else 6):
            cursor = _Cursor(self._data, box)
            item_id = cursor.read_int(4 if cursor.version > 2 else 2)
            description, _protection_index = self._data[cursor.position : box.end], cursor.read_int(2)
            item_type = cursor.read_int(4).to_bytes(4) if cursor.version > 1 else b"mime"
            items[item_id] = Item(item_type, bool(cursor.flags & 1), description)
        return items

    def iter_references(self) -> Iterator[tuple[bytes, int, int]]:
        """Yield the type, source item ID and target item ID of each reference."""
        for iref in (box for box in self.children if box.name == b"iref"):
            id_size = 4 if _Cursor(self._data, iref).version else 2
            for box in self._list_children(iref, 4):
                cursor = _Cursor(self._data, box, has_version=False)
                source_id = cursor.read_int(id_size)
                for _ in range(cursor.read_int(2)):
                    yield box.name, source_id, cursor.read_int(id_size)

    def _iter_associations(self) -> Iterator[tuple[int, Box, int, int, list[tuple[int, int]]]]:
        """Yield each item's ID, `ipma` box, count offset, bytes per index and (essential, index) pairs."""
        for ipma in (box for box in self._list_children(self._iprp) if box.name == b"ipma"):
            cursor = _Cursor(self._data, ipma)
            index_size = 1 + cursor.flags % 2
            essential_bit = 1 << (8 * index_size - 1)
            for _ in range(cursor.read_int(4)):
                item_id, count_offset = cursor.read_int(4 if cursor.version else 2), cursor.position
                pairs = [
                    divmod(cursor.read_int(index_size), essential_bit) for _ in range(cursor.read_int(1))
                ]
                yield item_id, ipma, count_offset, index_size, pairs

    def _find_associations(self) -> tuple[Box, int, int, list[int]]:
        """Return the primary item's `ipma` box, count offset, bytes per index and 1-based indices."""
        for item_id, ipma, count_offset, index_size, pairs in self._iter_associations():
            if item_id == self.primary_id:
                return ipma, count_offset, index_size, [index for _, index in pairs]
        raise UnsupportedImageError("damaged (the primary image has no properties)")

    def read_item_properties(self, item_ids: set[int]) -> dict[int, list[tuple[bytes, bool]]]:
        """Return each item's property boxes, and whether each is essential."""
        boxes = [self._data[box.start : box.end] for box in self._list_children(self._ipco)]
        return {
            item_id: [(boxes[index - 1], bool(flag)) for flag, index in pairs if 0 < index <= len(boxes)]
            for item_id, *_, pairs in self._iter_associations()
            if item_id in item_ids
        }

    def list_properties(self) -> list[Box]:
        """Return the property boxes of the primary item."""
        boxes = self._list_children(self._ipco)
        return [boxes[index - 1] for index in self._find_associations()[3] if 0 < index <= len(boxes)]

    def add_properties(self, boxes: list[bytes]) -> bytes:
        """Return the file with `boxes` associated with the primary item. `meta` must precede `mdat`."""
        ipma, count_offset, index_size, indices = self._find_associations()
        first_index = len(self._list_children(self._ipco)) + 1
        properties = b"".join(boxes)
        associations = b"".join((first_index + index).to_bytes(index_size) for index in range(len(boxes)))
        growth, edited = len(properties) + len(associations), bytearray(self._data)
        fields = [(offset, size, growth) for offset, size in self._iter_file_offsets()]
        fields += [(self._box.start, 4, growth), (self._iprp.start, 4, growth), (count_offset, 1, len(boxes))]
        fields += [(self._ipco.start, 4, len(properties)), (ipma.start, 4, len(associations))]
        for offset, size, increment in fields:
            span = slice(offset, offset + size)
            edited[span] = (int.from_bytes(edited[span]) + increment).to_bytes(size)
        insertions = {self._ipco.end: properties, count_offset + 1 + index_size * len(indices): associations}
        for offset, content in sorted(insertions.items(), reverse=True):
            edited[offset:offset] = content
        return bytes(edited)

    def read_item_data(self, item_id: int) -> bytes:
        """Return the content of an item, or empty bytes if the file lacks it."""
        return self.read_item_contents({item_id}).get(item_id, (b"",))[0]

    def read_item_contents(self, item_ids: set[int]) -> dict[int, tuple[bytes, bool]]:
        """Return the content of each complete item in `item_ids`, and whether it is in the `idat` box."""
        cursor = _Cursor(self._data, _find_box(self.children, b"iloc"))
        offset_size, length_size = divmod(cursor.read_int(1), 16)
        base_size, index_size = divmod(cursor.read_int(1), 16)
        id_size = 4 if cursor.version == 2 else 2
        sizes = index_size if cursor.version else 0, offset_size, length_size
        contents, remaining = {}, len(self._data)  # Extents do not overlap, which bounds their total size.
        for _ in range(cursor.read_int(id_size)):
            item_id = cursor.read_int(id_size)
            is_in_idat = bool(cursor.version) and cursor.read_int(2) % 16 == 1
            cursor.read_int(2)
            base, extent_count = cursor.read_int(base_size), cursor.read_int(2)
            if item_id not in item_ids or not length_size:
                cursor.read_int(extent_count * sum(sizes))
                continue
            base += _find_box(self.children, b"idat").body if is_in_idat else 0
            extents = [[cursor.read_int(size) for size in sizes] for _ in range(extent_count)]
            spans = [slice(base + offset, base + offset + length) for _, offset, length in extents]
            remaining -= sum(length for _, _, length in extents)
            if remaining >= 0 and all(span.stop <= len(self._data) for span in spans):
                contents[item_id] = b"".join(self._data[span] for span in spans), is_in_idat
        return contents

    def set_primary_item(self, item_id: int) -> bytes:
        """Return the file with `item_id` as its primary item, which is not hidden."""
        edited, pitm = bytearray(self._data), _find_box(self.children, b"pitm")
        edited[pitm.body + 4 : pitm.end] = item_id.to_bytes(pitm.end - pitm.body - 4)
        iinf = _find_box(self.children, b"iinf")
        for box in self._list_children(iinf, 8 if _Cursor(self._data, iinf).version else 6):
            cursor = _Cursor(self._data, box)
            if cursor.read_int(4 if cursor.version > 2 else 2) == item_id:
                edited[box.body + 3] &= 0xFE
        return bytes(edited)

    def _iter_file_offsets(self) -> Iterator[tuple[int, int]]:
        """Yield the position and size of each `iloc` field that holds a file offset."""
        cursor = _Cursor(self._data, _find_box(self.children, b"iloc"))
        offset_size, length_size = divmod(cursor.read_int(1), 16)
        base_size, index_size = divmod(cursor.read_int(1), 16)
        id_size = 4 if cursor.version == 2 else 2
        for _ in range(cursor.read_int(id_size)):
            cursor.read_int(id_size)
            is_in_file = not cursor.version or cursor.read_int(2) % 16 == 0  # The construction method.
            cursor.read_int(2)
            if is_in_file and base_size:
                yield cursor.position, base_size
            cursor.read_int(base_size)
            for _ in range(cursor.read_int(2)):
                cursor.read_int(index_size if cursor.version else 0)
                if is_in_file and not base_size:
                    yield cursor.position, offset_size
                cursor.read_int(offset_size + length_size)


def _find_box(boxes: list[Box], name: bytes) -> Box:
    for box in boxes:
        if box.name == name:
            return box
    raise UnsupportedImageError(f"damaged (it has no {name.decode()} box)")
