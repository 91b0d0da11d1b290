"""Copying of the boxes and tracks that FFmpeg loses, from an MP4 or QuickTime source to its result.

FFmpeg moves Apple's keys, such as a Live Photo's identifier, out of `moov/meta`, omits maker notes and XMP,
and cannot write the sample descriptions of timed metadata. So these are copied verbatim after muxing.
"""

import json
import struct
from pathlib import Path
from typing import BinaryIO
from uuid import NAMESPACE_URL, uuid5

from unveil.images.containers.isobmff import iter_boxes, pack_box
from unveil.images.header import UnsupportedImageError
from unveil.reflection.inference.provenance import Provenance
from unveil.reflection.video import mp4_boxes
from unveil.reflection.video.mp4_boxes import Node, get_sample_table, get_track_id

_PROVENANCE_UUID = uuid5(NAMESPACE_URL, "urn:unveil:provenance:1/").bytes
_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_C2PA_UUID = bytes.fromhex("d8fec3d61b0e483c92975828877ec481")
_METADATA_NAMES = (b"meta", b"udta", b"uuid")
_STRUCTURAL_NAMES = b"ftyp moov mdat free skip wide moof mfra sidx ssix styp pdin pnot".split()
# Boxes of a video sample entry that do not depend on the encoding, and FFmpeg's names for their content.
_SAMPLE_ENTRY_BOXES = {
    b"amve": "ambient_viewing_environment",
    b"clap": "frame_cropping",
    b"clli": "content_light_level",
    b"mdcv": "mastering_display_metadata",
    b"st3d": "stereo_3d",
    b"sv3d": "spherical",
}
_SAMPLE_ENTRY_HEADER_SIZE = 78
_COPY_BLOCK_SIZE = 1 << 20


class SourceMovie:
    """The metadata boxes of the file at `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file_boxes: list[Node] = []
        self.dropped: list[str] = []
        with path.open("rb") as file:
            length, end, nodes = file.seek(0, 2), 0, []
            for box in mp4_boxes.list_file_boxes(file):
                if box.end > length:
                    break
                end = box.end
                if box.name in (b"moov", b"uuid"):
                    nodes.append(mp4_boxes.read_node(file, box))
                elif box.name not in _STRUCTURAL_NAMES:
                    self.dropped.append(f"{box.name.decode().strip()} box")
        if length - end >= 8:
            self.dropped.append("trailing data")
        root = Node(b"", children=nodes)
        self._movie = root.get_descendant(b"moov")
        for node in root.list_children(b"uuid"):
            if node.payload.startswith(_C2PA_UUID):  # The signature covers the original frames.
                self.dropped.append("Content Credentials")
            elif not node.payload.startswith(_PROVENANCE_UUID):
                self._file_boxes.append(node)
        self._tracks = {get_track_id(track): track for track in self._movie.list_children(b"trak")}
        self.timescale = mp4_boxes.read_header_field(self._movie.get_descendant(b"mvhd"))
        self.is_fragmented = bool(self._movie.list_children(b"mvex"))

    def list_metadata_names(self) -> list[str]:
        """Name the top-level metadata that only `copy_to` can keep."""
        return ["XMP" if node.payload.startswith(_XMP_UUID) else "uuid box" for node in self._file_boxes]

    def has_track(self, track_id: int) -> bool:
        return track_id in self._tracks

    def copy_to(self, file: BinaryIO, video_id: int, track_ids: list[int], strip: bool) -> set[str]:
        """Add the tracks `track_ids` and the metadata to `file`, which must end with its `moov` box.

        The tracks of `file` must have their source's IDs. Returns the names of the copied video side data.
        """
        box = mp4_boxes.list_file_boxes(file)[-1]
        movie = mp4_boxes.read_node(file, box)
        file.truncate(file.seek(box.start))
        side_data = set()
        for track in movie.list_children(b"trak"):
            if (source := self._tracks.get(get_track_id(track))) is None:
                continue
            if not strip:
                track.replace_children(source, *_METADATA_NAMES)
            if not (strip or self.is_fragmented):
                track.replace_children(source, b"tref")
            if get_track_id(track) == video_id:
                track.children[1:1] = source.list_children(b"tapt")
                side_data = _copy_sample_entry_boxes(source, track)
            elif not strip:  # The headers hold dates.
                _restore_timing(source, track)
        movie.children += [self._copy_track(file, track_id) for track_id in track_ids]
        header = movie.get_descendant(b"mvhd")
        next_track_id = max(map(get_track_id, movie.list_children(b"trak"))) + 1
        header.payload = header.payload[:-4] + min(next_track_id, 0xFFFFFFFF).to_bytes(4)
        if not strip:
            movie.replace_children(self._movie, *_METADATA_NAMES)
        file.writelines(node.serialize() for node in [movie, *([] if strip else self._file_boxes)])
        return side_data

    def _copy_track(self, file: BinaryIO, track_id: int) -> Node:
        """Write the track's chunks as an `mdat` box, and return its `trak` box with their new offsets."""
        (track,), offsets = mp4_boxes.parse_children(self._tracks[track_id].serialize()), []
        chunks = mp4_boxes.list_chunks(track)
        byte_count = sum(size for _, size in chunks)
        with self._path.open("rb") as source:
            if max([byte_count, *map(sum, chunks)]) > source.seek(0, 2):
                raise UnsupportedImageError(f"damaged (track {track_id} extends beyond the file)")
            file.write(struct.pack(">I4sQ", 1, b"mdat", 16 + byte_count))
            for offset, size in chunks:
                offsets.append(file.tell())
                source.seek(offset)
                for start in range(0, size, _COPY_BLOCK_SIZE):
                    file.write(source.read(min(_COPY_BLOCK_SIZE, size - start)))
        mp4_boxes.set_chunk_offsets(track, offsets)
        return track


