"""Measure camera RAW and HDR gain maps: speed, or quality on real pairs.

    python benchmarks/camera.py [--camera-files DIRECTORY] [--model FILE] [--repeats N]
    python benchmarks/camera.py [--pairs DIRECTORY] [--files PATH...] [--model FILE]

DIRECTORY holds blended/ and transmission/. The RAW and HDR files are simulated from its sRGB photos.
--files cleans real camera files, or directories of them, and compares each DNG's rendering with its
original's, in LibRaw and in darktable-cli.
Without either option, it times generated files, and real ones from --camera-files. Needs the dev extra.
"""

import io
import statistics
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import rawpy
import tifffile
from timing.baselines import develop_raw, reencode_images
from timing.cases import Cases, SkippedCase, build_removal_cases
from timing.inputs import PHOTO_DIMENSIONS, Input, Size, define_input, format_megapixels, render_scene
from timing.runner import create_parser, run_benchmark
from timing.workspace import Workspace

from unveil import ImageError, Remover
from unveil.images.colour import to_linear, to_srgb
from unveil.images.discovery import find_images, pair_directories
from unveil.images.formats import RAW_SUFFIXES
from unveil.images.photo import Photo
from unveil.images.raw.camera_space import SRGB_TO_XYZ
from unveil.images.srgb_io import encode_srgb, read_srgb

XYZ_TO_CAMERA = np.array([[7034, -804, -1014], [-4420, 12564, 2058], [-851, 1994, 5758]])  # In 1/10,000.
RAW_EXPOSURE = 0.5  # sRGB white is one stop below saturation.
BLACK_LEVEL, WHITE_LEVEL = 512, 16383
HDR_PEAK = 4.0  # In units of SDR white.


def encode_bayer_dng(srgb: np.ndarray) -> bytes:
    """Simulate a 14-bit RGGB sensor without noise."""
    matrix = XYZ_TO_CAMERA @ SRGB_TO_XYZ
    matrix = (matrix / matrix.sum(axis=1).max()).astype(np.float32)
    mosaic = np.empty(srgb.shape[:2], np.float32)
    for row, column in np.ndindex(2, 2):
        mosaic[row::2, column::2] = to_linear(srgb[row::2, column::2]) @ matrix[row + column]
    samples = np.rint(BLACK_LEVEL + RAW_EXPOSURE * (WHITE_LEVEL - BLACK_LEVEL) * mosaic).astype(np.uint16)
    tags = [
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50708, "s", 0, "Simulated"),
        (50714, "H", 1, BLACK_LEVEL),
        (50717, "H", 1, WHITE_LEVEL),
        (50721, "2i", 9, [part for value in XYZ_TO_CAMERA.flat for part in (value, 10000)]),
        (50728, "2I", 3, [part for value in matrix.sum(axis=1) for part in (round(value * 10000), 10000)]),
        (50778, "H", 1, 21),
    ]
    file = io.BytesIO()
    tifffile.imwrite(file, samples, photometric="cfa", extratags=tags, metadata=None)
    return file.getvalue()


def render_raw(data: bytes, exposure: float = RAW_EXPOSURE) -> np.ndarray:
    options = {"gamma": (1, 1), "no_auto_bright": True, "adjust_maximum_thr": 0, "output_bps": 16}
    with rawpy.imread(io.BytesIO(data)) as raw:
        return to_srgb((raw.postprocess(use_camera_wb=True, **options) / 65535 / exposure).clip(0, 1))


def expand_highlights(sdr: np.ndarray) -> np.ndarray:
    """Invert a Reinhard tone curve on the luminance of linear `sdr`."""
    return sdr / (1 - (1 - 1 / HDR_PEAK) * (sdr @ SRGB_TO_XYZ[1].astype(np.float32)))[..., None]


def encode_ultra_hdr(srgb: np.ndarray, hdr: np.ndarray) -> bytes:
    """Let libultrahdr derive a quarter-size gain map from the two renditions."""
    alpha = np.ones_like(hdr[..., :1])
    sdr = np.rint(np.dstack([srgb, alpha]) * 255).astype(np.uint8)
    options = {"scale": 4, "multichannel": False, "gamut": imagecodecs.ULTRAHDR.CG.BT_709}
    return imagecodecs.ultrahdr_encode(np.dstack([hdr, alpha]).astype(np.float16), 95, sdr=sdr, **options)


