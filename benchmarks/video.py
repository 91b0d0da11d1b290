"""Score and time `unveil remove` on videos.

    python benchmarks/video.py accuracy PHOTOS [--count N] [--frames N] [--seed N] [--model FILE]
    python benchmarks/video.py no-glass PHOTOS [--count N] [--frames N] [--seed N] [--model FILE]
    python benchmarks/video.py [speed] [--full] [--model FILE]

`accuracy` compares with running the network on every frame, on seeded sequences that are rendered from a
directory of clean photos. `no-glass` uses the same scenes without a reflection. Both need PyTorch.
`speed` generates H.264 clips, and compares with a process that only decodes and encodes them.
"""

import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import av
import cv2
import numpy as np
from _sequences import FRAME_RATE, Sequence, quantize_image, sample_trajectory, simulate_sequence
from timing import operations
from timing.baselines import reencode_video
from timing.cases import Cases, build_cases
from timing.inputs import Input, Size, define_input, render_scene
from timing.runner import create_parser, run_benchmark
from timing.workspace import Workspace

import unveil
from unveil.reflection.video.encoders import ENCODERS
from unveil.reflection.video.planes import PlaneFormat, get_planes

LOSSLESS_OPTIONS = {"qp": "0", "preset": "ultrafast"}
CAMERA_OPTIONS = {"crf": "18", "preset": "veryfast"}
BORDER = 12  # Pixels that the flicker excludes, because they may enter the view between frames.
SAMPLE_RATE = 48000
reencode_clip = partial(reencode_video, encoder_options=ENCODERS["h264"].options)


