"""The choice and configuration of the video encoder."""

import os
import struct
from dataclasses import dataclass

import av

from unveil.reflection.video.reading import VideoReader

os.environ.setdefault("SVT_LOG", "1")  # Otherwise SVT-AV1 prints its configuration to standard error.


@dataclass(frozen=True)
class Encoder:
    label: str
    name: str
    muxers: tuple[str, ...]
    options: dict[str, str]


# By FFmpeg's codec name, in order of preference. The rate factors are near visually lossless.
# x264's default lookahead of 40 frames would need more memory than the network.
ENCODERS = {
    "h264": Encoder(
        "H.264",
        "libx264",
        ("mp4", "mov", "matroska"),
        {"crf": "18", "preset": "medium", "rc-lookahead": "20"},
    ),
    "hevc": Encoder("HEVC", "libx265", ("mp4", "mov", "matroska"), {"crf": "20", "preset": "fast"}),
    "vp9": Encoder(
        "VP9",
        "libvpx-vp9",
        ("mp4", "matroska", "webm"),
        {"crf": "22", "b": "0", "cpu-used": "4", "row-mt": "1"},
    ),
    "av1": Encoder("AV1", "libsvtav1", ("mp4", "matroska", "webm"), {"crf": "22", "preset": "9"}),
}


def select_encoder(reader: VideoReader, muxer: str) -> Encoder | None:
    """Return the encoder of the source's codec or, if it cannot write these frames, the nearest that can."""
    frame, codec = reader.first_frame, reader.stream.cctx.codec.canonical_name
    is_aligned = frame.format.chroma_width(frame.width) * 2 == frame.width and frame.height % 2 == 0
    is_aligned |= "444" in frame.format.name
    for name in dict.fromkeys([codec, *(["av1"] if codec == "vp9" else []), *ENCODERS]):
        encoder = ENCODERS.get(name)
        if encoder and muxer in encoder.muxers and (is_aligned or name in ("vp9", "av1")):
            formats = {format.name for format in av.Codec(encoder.name, "w").video_formats or ()}
            if get_pixel_format(frame) in formats:
                return encoder
    return None


def get_pixel_format(frame: av.VideoFrame) -> str:
    """Return the frame's format without the legacy full-range marker, which `color_range` supersedes."""
    return frame.format.name.replace("yuvj", "yuv")


def add_video_stream(
    container: av.container.OutputContainer, reader: VideoReader, encoder: Encoder
) -> av.VideoStream:
    """Add a stream with the size, time base, colour tags and display matrix of the source."""
    frame, source = reader.first_frame, reader.stream
    stream = container.add_stream(encoder.name, reader.frame_rate, _build_options(frame, encoder))
    assert isinstance(stream, av.VideoStream)
    context = stream.cctx
    context.width, context.height, context.pix_fmt = frame.width, frame.height, get_pixel_format(frame)
    context.time_base = stream.time_base = source.time_base
    context.thread_type = "AUTO"
    for name in ("color_range", "color_primaries", "color_trc", "colorspace"):
        setattr(context, name, getattr(frame, name))
    context.chroma_sample_location = frame.chroma_location
    if source.sample_aspect_ratio:
        context.sample_aspect_ratio = source.sample_aspect_ratio
    if encoder.name == "libx264" and frame.interlaced_frame:
        context.flags |= av.codec.context.Flags.interlaced_dct | av.codec.context.Flags.interlaced_me
        context.field_order = source.cctx.field_order
    if encoder.name == "libx265" and container.format.name != "matroska":
        context.codec_tag = "hvc1"  # Apple's players refuse FFmpeg's default, hev1.
    stream.set_display_matrix(reader.display_matrix)
    return stream


def _build_options(frame: av.VideoFrame, encoder: Encoder) -> dict[str, str]:
    """Return the encoder's options, with the HDR10 mastering display and light levels of `frame`."""
    is_av1 = encoder.name == "libsvtav1"
    parameters = {"log-level": "none"} if encoder.name == "libx265" else {}
    if (side_data := frame.side_data.get("MASTERING_DISPLAY_METADATA")) is not None:
        *terms, has_primaries, has_luminance = struct.unpack_from("22i", bytes(side_data))
        if has_primaries and has_luminance:
            values = [terms[index] / terms[index + 1] for index in range(0, 20, 2)]
            units = [50000] * 8 + [10000] * 2
            numbers = [f"{v:.5f}" if is_av1 else round(v * u) for v, u in zip(values, units, strict=True)]
            name = "master-display" if encoder.name == "libx265" else "mastering-display"
            parameters[name] = "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*numbers)
    if (side_data := frame.side_data.get("CONTENT_LIGHT_LEVEL")) is not None:
        name = {"libx264": "cll", "libx265": "max-cll"}.get(encoder.name, "content-light")
        parameters[name] = "{},{}".format(*struct.unpack_from("2I", bytes(side_data)))
    if encoder.name == "libvpx-vp9" or not parameters:
        return encoder.options
    text = ":".join(f"{name}={value}" for name, value in parameters.items())
    return encoder.options | {f"{encoder.name.removeprefix('lib')}-params": text}