def compute_gain(before: np.ndarray, after: np.ndarray, truth: np.ndarray) -> float:
    """Return the rise in PSNR, in dB."""
    return float(10 * np.log10(np.mean((before - truth) ** 2) / np.mean((after - truth) ** 2)))


def score_ultra_hdr(
    remover: Remover, blended: np.ndarray, truth: np.ndarray, blended_hdr: np.ndarray
) -> dict[str, float]:
    """HDR is scored after libultrahdr decodes it, on the sRGB curve continued above white."""
    source = encode_ultra_hdr(blended, blended_hdr)
    cleaned = remover.remove(source).encode().data
    base, _, metadata = imagecodecs.ultrahdr_decode_jpeg(cleaned)
    old_map = imagecodecs.ultrahdr_encode_jpeg(base, imagecodecs.ultrahdr_decode_jpeg(source)[1], **metadata)
    before, after, after_old_map = (
        to_srgb(imagecodecs.ultrahdr_decode(data)[..., :3].astype(np.float32))
        for data in (source, cleaned, old_map)
    )
    truth_hdr = to_srgb(expand_highlights(to_linear(truth)))
    return {
        "SDR": compute_gain(read_srgb(source), read_srgb(cleaned), truth),
        "HDR": compute_gain(before, after, truth_hdr),
        "HDR with the old map": compute_gain(before, after_old_map, truth_hdr),
    }


