"""Baselines: decode `source` and encode it into `output_directory`, with Unveil's codecs and settings.

Each function imports only its own codec and nothing of Unveil, because start-up time is measured.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyvips

_JPEG_OPTIONS = {"Q": 95, "subsample_mode": "on"}
_VIPS_OPTIONS = {
    ".jpg": _JPEG_OPTIONS,
    ".jpeg": _JPEG_OPTIONS,
    ".png": {"compression": 3, "filter": "up"},
    ".webp": {"Q": 95, "effort": 2, "smart_subsample": True},
    ".avif": {"Q": 90, "effort": 0, "subsample_mode": "off"},
}
_HEIC_SUFFIXES = (".heic", ".heif", ".hif")


def list_files(source: Path) -> list[Path]:
    """Return the files under the directory `source`, or else `source` itself."""
    return sorted(path for path in source.rglob("*") if path.is_file()) if source.is_dir() else [source]


def load_image(path: Path) -> pyvips.Image:
    """The libvips wheel has no HEVC or JPEG XL codec. A gain map is ignored."""
    import pyvips

    pyvips.cache_set_max(0)
    suffix = path.suffix.lower()
    if suffix in _HEIC_SUFFIXES:
        import pillow_heif

        return pyvips.Image.new_from_array(pillow_heif.open_heif(path), interpretation="srgb")
    if suffix == ".jxl":
        import imagecodecs

        samples = imagecodecs.jpegxl_decode(path.read_bytes(), numthreads=os.process_cpu_count())
        return pyvips.Image.new_from_array(samples, interpretation="srgb")
    load = pyvips.Image.jpegload if suffix in (".jpg", ".jpeg") else pyvips.Image.new_from_file
    return load(str(path), access="sequential")


def save_image(image: pyvips.Image, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix in _HEIC_SUFFIXES:
        import pillow_heif

        size, pixels = (image.width, image.height), bytes(image.write_to_memory())
        pillow_heif.encode("RGB", size, pixels, path, quality=70, enc_params={"preset": "ultrafast"})
    elif suffix == ".jxl":
        import imagecodecs

        options = {"distance": 0.5, "effort": 3, "numthreads": os.process_cpu_count()}
        path.write_bytes(imagecodecs.jpegxl_encode(image.numpy(), **options))
    else:
        image.write_to_file(path, **_VIPS_OPTIONS.get(suffix, {}))


def reencode_images(source: Path, output_directory: Path) -> None:
    for path in list_files(source):
        save_image(load_image(path), output_directory / path.name)


def decode_images(source: Path, output_directory: Path) -> None:
    for path in list_files(source):
        load_image(path).write_to_memory()


def reencode_burst(source: Path, output_directory: Path) -> None:
    """Decode every shot, and encode the first."""
    reference, *others = list_files(source)
    reencode_images(reference, output_directory)
    for path in others:
        decode_images(path, output_directory)


def develop_raw(source: Path, output_directory: Path) -> None:
    """Demosaic with LibRaw, and write the 16-bit samples uncompressed."""
    import rawpy

    with source.open("rb") as file, rawpy.imread(file) as raw:
        raw.postprocess(use_camera_wb=True, output_bps=16).tofile(output_directory / "samples")


def reencode_video(source: Path, output_directory: Path, encoder_options: dict[str, str]) -> None:
    import av

    with av.open(source) as clip, av.open(output_directory / source.name, "w") as output:
        video = clip.streams.video[0]
        stream = output.add_stream("libx264", video.average_rate, encoder_options)
        stream.cctx.width, stream.cctx.height = video.cctx.width, video.cctx.height
        video.cctx.thread_type = stream.cctx.thread_type = "AUTO"
        for frame in clip.decode(video):
            frame.pict_type = 0
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
