"""Reflection removal for one video file.

The file is decoded twice, in step. The first decoder runs ahead and keeps only small copies of the frames,
from which the corrections are estimated. The second supplies the full-size frames to correct.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, repeat
from pathlib import Path
from typing import BinaryIO

import av
import cv2
import numpy as np

from unveil.files.errors import ImageError
from unveil.images.batch import ProgressWrapper
from unveil.images.discovery import get_video_muxer
from unveil.images.geometry import to_stored
from unveil.images.header import Header
from unveil.images.mask import Mask
from unveil.images.photo import Photo
from unveil.reflection.inference.batch import RemovalSettings
from unveil.reflection.inference.guided_upsampling import LocalAffineMap
from unveil.reflection.inference.provenance import Provenance
from unveil.reflection.inference.remover import Remover
from unveil.reflection.video.planes import PlaneFormat, get_planes
from unveil.reflection.video.propagation import estimate_changes
from unveil.reflection.video.reading import VideoReader
from unveil.reflection.video.writing import VideoWriter


@dataclass
class VideoStatistics:
    frame_count: int = 0
    key_frame_count: int = 0  # The frames on which the network ran.
    total_change: float = 0.0
    dropped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class VideoCleaner:
    """Cleans `source` once: call `is_copy` or `write_file`, or both in that order, and then `close`."""

    def __init__(
        self, source: Path, remover: Remover, settings: RemovalSettings, progress: ProgressWrapper
    ) -> None:
        self._source, self._remover, self._settings, self._progress = source, remover, settings, progress
        self.statistics = VideoStatistics()
        self._reader = VideoReader(source)
        self._first_frame = self._reader.first_frame
        self._format = PlaneFormat.from_frame(self._first_frame)
        self._corrections: Iterator[LocalAffineMap | None] = self._estimate_corrections()
        self._is_changed: bool | None = None

    def close(self) -> None:
        self._reader.close()

    def is_copy(self, muxer: str) -> bool:
        """Return whether the result is the source file itself. Analyses up to the first changed frame."""
        if self._settings.strip or muxer != get_video_muxer(self._source):
            return False
        if self._is_changed is None:
            self._is_changed = False
            for index, correction in enumerate(self._track_progress(self._corrections, "Analysing")):
                if correction:
                    self._corrections = chain(repeat(None, index), [correction], self._corrections)
                    self._is_changed = True
                    break
        return not self._is_changed

    def write_file(self, file: BinaryIO, muxer: str, provenance: Provenance) -> None:
        """Write the result to an empty, seekable, read-write `file`."""
        if self.is_copy(muxer):
            with self._source.open("rb") as source:
                shutil.copyfileobj(source, file)
            return
        masks = self._resize_masks(plane.shape for plane in get_planes(self._first_frame))

        def correct_frame(frame: av.VideoFrame) -> av.VideoFrame:
            frame = self._conform_frame(frame)
            if correction := next(self._corrections, None):
                self._format.apply_correction(frame, correction, masks)
            return frame

        with closing(VideoReader(self._source)) as reader:
            writer = VideoWriter(reader, file, muxer, self._settings.strip)
            try:
                with closing(writer.write_frames(correct_frame, provenance)) as steps:
                    for _ in self._track_progress(steps, "Cleaning"):
                        pass
            except av.FFmpegError as error:
                raise ImageError(f"{self._source}: cannot encode it as {muxer}: {error.strerror}") from error
        self.statistics.dropped, self.statistics.notes = writer.dropped, writer.notes

    def _track_progress[Item](self, items: Iterator[Item], verb: str) -> Iterable[Item]:
        # The generator expression keeps `items` open when the wrapper is closed early.
        description = f"{verb} {self._source.name}"
        return self._progress((item for item in items), description, self._reader.estimated_frame_count)

    def _conform_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Convert `frame` to the first frame's size and pixel format, which a stream may change."""
        first = self._first_frame
        if (frame.width, frame.height, frame.format.name) == (first.width, first.height, first.format.name):
            return frame
        return frame.reformat(first.width, first.height, first.format.name, interpolation="BICUBIC")

    def _resize_masks(self, shapes: Iterable[tuple[int, ...]]) -> list[np.ndarray] | None:
        """Return the mask's weights in 0–1 for each of `shapes`, in the stored orientation."""
        if not (mask := self._settings.mask):
            return None
        orientation = self._reader.orientation
        sizes = (shape[::-1] if orientation > 4 else shape for shape in shapes)
        weights = (to_stored(mask.resize_weights(*size), orientation) for size in sizes)
        return [np.ascontiguousarray(array) / np.float32(255) for array in weights]

    def _check_mask(self, mask: Mask) -> None:
        frame, reader = self._first_frame, self._reader
        width = max(1, round(frame.width * float(reader.stream.sample_aspect_ratio or 1)))
        blank = np.broadcast_to(np.uint8(0), (frame.height, width, 3))
        header = Header("png", orientation=reader.orientation)
        mask.check_aspect_ratio(Photo.from_array(blank, header, str(self._source)))

    def _estimate_corrections(self) -> Iterator[LocalAffineMap | None]:
        """Yield each frame's correction, or None if it would change no sample."""
        settings, statistics, format, reader = self._settings, self.statistics, self._format, self._reader
        if settings.mask:
            self._check_mask(settings.mask)
        size = self._remover.get_working_size(
            reader.first_frame.height, reader.first_frame.width, settings.quality
        )
        (mask,) = self._resize_masks([size]) or [np.ones(size, np.float32)]
        header = Header("png", 32, reader.orientation, space=format.space)
        to_rgb = np.linalg.inv(format.from_rgb)

        def predict_change(values: np.ndarray) -> np.ndarray:
            if not (settings.strength and mask.any()):
                return np.zeros_like(values)
            statistics.key_frame_count += 1
            change = self._remover.predict_change(format.convert_to_rgb(values), header, settings.quality)
            return cv2.transform(change, format.from_rgb)

        frames = (
            self._conform_frame(item) for item in reader.iter_items() if isinstance(item, av.VideoFrame)
        )
        samples = ((frame.time or 0.0, format.read_values(frame, *size)) for frame in frames)
        for values, change in estimate_changes(samples, predict_change):
            statistics.frame_count += 1
            if change is None or settings.strength * np.abs(change).max() < 0.5 / format.max_code:
                yield None
                continue
            change = np.float32(settings.strength) * change
            rgb_change = np.abs(cv2.transform(change, to_rgb))
            statistics.total_change += (
                float((mask.reshape(-1) @ rgb_change.reshape(-1, 3)).mean()) / mask.size
            )
            yield LocalAffineMap.fit_change(values, change)
