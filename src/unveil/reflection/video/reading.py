"""Opening and decoding of MP4, MOV, Matroska and WebM files."""

import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np

from unveil.files.errors import ImageError
from unveil.images.header import UnsupportedImageError, check_size
from unveil.reflection.video import mp4_boxes

# Other demuxers, such as those for playlists, would open files and URLs that the input names.
_DEMUXER_OPTIONS = {"format_whitelist": "mov,matroska"}
_PIXEL_FORMAT = re.compile(r"yuvj?4(20|22|44)p(1[02]le)?")
_EBML_MAGIC = b"\x1a\x45\xdf\xa3"
_TRUNCATED_MESSAGE = "truncated: the file ends before the video does"
# The EXIF orientation for the signs of a display matrix's upper left 2×2 block.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert the errors of reading `path` to an `ImageError` that names it."""
    try:
        yield
    except UnsupportedImageError as error:
        raise ImageError(f"{path}: {error}") from error
    except av.FFmpegError as error:
        raise ImageError(f"{path}: damaged, or not an MP4, MOV, MKV or WebM video") from error
    except OSError as error:
        raise ImageError(f"{path}: {error.strerror or error}") from error


class VideoReader:
    """One sequential pass over a file. `stream` is its main video stream."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with wrap_read_errors(path), ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            self.is_matroska = file.read(4) == _EBML_MAGIC
            _check_length(file, self.is_matroska)
            file.seek(0)
            self.container = stack.enter_context(av.open(file, "r", container_options=_DEMUXER_OPTIONS))
            self.stream = _select_stream(self.container)
            self.stream.cctx.thread_type = "AUTO"
            self._packets = self._demux_packets()
            self._initial_items: list[av.VideoFrame | av.Packet] = []
            self.first_frame = self._read_first_frame()
            self.close = stack.pop_all().close

    @property
    def frame_rate(self) -> av.AVRational:
        return self.stream.average_rate or self.stream.guessed_rate or av.AVRational(30)

    @property
    def estimated_frame_count(self) -> int:
        return self.stream.frames or round((self.container.duration or 0) / 1e6 * float(self.frame_rate))

    @property
    def display_matrix(self) -> tuple[int, ...] | None:
        side_data = self.first_frame.side_data.get("DISPLAYMATRIX")
        return None if side_data is None else struct.unpack("9i", bytes(side_data))

    @property
    def orientation(self) -> int:
        """The EXIF orientation that is nearest to `display_matrix`."""
        block = np.array(self.display_matrix or [1, 0, 0, 0, 1], float)[[0, 1, 3, 4]]
        a, b, c, d = (int(sign) for sign in np.sign(block) * (np.abs(block) > np.abs(block).max() / 2))
        return _ORIENTATIONS.get((a, b, c, d), 1)

    def iter_items(self) -> Iterator[av.VideoFrame | av.Packet]:
        """Yield the frames of `stream` and the packets of the other streams, in file order."""
        yield from self._initial_items
        with wrap_read_errors(self.path):
            yield from self._packets

    def read_cover_image(self, stream: av.stream.Stream) -> bytes:
        """Return the image file of a cover `stream`, whose one packet precedes all frames."""
        packets = (item for item in self._initial_items if isinstance(item, av.Packet))
        return next((bytes(packet) for packet in packets if packet.stream_index == stream.index), b"")

    def _demux_packets(self) -> Iterator[av.VideoFrame | av.Packet]:
        for packet in self.container.demux():
            if packet.stream_index == self.stream.index:
                yield from self.stream.decode(packet)
            elif packet.size:
                yield packet

    def _read_first_frame(self) -> av.VideoFrame:
        for item in self._packets:
            self._initial_items.append(item)
            if isinstance(item, av.VideoFrame):
                if not _PIXEL_FORMAT.fullmatch(item.format.name):
                    raise UnsupportedImageError(
                        f"the pixel format is {item.format.name}; expected planar YUV without alpha"
                    )
                return item
        raise UnsupportedImageError("has no decodable video frames")


def _select_stream(container: av.container.InputContainer) -> av.VideoStream:
    streams = [stream for stream in container.streams.video if not is_cover_image(stream)]
    if not streams:
        raise UnsupportedImageError("has no video stream")
    if streams[0].codec_context is None:
        raise UnsupportedImageError("its video codec has no decoder")
    check_size(streams[0].cctx.width, streams[0].cctx.height)
    return streams[0]


def is_cover_image(stream: av.stream.Stream) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)


def _check_length(file: BinaryIO, is_matroska: bool) -> None:
    """Compare the declared length with the file's. FFmpeg treats truncation as the end of the video."""
    length = file.seek(0, 2)
    if not length:
        raise UnsupportedImageError("empty file")
    if is_matroska:
        file.seek(4)
        file.seek(_read_element_size(file) + 4, 1)  # Skips the EBML header and the segment's ID.
        is_truncated = _read_element_size(file) + file.tell() > length
    else:
        boxes = mp4_boxes.list_file_boxes(file)
        is_truncated = any(box.end > length for box in boxes if box.name in (b"mdat", b"moov", b"moof"))
    if is_truncated:
        raise UnsupportedImageError(_TRUNCATED_MESSAGE)


def _read_element_size(file: BinaryIO) -> int:
    """Read an EBML size. The unknown size of a live recording gives 0."""
    first_byte = file.read(1)
    byte_count = 9 - int.from_bytes(first_byte).bit_length()
    unknown_size = (1 << 7 * byte_count) - 1
    size = int.from_bytes(first_byte + file.read(byte_count - 1)) & unknown_size
    return 0 if size == unknown_size else size