def measure_quality(directory: Path, remover: Remover) -> None:
    gains: dict[str, list[float]] = {}
    for pair in pair_directories(directory / "blended", directory / "transmission").pairs:
        blended, truth = read_srgb(pair.first), read_srgb(pair.second)
        crop = np.s_[: blended.shape[0] // 8 * 8, : blended.shape[1] // 8 * 8]
        blended, truth = blended[crop], truth[crop]
        jpeg, raw = encode_srgb(blended, ".jpg"), encode_bayer_dng(blended)
        cleaned_jpeg, cleaned_raw = (remover.remove(data).encode().data for data in (jpeg, raw))
        scores = {
            "JPEG": compute_gain(read_srgb(jpeg), read_srgb(cleaned_jpeg), truth),
            "Bayer DNG": compute_gain(*map(render_raw, (raw, cleaned_raw, encode_bayer_dng(truth)))),
        }
        light, scene = to_linear(blended), to_linear(truth)
        renditions = {
            "tone-mapped sum": expand_highlights(light),
            "equal added light": np.maximum(expand_highlights(scene) + light - scene, 0),
        }
        for name, hdr in renditions.items():
            hdr_scores = score_ultra_hdr(remover, blended, truth, hdr)
            scores |= {f"Ultra HDR, {name}: {key}": value for key, value in hdr_scores.items()}
        for name, value in scores.items():
            gains.setdefault(name, []).append(value)
    print("| File | Pairs | Mean gain in dB |\n|---|---|---|")
    for name, values in gains.items():
        print(f"| {name} | {len(values)} | {statistics.mean(values):.2f} |")


def render_in_darktable(data: bytes, suffix: str) -> np.ndarray:
    """Render without the default workflow's tone mapping, which darktable skips for a linear DNG."""
    with tempfile.TemporaryDirectory() as directory:
        source, output = Path(directory, f"source{suffix}"), Path(directory, "output.tif")
        source.write_bytes(data)
        settings = ("darkroom/workflow=none", "imageio/format/tiff/bpp=16", "imageio/format/tiff/compress=0")
        command = [
            "darktable-cli",
            source,
            output,
            "--core",
            "--configdir",
            directory,
            "--cachedir",
            directory,
        ]
        subprocess.run(
            [*command, *(x for s in settings for x in ("--conf", f"plugins/{s}"))], capture_output=True
        )
        return tifffile.imread(output) / 65535 if output.exists() else np.empty(0)


def format_aligned_psnr(first: np.ndarray, second: np.ndarray) -> str:
    """Compare the area that both renderings show. darktable has its own crop for each camera."""
    if not first.size or not second.size:
        return "cannot open"
    if first.shape != second.shape:
        smaller, larger = sorted((first, second), key=np.size)
        planes = (image[..., 1].astype(np.float32) for image in (larger, smaller))
        left, top = cv2.minMaxLoc(cv2.matchTemplate(*planes, cv2.TM_SQDIFF))[2]
        first, second = smaller, larger[top : top + smaller.shape[0], left : left + smaller.shape[1]]
    return f"{-10 * np.log10(max(np.mean((first - second) ** 2), 1e-10)):.1f}"


def measure_files(paths: list[Path], remover: Remover) -> None:
    print("\n| File | Strength | Dropped | LibRaw, dB | darktable, dB |\n|---|---|---|---|---|")
    scans = (find_images(path, tuple(RAW_SUFFIXES)).images if path.is_dir() else [path] for path in paths)
    for path in (path for scan in scans for path in scan):
        try:
            result = remover.remove(path)
        except ImageError as error:
            print(f"| {path.name} | | Refused: {str(error).removeprefix(f'{path}: ')} | | |")
            continue
        if result.format != "dng":
            print(f"| {path.name} | 1 | {', '.join(result.encode().dropped)} | | |")
            continue
        source = path.read_bytes()
        references = render_raw(source, 1), render_in_darktable(source, path.suffix)
        for strength in (0, 1):
            encoded = result.adjusted(strength).encode()
            renderings = render_raw(encoded.data, 1), render_in_darktable(encoded.data, ".dng")
            scores = " | ".join(map(format_aligned_psnr, references, renderings, strict=True))
            print(f"| {path.name} | {strength} | {', '.join(encoded.dropped)} | {scores} |")


def encode_tone_mapped_ultra_hdr(srgb: np.ndarray) -> bytes:
    return encode_ultra_hdr(srgb, expand_highlights(to_linear(srgb)))


def define_camera_file(workspace: Workspace, feature: str, size: Size) -> Input:
    is_raw = feature == "raw"
    width, height = (6000, 4000) if is_raw and size == "large" else PHOTO_DIMENSIONS[size]
    format_label, suffix, encode = (
        ("Bayer DNG", ".dng", encode_bayer_dng)
        if is_raw
        else ("Ultra HDR JPEG", ".jpg", encode_tone_mapped_ultra_hdr)
    )

    def write_file(path: Path) -> None:
        path.write_bytes(encode(render_scene(workspace.photo, width, height).numpy()))

    label = f"{format_megapixels(width, height)} {format_label}"
    return define_input(workspace, label, size, f"{feature}-{size}{suffix}", write_file)


def find_camera_files(directory: Path, feature: str) -> list[Input]:
    """Return the readable RAW or gain-map files. All but the smallest and the largest have the extra size."""
    paths = []
    for path in find_images(directory, tuple(RAW_SUFFIXES)).images:
        with suppress(ImageError):
            header = Photo.open(path, accept_linear=True).header
            if header.format == "dng" if feature == "raw" else header.gain_map:
                paths.append(path)
    paths.sort(key=lambda path: path.stat().st_size)
    sizes: dict[int, Size] = {len(paths) - 1: "large", 0: "small"}
    return [Input(path.name, sizes.get(index, "extra"), path.absolute) for index, path in enumerate(paths)]


def list_cases(workspace: Workspace) -> Cases:
    for feature, baseline in (("raw", develop_raw), ("gain-map", reencode_images)):
        generated = [define_camera_file(workspace, feature, size) for size in ("small", "large")]
        yield from build_removal_cases(workspace, feature, generated, baseline)
        if not (directory := workspace.camera_directory):
            yield SkippedCase(feature, "real files", "needs --camera-files")
        elif real := find_camera_files(directory, feature):
            yield from build_removal_cases(workspace, feature, real, baseline, warm_up_input=generated[0])
        else:
            yield SkippedCase(feature, "real files", "none in --camera-files")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--pairs", type=Path)
    parser.add_argument("--files", type=Path, nargs="+")
    arguments = parser.parse_args()
    if arguments.pairs:
        measure_quality(arguments.pairs, Remover(arguments.model))
    if arguments.files:
        measure_files(arguments.files, Remover(arguments.model))
    if not (arguments.pairs or arguments.files):
        run_benchmark(arguments, list_cases)


if __name__ == "__main__":
    main()
