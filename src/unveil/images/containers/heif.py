"""HEIC and AVIF: one container, two codecs.

pillow-heif reads the headers of both, and encodes and decodes HEIC. libvips does so for AVIF.
"""

import io
import struct
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pillow_heif

from unveil.images import dropped_data, icc, vips
from unveil.images.colour_space import ColourSpace, is_profile_usable
from unveil.images.containers import identify_format
from unveil.images.containers.heif_items import extract_items, insert_items
from unveil.images.containers.isobmff import Box, MetaBox, iter_boxes, pack_box
from unveil.images.gain_map.heif import find_gain_map
from unveil.images.header import ANIMATION_MESSAGE, EOF_MESSAGE, Header, UnsupportedImageError, check_size
from unveil.images.metadata import exif
from unveil.images.metadata.directory import add_directory

HEIC_QUALITY, AVIF_QUALITY = 70, 90

# Copied item properties: the pixel aspect ratio, then HDR metadata.
_COPIED_PROPERTIES = (b"pasp", b"clli", b"mdcv", b"cclv", b"amve", b"ndwt")
# Boxes, item properties and image items that the decoder applies or the encoder regenerates.
_STRUCTURAL_BOXES = {b"ftyp", b"meta", b"mdat", b"free", b"skip"}
_STRUCTURAL_META = {b"hdlr", b"dinf", b"pitm", b"iloc", b"iinf", b"iref", b"iprp", b"idat", b"grpl", b"free"}
_STRUCTURAL_PROPERTIES = set(b"hvcC av1C ispe pixi colr irot imir clap a1lx a1op lsel free".split())
_C2PA_UUID = bytes.fromhex("d8fec3d61b0e483c92975828877ec481")
_DEPTH_URNS = ("urn:mpeg:hevc:2015:auxid:2", "urn:mpeg:mpegB:cicp:systems:auxiliary:depth")
_IDENTITY, _BT601 = 0, 6  # H.273 matrices. A lossless file stores RGB as it is.
_LIBHEIF_ERRORS = (ValueError, EOFError, SyntaxError, RuntimeError)
_MAX_UNTILED_PIXELS = 8192 * 4320  # The HEVC level limit. A larger photo is stored as tiles.


def _open_heif(data: bytes) -> Any:
    try:
        return pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False)
    except _LIBHEIF_ERRORS as error:
        raise UnsupportedImageError(f"damaged ({vips.summarise_error(error)})") from error


