"""The box tree and sample tables of an MP4 or QuickTime file (ISO/IEC 14496-12)."""

import struct
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from unveil.images.containers.isobmff import Box, iter_boxes, pack_box
from unveil.images.header import UnsupportedImageError

_CONTAINER_NAMES = (b"moov", b"trak", b"mdia", b"minf", b"stbl")


@dataclass
class Node:
    """A box with either `children` or a `payload`."""

    name: bytes
    payload: bytes = b""
    children: list[Node] = field(default_factory=list)

    def list_children(self, *names: bytes) -> list[Node]:
        return [child for child in self.children if child.name in names]

    def get_descendant(self, *path: bytes) -> Node:
        node = self
        for name in path:
            if not (matches := node.list_children(name)):
                raise UnsupportedImageError(f"damaged (no {name.decode()} box)")
            node = matches[0]
        return node

    def replace_children(self, source: Node, *names: bytes) -> None:
        """Replace the children that have one of `names` with those of `source`, at the first one's index."""
        indices = (index for index, child in enumerate(self.children) if child.name in names)
        index = next(indices, len(self.children))
        self.children = [child for child in self.children if child.name not in names]
        self.children[index:index] = source.list_children(*names)

    def serialize(self) -> bytes:
        return pack_box(self.name, self.payload + b"".join(child.serialize() for child in self.children))


def parse_node(name: bytes, payload: bytes) -> Node:
    return Node(name, children=parse_children(payload)) if name in _CONTAINER_NAMES else Node(name, payload)


def parse_children(data: bytes) -> list[Node]:
    return [parse_node(box.name, data[box.body : box.end]) for box in iter_boxes(data, 0, len(data))]


def list_file_boxes(file: BinaryIO) -> list[Box]:
    """List the top-level boxes. The last may end beyond the file, or before data that is not a box."""
    boxes, start, length = [], 0, file.seek(0, 2)
    while start + 8 <= length:
        file.seek(start)
        box = next(iter_boxes(file.read(16), 0, length - start))
        if box.end < box.body or not box.name.isascii():
            break
        boxes.append(Box(box.name, start, start + box.body, start + box.end))
        start += box.end
    return boxes


def read_node(file: BinaryIO, box: Box) -> Node:
    file.seek(box.body)
    return parse_node(box.name, file.read(box.end - box.body))


def read_header_field(header: Node) -> int:
    """Read the field after the two dates: the timescale of an `mvhd` box, or the track ID of a `tkhd` box."""
    offset = 20 if header.payload[:1] == b"\1" else 12
    return int.from_bytes(header.payload[offset : offset + 4])


def get_track_id(track: Node) -> int:
    return read_header_field(track.get_descendant(b"tkhd"))


def get_sample_table(track: Node) -> Node:
    return track.get_descendant(b"mdia", b"minf", b"stbl")


def list_chunks(track: Node) -> list[tuple[int, int]]:
    """Return the file offset and byte count of each chunk of `track`."""
    table = get_sample_table(track)
    name, dtype = (b"co64", ">u8") if table.list_children(b"co64") else (b"stco", ">u4")
    try:
        offsets = _read_entries(table.get_descendant(name).payload[4:], dtype)
        runs = _read_entries(table.get_descendant(b"stsc").payload[4:], ">3u4")
        sample_counts = runs[np.searchsorted(runs[:, 0], np.arange(len(offsets)) + 1, "right") - 1, 1]
        sample_sizes = table.get_descendant(b"stsz").payload[4:]
        if constant_size := int.from_bytes(sample_sizes[:4]):
            sizes = constant_size * sample_counts
        else:
            ends = np.cumulative_sum(_read_entries(sample_sizes[4:], ">u4"), include_initial=True)
            sizes = np.diff(ends[np.cumulative_sum(sample_counts, include_initial=True)])
    except (ValueError, IndexError) as error:
        raise UnsupportedImageError("damaged (inconsistent sample tables)") from error
    return list(zip(offsets.tolist(), sizes.tolist(), strict=True))


def set_chunk_offsets(track: Node, offsets: list[int]) -> None:
    table = get_sample_table(track)
    table.children = [child for child in table.children if child.name not in (b"stco", b"co64")]
    table.children.append(Node(b"co64", struct.pack(f">4xI{len(offsets)}Q", len(offsets), *offsets)))


def _read_entries(data: bytes, dtype: str) -> np.ndarray:
    """Read an array that follows its 32-bit length."""
    return np.frombuffer(data[4:], dtype, int.from_bytes(data[:4])).astype(np.int64)