def write_clip(path: Path, images: Iterable[np.ndarray], pixel_format: str, options: dict[str, str]) -> None:
    """Encode RGB `images` as H.264, with a tone as AAC audio."""
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", FRAME_RATE, options)
        audio = container.add_stream("aac", SAMPLE_RATE, layout="mono")
        tone = np.sin(np.arange(SAMPLE_RATE // FRAME_RATE, dtype=np.float32) * np.pi / 50)[None] / 4
        for index, image in enumerate(images):
            frame = av.VideoFrame(image.shape[1], image.shape[0], pixel_format)
            format = PlaneFormat.from_frame(frame)
            codes = cv2.transform(
                image / np.float32(255), format.max_code * np.c_[format.from_rgb, format.black]
            )
            for plane, channel in zip(get_planes(frame), cv2.split(codes), strict=True):
                plane[:] = np.rint(cv2.resize(channel, plane.shape[::-1], interpolation=cv2.INTER_AREA))
            if index == 0:
                video.cctx.width, video.cctx.height, video.cctx.pix_fmt = (
                    frame.width,
                    frame.height,
                    pixel_format,
                )
            samples = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
            samples.sample_rate, samples.pts, frame.pts = SAMPLE_RATE, index * tone.size, index
            container.mux(video.encode(frame) + audio.encode(samples))
        container.mux(video.encode() + audio.encode())


def read_clip(path: Path) -> np.ndarray:
    """Return N×H×W×3 RGB in 0–1."""
    with av.open(path) as container:
        frames = list(container.decode(video=0))
    format = PlaneFormat.from_frame(frames[0])
    return np.stack([format.convert_to_rgb(format.read_values(f, f.height, f.width)) for f in frames])


def read_timeline(path: Path) -> tuple[list, list]:
    """Return the time of each video frame, and the time and bytes of each audio packet."""
    with av.open(path) as container:
        packets = [(p.stream.type, p.pts * p.time_base, bytes(p)) for p in container.demux() if p.size]
    return sorted(p[1] for p in packets if p[0] == "video"), [p for p in packets if p[0] == "audio"]


def score_frames(frames: np.ndarray, sequence: Sequence) -> tuple[float, float]:
    """Return the mean PSNR, and the flicker: the mean absolute change of the error along the true motion."""
    errors = (frames - sequence.truths / np.float32(255)).astype(np.float32)
    differences = [
        np.abs(error - cv2.remap(previous, positions, None, cv2.INTER_CUBIC))[
            BORDER:-BORDER, BORDER:-BORDER
        ].mean()
        for previous, error, positions in zip(
            errors[:-1], errors[1:], sequence.previous_positions, strict=True
        )
    ]
    return -10 * np.log10(np.square(errors).mean(axis=(1, 2, 3))).mean(), 255 * np.mean(differences)


def clean_losslessly(sequence: Sequence, remover: unveil.Remover, directory: Path) -> np.ndarray:
    """Clean through files without compression loss, which the per-frame result would not have either."""
    write_clip(directory / "input.mp4", sequence.frames, "yuv444p10le", LOSSLESS_OPTIONS)
    with patch.dict(ENCODERS["h264"].options, LOSSLESS_OPTIONS, clear=True):
        result = unveil.remove_video_reflection(directory / "input.mp4", remover=remover, overwrite=True)
    return read_clip(result.output)


def print_accuracy(sequences: Iterable[Sequence], remover: unveil.Remover, directory: Path) -> None:
    print(f"{'':14}{'PSNR, dB':>30}{'flicker, 8-bit levels':>30}")
    print(f"{'':14}" + f"{'input':>10}{'per frame':>10}{'video':>10}" * 2)
    rows = []
    for sequence in sequences:
        frames = sequence.frames / np.float32(255)
        outputs = (
            frames,
            np.stack(list(map(remover.remove, frames))),
            clean_losslessly(sequence, remover, directory),
        )
        rows.append(np.transpose([score_frames(output, sequence) for output in outputs]).ravel())
        print(f"{sequence.name:14}" + "".join(f"{value:10.2f}" for value in rows[-1]), flush=True)
    means = np.mean(rows, axis=0)
    print(f"{'mean':14}" + "".join(f"{value:10.2f}" for value in means))
    print(f"PSNR relative to per frame: {means[2] - means[1]:+.2f} dB (target: at least -0.5)")
    print(f"Flicker relative to per frame: {means[5] / means[4]:.2f} (target: at most 0.5)")


def print_no_glass(sequences: Iterable[Sequence], remover: unveil.Remover, directory: Path) -> None:
    source, reencoded = directory / "input.mp4", directory / "plain" / "input.mp4"
    reencoded.parent.mkdir()
    print("PSNR against the plain re-encode (target: at least 40 dB)")
    for sequence in sequences:
        write_clip(source, sequence.truths, "yuv420p", CAMERA_OPTIONS)
        reencode_clip(source, reencoded.parent)
        output = unveil.remove_video_reflection(source, remover=remover, overwrite=True).output
        psnr = -10 * np.log10(np.square(read_clip(output) - read_clip(reencoded)).mean() + 1e-10)
        status = "copied" if output.read_bytes() == source.read_bytes() else "changed"
        timeline = "identical" if read_timeline(output) == read_timeline(source) else "DIFFERENT"
        print(f"{sequence.name:14}{psnr:6.1f} dB, {status}; audio and timestamps {timeline}", flush=True)


def render_pan(photo: Path, frame_count: int, width: int, height: int) -> Iterator[np.ndarray]:
    """Yield views of `photo`, with fine texture, hand shake and sensor noise."""
    rng, image = np.random.default_rng(0), quantize_image(render_scene(photo, 2400, 1600).numpy())
    noise = rng.normal(0, 1.5, (1180, 2020, 1)).astype(np.float32)
    for x, y in sample_trajectory(rng, np.arange(frame_count) / FRAME_RATE, 0.03, 0.02) * 1080:
        top, left = rng.integers(100, size=2)
        view = cv2.getRectSubPix(image, (1920, 1080), (1200 + x, 800 + y))
        view = cv2.resize(view, (width, height), interpolation=cv2.INTER_AREA)
        yield view + noise[top:, left:][:height, :width]


def repeat_clip(source: Path, target: Path, count: int, seconds: int) -> None:
    """Concatenate `count` copies of the video stream of `source`, which lasts `seconds`."""
    with av.open(target, "w") as output:
        for index in range(count):
            with av.open(source) as clip:
                if index == 0:
                    stream = output.add_stream_from_template(clip.streams.video[0])
                for packet in filter(lambda packet: packet.size, clip.demux(video=0)):
                    offset = index * seconds * packet.time_base.denominator
                    packet.pts, packet.dts, packet.stream = packet.pts + offset, packet.dts + offset, stream
                    output.mux(packet)


def define_clip(workspace: Workspace, size: Size, height: int, seconds: int, copy_count: int = 1) -> Input:
    """The clip has `copy_count` repetitions of a pan that lasts `seconds`."""

    def write_pan(path: Path) -> None:
        images = render_pan(workspace.photo, seconds * FRAME_RATE, height * 16 // 9, height)
        write_clip(path, images, "yuv420p", CAMERA_OPTIONS)

    def write_copies(path: Path) -> None:
        repeat_clip(
            workspace.generate_once(f"pan-{height}-{seconds}.mp4", write_pan), path, copy_count, seconds
        )

    duration = seconds * copy_count
    return define_input(
        workspace, f"{duration} s of {height}p H.264", size, f"{height}-{duration}.mp4", write_copies
    )


def list_cases(workspace: Workspace) -> Cases:
    def build_arguments(source: Path, output_directory: Path) -> list[object]:
        return ["remove", source, "-o", output_directory, *workspace.model_arguments]

    rows = ("small", 360, 1), ("large", 1080, 2), ("extra", 1080, 10), ("extra", 1080, 10, 10)
    inputs = [define_clip(workspace, *row) for row in rows]
    operation = partial(operations.remove_video, model=workspace.model)
    return build_cases("video", inputs, reencode_clip, cli=build_arguments, python=operation)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("mode", choices=["accuracy", "no-glass", "speed"], nargs="?", default="speed")
    parser.add_argument("photos", type=Path, nargs="?")
    parser.add_argument("--count", type=int, default=6)
    parser.add_argument("--frames", type=int, default=37)
    parser.add_argument("--seed", type=int, default=1, help="seed 0 was used for tuning")
    args = parser.parse_args()
    if (args.photos is None) != (args.mode == "speed"):
        parser.error("accuracy and no-glass take a directory of photos, and speed takes none")
    if args.mode == "speed":
        run_benchmark(args, list_cases)
        return
    with tempfile.TemporaryDirectory() as directory:
        paths = sorted(args.photos.iterdir())
        sequences = (simulate_sequence(paths, args.seed, index, args.frames) for index in range(args.count))
        print_scores = print_accuracy if args.mode == "accuracy" else print_no_glass
        print_scores(sequences, unveil.Remover(args.model), Path(directory))


if __name__ == "__main__":
    main()