def read_header(data: bytes) -> Header:
    boxes = list(iter_boxes(data, 0, len(data)))
    names = {box.name for box in boxes}
    if b"moov" in names or data[8:12] in (b"avis", b"msf1", b"hevc", b"hevx"):
        raise UnsupportedImageError(ANIMATION_MESSAGE)
    # A truncated tiled file would decode to incorrect pixels without an error.
    if b"meta" not in names or any(box.end > len(data) for box in boxes if box.name in (b"meta", b"mdat")):
        raise UnsupportedImageError(EOF_MESSAGE)
    file = _open_heif(data)
    if not len(file):
        raise UnsupportedImageError("damaged (it contains no image)")
    check_size(*file.size)
    info, meta = file.info, MetaBox(data)
    properties = [(box.name, data[box.body : box.end]) for box in meta.list_properties()]
    # pillow-heif returns only one of nclx and the profile.
    colours = {payload[:4]: payload[4:] for name, payload in properties if name == b"colr"}
    points, matrix = None, None
    if len(colours.get(b"nclx", b"")) >= 6:
        primaries, transfer, matrix = struct.unpack_from(">3H", colours[b"nclx"])
        points = primaries, transfer
    elif nclx := info.get("nclx_profile"):  # From a tile or the bitstream.
        points, matrix = (
            (nclx["color_primaries"], nclx["transfer_characteristics"]),
            nclx["matrix_coefficients"],
        )
    channels = 3 if file.mode.startswith("RGB") else 1
    dropped = _list_auxiliary_data(file, meta) + _list_unknown_boxes(data, boxes) + _list_unknown_items(meta)
    known = _STRUCTURAL_PROPERTIES.union(_COPIED_PROPERTIES)
    dropped += dropped_data.name_unknown("HEIF property", {name for name, _ in properties} - known)
    profile = colours.get(b"prof") or colours.get(b"rICC") or info.get("icc_profile") or b""
    if profile and is_profile_usable(channels, profile):
        space = ColourSpace.from_profile(channels, profile, points)
    else:
        space = ColourSpace.from_code_points(channels, points) if points else ColourSpace(channels)
        dropped += [dropped_data.PROFILE] * bool(profile)
    header = Header(
        identify_format(data),
        depth=info["bit_depth"],
        space=space,
        lossless=matrix == _IDENTITY,
        subsampled=info.get("chroma") == 420,
        heif_properties=_select_copied_properties(dict(properties)),
        declared_size=file.size[::-1],
        exif=(info["exif"] or b"").removeprefix(exif.PREFIX),
        xmp=info.get("xmp", b""),
        motion_clip=b"".join(
            data[box.body : box.end] for box in boxes if box.name == b"mpvd" and box.end <= len(data)
        ),
        dropped=dropped,
    )
    if dropped_data.GAIN_MAP in dropped:
        with suppress(UnsupportedImageError):  # A damaged map is dropped.
            header.gain_map = find_gain_map(data, header, info["aux"])
    if dropped_data.DEPTH_MAP in dropped:
        with suppress(UnsupportedImageError):
            header.depth_items = (
                extract_items(meta, image_ids) if (image_ids := _find_depth_images(meta)) else None
            )
    return header


def _find_depth_images(meta: MetaBox) -> set[int]:
    """Return the item IDs of the primary image's depth maps and mattes."""
    references = meta.iter_references()
    item_ids = {source for kind, source, target in references if (kind, target) == (b"auxl", meta.primary_id)}
    return {
        item_id
        for item_id, properties in meta.read_item_properties(item_ids).items()
        for box, _ in properties
        if box[4:8] == b"auxC"
        and _name_auxiliary(box[12:].split(b"\0")[0].decode("latin-1")) == dropped_data.DEPTH_MAP
    }


def _name_auxiliary(urn: str) -> str:
    if "gainmap" in urn.lower():
        return dropped_data.GAIN_MAP
    is_depth = urn in _DEPTH_URNS or (urn.startswith("urn:com:apple:") and urn.endswith("matte"))
    return dropped_data.DEPTH_MAP if is_depth else dropped_data.EXTRA_IMAGE


def _select_copied_properties(properties: dict[bytes, bytes]) -> dict[bytes, bytes]:
    copied = {name: properties[name] for name in _COPIED_PROPERTIES if name in properties}
    spacing = copied.pop(b"pasp", b"")
    if spacing[:4] != spacing[4:]:
        is_transposed = int.from_bytes(properties.get(b"irot", b"")) % 2  # The decoder applies the rotation.
        copied[b"pasp"] = spacing[4:] + spacing[:4] if is_transposed else spacing
    return copied


def _list_unknown_boxes(data: bytes, boxes: list[Box]) -> list[str]:
    """Name the top-level `boxes` that are not part of the image, and any data that is not a box."""
    dropped = dropped_data.name_trailer(data, min(boxes[-1].end, len(data)))
    unknown: list[bytes] = []
    for box in boxes:
        if box.name in _STRUCTURAL_BOXES:
            continue
        if box.name == b"mpvd":
            dropped.append(dropped_data.MOTION_CLIP)
        elif box.name == b"uuid" and data.startswith(_C2PA_UUID, box.body):
            dropped.append(dropped_data.CREDENTIALS)
        elif box.end > len(data) or not box.name.strip().isalnum():
            return (
                dropped
                + dropped_data.name_unknown("HEIF box", unknown)
                + dropped_data.name_trailer(data, box.start)
            )
        else:
            unknown.append(box.name)
    return dropped + dropped_data.name_unknown("HEIF box", unknown)


