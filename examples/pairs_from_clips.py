"""Create training pairs from hand-held clips through glass, with `merge`'s result as the target.

    python examples/pairs_from_clips.py CLIP... -o PAIRS

Each clip gives one pair: the middle one of five evenly spaced frames, and their merge. The camera must move
sideways and keep its view. These targets are estimates: delete the poor ones, and score on none.
"""

import argparse
import sys
from contextlib import closing
from pathlib import Path

import av
import numpy as np

from unveil import Remover, UnveilError, merge_photos
from unveil.images.geometry import to_upright
from unveil.images.srgb_io import write_srgb
from unveil.reflection.video.reading import VideoReader

FRAME_COUNT = 5


def read_frames(path: Path) -> list[np.ndarray]:
    with closing(VideoReader(path)) as reader:
        indices = np.linspace(0, reader.estimated_frame_count - 1, FRAME_COUNT).round()
        frames = (item for item in reader.iter_items() if isinstance(item, av.VideoFrame))
        return [
            to_upright(frame.to_ndarray(format="rgb24"), reader.orientation)
            for index, frame in enumerate(frames)
            if index in indices
        ]


def main(clips: list[Path], pairs: Path) -> None:
    remover = Remover()
    for path in clips:
        try:
            frames = read_frames(path)
            reference = len(frames) // 2
            target = merge_photos(frames, reference, remover=remover)
        except UnveilError as error:
            print(f"skipped {path}: {error}", file=sys.stderr)
            continue
        for side, image in (("blended", frames[reference]), ("transmission", target)):
            write_srgb(pairs / side / f"{path.stem}.png", image / 255)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, nargs="+", metavar="CLIP")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="PAIRS")
    options = parser.parse_args()
    main(options.clips, options.output)