def _restore_timing(source: Node, target: Node) -> None:
    """Restore the edit list and sample description of a remuxed track, if it has the source's samples.

    FFmpeg rounds the duration, and rewrites an edit list that both delays and trims the audio.
    """
    tables = get_sample_table(source), get_sample_table(target)
    sizes, descriptions = ([table.list_children(name) for table in tables] for name in (b"stsz", b"stsd"))
    if sizes[0] != sizes[1] or [node.payload[4:8] for node in descriptions[0]] != [(1).to_bytes(4)]:
        return
    tables[1].replace_children(tables[0], b"stsd", b"stts", b"ctts", b"sgpd", b"sbgp")
    target.replace_children(source, b"tkhd", b"edts")
    target.get_descendant(b"mdia").replace_children(source.get_descendant(b"mdia"), b"mdhd")


def _copy_sample_entry_boxes(source: Node, target: Node) -> set[str]:
    source_entry, target_entry = map(_parse_sample_entry, (source, target))
    target_entry.replace_children(source_entry, *_SAMPLE_ENTRY_BOXES)
    description = get_sample_table(target).get_descendant(b"stsd")
    description.payload = description.payload[:8] + target_entry.serialize()
    return {_SAMPLE_ENTRY_BOXES[node.name] for node in source_entry.list_children(*_SAMPLE_ENTRY_BOXES)}


def _parse_sample_entry(track: Node) -> Node:
    data = get_sample_table(track).get_descendant(b"stsd").payload
    box = next(iter_boxes(data, 8, len(data)))
    header_end = box.body + _SAMPLE_ENTRY_HEADER_SIZE
    return Node(box.name, data[box.body : header_end], mp4_boxes.parse_children(data[header_end : box.end]))


def append_provenance(file: BinaryIO, provenance: Provenance) -> None:
    file.seek(0, 2)
    file.write(pack_box(b"uuid", _PROVENANCE_UUID + json.dumps(provenance).encode()))


def read_provenance_json(path: Path) -> bytes:
    with path.open("rb") as file:
        for box in mp4_boxes.list_file_boxes(file):
            file.seek(box.body)
            if box.name == b"uuid" and file.read(16) == _PROVENANCE_UUID:
                return file.read(max(box.end - file.tell(), 0))
    return b""