def _list_unknown_items(meta: MetaBox) -> list[str]:
    """Name the items that are not the photo, its tiles, its metadata or an image named elsewhere."""
    items, known, described = meta.read_items(), {meta.primary_id}, set()
    for kind, source_id, target_id in meta.iter_references():
        if kind in (b"dimg", b"thmb", b"auxl"):
            known |= {target_id} if kind == b"dimg" else {source_id}
        elif kind == b"cdsc":
            known.add(source_id)
            described |= {source_id} if target_id == meta.primary_id else set()
    exif_count = sum(items[item_id].item_type == b"Exif" for item_id in described & items.keys())
    # `_list_auxiliary_data` accounts for visible images and gain maps.
    accounted = {b"hvc1", b"av01", b"grid"}
    unknown = {
        item.item_type
        for item_id, item in items.items()
        if item_id not in known
        and item.item_type != b"tmap"
        and (item.is_hidden or item.item_type not in accounted)
    }
    dropped = dropped_data.name_unknown("HEIF item", unknown) + [dropped_data.DUPLICATE] * (exif_count > 1)
    return dropped + dropped_data.name_unknown(
        "HEIF box", {box.name for box in meta.children} - _STRUCTURAL_META
    )


def _list_auxiliary_data(file: Any, meta: MetaBox) -> list[str]:
    """Name the auxiliary images and data. An unrelated second image makes the file multi-page."""
    items = meta.read_items()
    dropped = list(map(_name_auxiliary, file.info["aux"]))
    dropped += [dropped_data.DEPTH_MAP] * bool(file.info["depth_images"])
    dropped += [dropped_data.MAKER_DATA] * bool(file.info["metadata"])
    # A `tmap` item joins a photo to its ISO 21496 gain map.
    tone_maps = {item_id for item_id, item in items.items() if item.item_type == b"tmap"}
    has_gain_map = bool(tone_maps)
    dropped += [dropped_data.GAIN_MAP] * has_gain_map
    related = {file.primary_index}
    for group in file.info.get("entity_groups", []):
        if group["type"] in ("ster", "altr"):
            related |= set(group["images"]) - {None}
            dropped += [dropped_data.SECOND_VIEW] * (group["type"] == "ster")
    if len(related) > 1 and not dropped:
        dropped.append(dropped_data.EXTRA_IMAGE)
    # libheif lists a grid's tiles as images unless they are hidden.
    references = meta.iter_references()
    tiles = {target for kind, source, target in references if kind == b"dimg" and source not in tone_maps}
    visible_tile_count = sum(not items[tile].is_hidden for tile in tiles & items.keys() - {meta.primary_id})
    if (image_count := len(file) - visible_tile_count) > len(related) + has_gain_map:
        raise UnsupportedImageError(f"a multi-page file ({image_count} images); save each as its own file")
    return dropped


def load_image(data: bytes, header: Header) -> vips.Image:
    """Decode upright pixels: both decoders apply the container's rotation and mirroring."""
    file = _open_heif(data)
    if header.format == "avif":
        image = vips.load_file("heifload", data, unlimited=True)
        if header.space.channels == 1 and image.bands > 2:
            image = image[0].bandjoin(image[3]) if image.bands == 4 else image[0]
    else:
        try:
            image = vips.from_array(np.atleast_3d(np.asarray(file)))
        except _LIBHEIF_ERRORS as error:
            raise UnsupportedImageError(f"damaged ({vips.summarise_error(error)})") from error
    if file.premultiplied_alpha:
        max_alpha = vips.get_max_value(vips.get_dtype(image))
        image = image.unpremultiply(max_alpha=max_alpha).rint().cast(image.format)
    # 10- and 12-bit samples are left-aligned. Bit replication maps full scale to 65535.
    return (image | (image >> header.depth)).cast("ushort") if header.depth > 8 else image


