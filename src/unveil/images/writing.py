"""Encoding of new pixels with a photo's header, in the original format or another."""

from dataclasses import replace
from typing import BinaryIO

from unveil.images import containers, dropped_data, vips
from unveil.images.colour_space import ColourSpace
from unveil.images.geometry import to_upright
from unveil.images.header import Header, UnsupportedImageError
from unveil.images.metadata import exif, photoshop, repacking, unveil_namespace, xmp
from unveil.images.metadata.directory import read_clip_timestamp

_DEPTHS = {
    "jpeg": [8],
    "webp": [8],
    "png": [8, 16],
    "tiff": [8, 16, 32],
    "jxl": [8, 10, 12, 16, 32],
    "avif": [8, 10, 12],
    "heic": [8, 10, 12],
    "dng": [16],
}
_HDR_FORMATS = ("heic", "avif", "png", "jxl")
_MAX_SIDE = {"jpeg": 65500, "webp": 16383, "avif": 16384}
_MAX_EXIF_BYTES = {"jpeg": 65527, "avif": 65000}  # One segment; the most that libvips can reserve.


def write_image(
    image: vips.Image, source: Header, file: BinaryIO, format: str, strip: bool = False
) -> list[str]:
    """Encode `image`, described by `source`, into a read-write `file`. Return the dropped data names.

    `strip` omits all metadata except the colour space and `source.provenance`.
    Raises `UnsupportedImageError` if encoding fails.
    """
    if max(image.width, image.height) > _MAX_SIDE.get(format, 1 << 30):
        limit = f"{format.upper()} holds at most {_MAX_SIDE[format]} pixels per side"
        raise UnsupportedImageError(f"{limit}, got {image.width}×{image.height}; use PNG or TIFF")
    if format == "dng" and source.format != "dng":
        raise UnsupportedImageError("only a camera RAW photo can be saved as DNG; use TIFF")
    header = replace(source, format=format, dropped=list(source.dropped))
    converted = format != source.format
    kept = _select_attachments(header, converted, strip)
    _update_metadata(header, converted, strip)
    if converted:
        header.dropped += _list_unconvertible_data(header, strip)
        header.colour_chunks = b""
        header.lossless = source.lossless and format not in ("avif", "heic")
    # Many viewers ignore the orientation tag in formats other than JPEG, and HEIC and AVIF do not use it.
    if format != "dng" and (converted or strip or format in ("avif", "heic", "jxl")):
        image = _apply_orientation(image, header)
    if header.provenance:
        header.xmp, dropped = unveil_namespace.write_properties(header.xmp, header.provenance)
        header.dropped += dropped
    if converted or (strip and (source.orientation > 1 or source.space.implied)):
        header.original_bytes = b""
    if converted and source.format == "dng" and source.space.is_managed:
        image = source.space.convert_to_srgb(image, 16 if 16 in _DEPTHS[format] else 8)
        header.space, header.depth = ColourSpace(), 16 if image.format == "ushort" else 8
    image = _convert_floats(image, header)
    image = _convert_colour(_convert_extra_bands(image, header), header, converted)
    image = _convert_depth(_convert_alpha(image, header), header)
    # Embed an implied profile only if the output lacks the colour tags that it was derived from.
    has_tags = header.colour_chunks or (format == "jpeg" and not converted and not strip)
    space = ColourSpace(header.space.channels) if header.space.implied and has_tags else header.space
    if space.implied and space.code_points and format in ("heic", "avif"):
        space = ColourSpace(space.channels)
    if header.space.outranked_profile:
        space = ColourSpace(space.channels, header.space.outranked_profile)
    xres, yres = (dots / 25.4 for dots in header.dots_per_inch)
    image = space.tag_image(image).copy(xres=xres, yres=yres)
    try:
        dropped = containers.get_format_module(format).write_file(image, header, file)
    except (vips.Error, RuntimeError, ValueError) as error:
        raise UnsupportedImageError(f"cannot encode as {format} ({vips.summarise_error(error)})") from error
    return [name for name in dict.fromkeys(header.dropped + dropped) if name not in kept]


def keeps_motion_clip(source: Header, format: str, strip: bool) -> bool:
    """A clip has its own location and time, so `strip` drops it."""
    return bool(source.motion_clip) and format in ("jpeg", "heic", "avif") and not strip


def _select_attachments(header: Header, converted: bool, strip: bool) -> list[str]:
    """Remove the gain map, depth maps and clip that cannot be written. Return the names of the others."""
    if header.format != "jpeg" or not header.gain_map or header.gain_map.corrected is None:
        header.gain_map = None
    if header.format != "jpeg" or strip:
        header.depth_images = ()
    if converted or strip:
        header.depth_items = None
    if not keeps_motion_clip(header, header.format, strip):
        header.motion_clip = b""
    header.clip_timestamp = read_clip_timestamp(header.xmp)
    attachments = {
        dropped_data.GAIN_MAP: header.gain_map,
        dropped_data.DEPTH_MAP: header.depth_images or header.depth_items,
        dropped_data.SHADING_MAP: header.writes_mosaic,
        dropped_data.MOTION_CLIP: header.motion_clip,
    }
    return [name for name, attachment in attachments.items() if attachment]


