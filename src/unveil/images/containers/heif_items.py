"""Copying auxiliary images between HEIF files, without decoding them."""

import struct
from typing import NamedTuple

from unveil.images.containers.isobmff import MetaBox, pack_box
from unveil.images.header import UnsupportedImageError

_MAX_ITEM_COUNT = 1024

type Reference = tuple[bytes, int, int]  # Type, source item ID and target item ID.


class StoredItem(NamedTuple):
    flags: int
    description: bytes  # The `infe` payload after the item ID.
    properties: list[tuple[bytes, bool]]  # Whole boxes, and whether each is essential.
    content: bytes
    is_in_idat: bool


class ItemGraph(NamedTuple):
    items: dict[int, StoredItem]
    references: list[Reference]
    primary_id: int


def extract_items(meta: MetaBox, image_ids: set[int]) -> ItemGraph:
    """Return the images `image_ids`, their tiles and their metadata. The primary item is not included."""
    references = list(meta.iter_references())
    item_ids = image_ids | {
        target for kind, source, target in references if kind == b"dimg" and source in image_ids
    }
    item_ids |= {source for kind, source, target in references if kind == b"cdsc" and target in image_ids}
    if meta.primary_id in item_ids or len(item_ids) > _MAX_ITEM_COUNT:
        raise UnsupportedImageError("damaged (an auxiliary image has invalid references)")
    targets = item_ids | {meta.primary_id}
    references = [
        reference for reference in references if reference[1] in item_ids and reference[2] in targets
    ]
    return ItemGraph(_read_stored_items(meta, item_ids), references, meta.primary_id)


def insert_items(data: bytes, graph: ItemGraph) -> bytes:
    """Return the encoder's output `data` with the items of `graph` attached to its primary image."""
    meta = MetaBox(data)
    items = _read_stored_items(meta, set(meta.read_items()))
    new_ids = {old_id: new_id for new_id, old_id in enumerate(graph.items, max(items) + 1)}
    items |= {new_ids[old_id]: item for old_id, item in graph.items.items()}
    new_ids[graph.primary_id] = meta.primary_id
    references = [(kind, new_ids[source], new_ids[target]) for kind, source, target in graph.references]
    rebuilt = {b"iloc", b"iinf", b"iref", b"iprp", b"idat"}
    boxes = b"".join(data[box.start : box.end] for box in meta.children if box.name not in rebuilt)
    boxes += _pack_descriptions(items) + _pack_references([*meta.iter_references(), *references])
    boxes += _pack_properties(items)
    if idat := b"".join(item.content for item in items.values() if item.is_in_idat):
        boxes += pack_box(b"idat", idat)
    ftyp = data[: int.from_bytes(data[:4])]

    def pack_head(mdat_offset: int) -> bytes:
        return ftyp + pack_box(b"meta", bytes(4) + boxes + _pack_locations(items, mdat_offset))

    mdat = b"".join(item.content for item in items.values() if not item.is_in_idat)
    return pack_head(len(pack_head(0)) + 8) + pack_box(b"mdat", mdat)


def _read_stored_items(meta: MetaBox, item_ids: set[int]) -> dict[int, StoredItem]:
    entries, properties = meta.read_items(), meta.read_item_properties(item_ids)
    contents = meta.read_item_contents(item_ids)
    if not item_ids <= entries.keys() & contents.keys():
        raise UnsupportedImageError("damaged (an item has no description or no content)")
    return {
        item_id: StoredItem(
            int(entries[item_id].is_hidden),
            entries[item_id].description,
            properties.get(item_id, []),
            *contents[item_id],
        )
        for item_id in sorted(item_ids)
    }


def _pack_descriptions(items: dict[int, StoredItem]) -> bytes:
    entries = (
        pack_box(b"infe", struct.pack(">B2xBH", 2, item.flags, item_id) + item.description)
        for item_id, item in items.items()
    )
    return pack_box(b"iinf", struct.pack(">4xH", len(items)) + b"".join(entries))


def _pack_references(references: list[Reference]) -> bytes:
    groups: dict[tuple[bytes, int], list[int]] = {}
    for kind, source, target in references:
        groups.setdefault((kind, source), []).append(target)
    boxes = (
        pack_box(kind, struct.pack(f">{2 + len(targets)}H", source, len(targets), *targets))
        for (kind, source), targets in groups.items()
    )
    return pack_box(b"iref", bytes(4) + b"".join(boxes))


def _pack_properties(items: dict[int, StoredItem]) -> bytes:
    """Store equal properties once. The indices have 15 bits if 7 are too few."""
    boxes = dict.fromkeys(box for item in items.values() for box, _ in item.properties)
    indices = {box: index for index, box in enumerate(boxes, 1)}
    index_size = 1 + (len(indices) > 127)
    entries = [
        struct.pack(">HB", item_id, len(item.properties))
        + b"".join(
            (indices[box] | is_essential << (8 * index_size - 1)).to_bytes(index_size)
            for box, is_essential in item.properties
        )
        for item_id, item in items.items()
        if item.properties
    ]
    ipma = pack_box(b"ipma", struct.pack(">2I", index_size - 1, len(entries)) + b"".join(entries))
    return pack_box(b"iprp", pack_box(b"ipco", b"".join(boxes)) + ipma)


def _pack_locations(items: dict[int, StoredItem], mdat_offset: int) -> bytes:
    """Version 1 of `iloc`, with one extent for each item and 32-bit offsets and lengths."""
    payload, offsets = struct.pack(">B3x2BH", 1, 0x44, 0, len(items)), {True: 0, False: mdat_offset}
    for item_id, item in items.items():
        offset, length = offsets[item.is_in_idat], len(item.content)
        payload += struct.pack(">4H2I", item_id, item.is_in_idat, 0, 1, offset, length)
        offsets[item.is_in_idat] += length
    return pack_box(b"iloc", payload)