def write_file(image: vips.Image, header: Header, file: BinaryIO) -> list[str]:
    # One setting covers both colour and alpha, and alpha must not change.
    lossless = image.bands > header.space.channels or header.lossless
    matrix = _IDENTITY if lossless and image.bands > 2 else _BT601
    if clip := header.motion_clip:  # The padding is the header of its box.
        header = replace(
            header, xmp=add_directory(header.xmp, header.format, 0, clip, header.clip_timestamp, 8)
        )
    if header.format == "avif":
        encoded = _encode_avif(image, header, lossless)
    else:
        encoded = _encode_heic(image, header, lossless, matrix)
    encoded = _write_properties(encoded, header, matrix)
    if header.depth_items:
        encoded = insert_items(encoded, header.depth_items)
    file.write(encoded + pack_box(b"mpvd", clip) * bool(clip))
    return [dropped_data.IPTC] if header.photoshop else []


def _write_properties(encoded: bytes, header: Header, matrix: int) -> bytes:
    """Add the copied properties, and nclx, which libvips never writes and libheif omits beside a profile."""
    boxes = [pack_box(name, payload) for name, payload in header.heif_properties.items()]
    if header.space.code_points:
        nclx = struct.pack(">4s3HB", b"nclx", *header.space.code_points, matrix, 0x80)
        for box in MetaBox(encoded).list_properties():
            if box.name == b"colr" and encoded.startswith(b"nclx", box.body):  # Only one is allowed.
                encoded = encoded[: box.body] + nclx + encoded[box.end :]
                break
        else:
            boxes.append(pack_box(b"colr", nclx))
    return MetaBox(encoded).add_properties(boxes) if boxes else encoded


def _encode_heic(image: vips.Image, header: Header, lossless: bool, matrix: int) -> bytes:
    mode = ("L", "LA", "RGB", "RGBA")[image.bands - 1] + (";16" if header.depth > 8 else "")
    space, file = header.space, io.BytesIO()
    embedded = space.outranked_profile if space.implied and space.code_points else space.profile
    primaries, transfer = space.code_points or ((icc.UNSPECIFIED, icc.UNSPECIFIED) if embedded else (1, 13))
    pillow_heif.encode(
        mode,
        (image.width, image.height),
        vips.to_array(image).data.cast("B"),
        file,
        quality=-1 if lossless else HEIC_QUALITY,
        chroma=420 if header.subsampled and not lossless else 444,
        enc_params={"preset": "ultrafast"},
        bit_depth=header.depth,
        tile_size=1024 if image.width * image.height > _MAX_UNTILED_PIXELS else 0,
        color_primaries=primaries,
        transfer_characteristics=transfer,
        matrix_coefficients=matrix,
        full_range_flag=1,
        icc_profile=embedded or None,
        exif=exif.PREFIX + header.exif if header.exif else None,
        xmp=header.xmp or None,
    )
    return file.getvalue()


def _encode_avif(image: vips.Image, header: Header, lossless: bool) -> bytes:
    image = image.copy()
    # libvips would rebuild the EXIF block and corrupt maker notes, so a placeholder reserves the space.
    placeholder = "~" * (len(header.exif) + 16)
    if header.exif:
        value = f"{placeholder} (, ASCII, 1 components, 1 bytes)"
        image.set_type(vips.TEXT, "exif-ifd0-ImageDescription", value)
    if header.xmp:
        image.set_type(vips.BLOB, "xmp-data", header.xmp)
    encoded = image.heifsave_buffer(
        compression="av1",
        Q=AVIF_QUALITY,
        lossless=lossless,
        bitdepth=header.depth,
        effort=0,  # A third of the time of effort=1, at the same fidelity.
        subsample_mode="off",  # Halving the chroma again costs up to 3 dB, and saves 5% of the bytes.
        keep="all" if header.exif else "icc:xmp",
    )
    if header.exif:
        end = encoded.index(placeholder.encode()) + len(placeholder)
        start = encoded.rindex(exif.PREFIX, 0, end) + len(exif.PREFIX)
        encoded = encoded[:start] + header.exif.ljust(end - start, b"\0") + encoded[end:]
    return encoded