def _update_metadata(header: Header, converted: bool, strip: bool) -> None:
    header.xmp, dropped = xmp.refresh_packet(header.xmp, header.xmp_extension)
    header.dropped += dropped
    if strip:
        header.exif, header.xmp, header.photoshop, header.native = b"", b"", b"", []
        return
    header.exif = exif.remove_previews(header.exif)
    if len(header.exif) > (limit := _MAX_EXIF_BYTES.get(header.format, 1 << 32)):
        header.exif, dropped = repacking.shrink_block(header.exif, limit)
        header.dropped += dropped
    header.dropped += [dropped_data.DUPLICATE] * photoshop.has_only_copy(
        header.photoshop, header.exif, header.xmp
    )
    header.photoshop = photoshop.remove_previews(header.photoshop)
    if converted:
        header.dropped += [data_name for data_name, _ in header.native if data_name]
        header.native = []


def _list_unconvertible_data(header: Header, strip: bool) -> list[str]:
    """Name the source's colour chunks, item properties and resolution that `header.format` lacks."""
    dropped = [dropped_data.HDR_METADATA] * any(name in header.colour_chunks for name in (b"mDCV", b"cLLI"))
    if header.format not in ("heic", "avif"):
        names = header.heif_properties.keys()
        dropped += [
            dropped_data.ASPECT_RATIO if name == b"pasp" else dropped_data.HDR_METADATA for name in names
        ]
    has_resolution = any(round(dots) != 72 for dots in header.dots_per_inch)
    if header.format in ("webp", "heic", "avif", "jxl") and has_resolution and not strip:
        dropped += [dropped_data.RESOLUTION] * (not exif.has_resolution(header.exif))
    return dropped


def _apply_orientation(image: vips.Image, header: Header) -> vips.Image:
    if header.orientation > 1:
        image = image.copy()
        image.set_type(vips.INTEGER, "orientation", header.orientation)
        image = image.autorot()
    if header.gain_map and header.gain_map.corrected is not None:
        upright = to_upright(header.gain_map.corrected, header.orientation)
        header.gain_map = replace(header.gain_map, corrected=upright)
    if header.orientation > 4:
        header.dots_per_inch = header.dots_per_inch[::-1]
    header.exif = exif.reset_orientation(header.exif, image.width, image.height)
    header.xmp = xmp.reset_orientation(header.xmp)
    return image


def _convert_floats(image: vips.Image, header: Header) -> vips.Image:
    """Quantise floats unless the output holds them. Below 16 bits, linear light would band, so use sRGB."""
    max_depth, space = _DEPTHS[header.format][-1], header.space
    if header.depth == max_depth == 32:
        return image
    image = vips.quantize_floats(image)
    if header.depth == 32 and max_depth < 16 and space.is_managed and not space.is_hdr:
        header.space, colour = ColourSpace(), space.convert_to_srgb(image, 16)
        return colour.bandjoin(image[space.channels :]) if image.bands > space.channels else colour
    return image


def _convert_extra_bands(image: vips.Image, header: Header) -> vips.Image:
    """Remove the bands that are neither colour nor the file's alpha, unless the output is a TIFF."""
    if header.format == "tiff":
        return image
    has_alpha = not header.tiff_extra_samples or header.alpha_index is not None
    band_count = header.space.channels + has_alpha
    if image.bands <= band_count:
        return image
    header.dropped.append(dropped_data.EXTRA_CHANNELS)
    return image[:band_count]


def _convert_colour(image: vips.Image, header: Header, converted: bool) -> vips.Image:
    """Convert to sRGB only if the output format cannot represent the photo's colour space."""
    space, format = header.space, header.format
    if space.channels == 4 and format not in ("jpeg", "tiff"):
        header.dropped.append(dropped_data.INKS)
    elif space.is_hdr and (converted or not space.outranked_profile) and format not in _HDR_FORMATS:
        header.dropped.append(dropped_data.HDR)
    elif space.channels != 1 or format not in ("webp", "avif"):
        return image
    elif space.profile and not space.implied:
        header.dropped.append(dropped_data.GREY_PROFILE)
    if space.is_managed:
        colour = space.convert_to_srgb(image, 16 if image.format == "ushort" else 8)
    else:
        colour = image[0].bandjoin([image[0], image[0]])
    header.space = ColourSpace()
    return colour.bandjoin(image[space.channels :]) if image.bands > space.channels else colour


def _convert_alpha(image: vips.Image, header: Header) -> vips.Image:
    channels = header.space.channels
    if image.bands == channels or header.format != "jpeg":
        return image
    max_value = vips.get_max_value(vips.get_dtype(image))
    if image[channels].min() == max_value:
        return image[:channels]
    header.dropped.append(dropped_data.TRANSPARENCY)
    matte = 0 if channels == 4 else max_value
    return ((image[:channels] - matte) * (image[channels] / max_value) + (matte + 0.5)).cast(image.format)


def _convert_depth(image: vips.Image, header: Header) -> vips.Image:
    depths = _DEPTHS[header.format]
    depth = next((depth for depth in depths if depth >= header.depth), depths[-1])
    if depth < header.depth:
        header.dropped.append(dropped_data.BIT_DEPTH)
    header.depth = depth
    if image.format == "uchar" or depth >= 16:
        return image
    levels = (image * ((2**depth - 1) / 65535) + 0.5).cast("uchar" if depth == 8 else "ushort")
    # The 10- and 12-bit encoders discard the low bits.
    return levels if depth == 8 else (levels << (16 - depth)).cast("ushort")
