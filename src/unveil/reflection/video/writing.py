"""Encoding of the corrected frames, in a container with the source's other streams and metadata."""

import json
from collections.abc import Callable, Generator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import av

from unveil.files.errors import ImageError
from unveil.images.header import UnsupportedImageError
from unveil.reflection.inference.provenance import Provenance
from unveil.reflection.video import mp4_metadata
from unveil.reflection.video.encoders import ENCODERS, add_video_stream, select_encoder
from unveil.reflection.video.reading import VideoReader, is_cover_image, wrap_read_errors

_PROVENANCE_TAG = "UNVEIL_PROVENANCE"
_MP4_MUXERS = ("mp4", "mov")
# Tags that describe the source's encoding. mkvmerge writes the statistics, with an optional language suffix.
_STALE_TAGS = (
    *("encoder", "major_brand", "minor_version", "compatible_brands", "duration", "bps"),
    *("number_of_", "_statistics_", "alpha_mode", _PROVENANCE_TAG.lower()),
)
_UNSTRIPPED_TAGS = ("language", "filename", "mimetype")
_SIDE_DATA_LABELS = {
    "dovi_conf": "Dolby Vision",
    "DOVI_RPU_BUFFER": "Dolby Vision",
    "DYNAMIC_HDR_PLUS": "HDR10+",
    "DYNAMIC_HDR_VIVID": "HDR Vivid",
    "ICC_PROFILE": "ICC profile",
    "ambient_viewing_environment": "ambient viewing environment",
    "frame_cropping": "crop",
    "spherical": "360° projection",
    "stereo_3d": "stereo 3D layout",
}


def read_provenance(path: Path) -> Provenance:
    """Return the record in the video at `path`, which is empty unless the video is a result."""
    with suppress(ImageError, OSError, ValueError):
        reader = VideoReader(path)
        tag = reader.container.metadata.get(_PROVENANCE_TAG, "")
        reader.close()
        record = json.loads(tag if reader.is_matroska else mp4_metadata.read_provenance_json(path))
        return record if isinstance(record, dict) else {}
    return {}


class VideoWriter:
    """Writes the video of `reader` to `file`. `dropped` and `notes` are complete after `write_frames`."""

    def __init__(self, reader: VideoReader, file: BinaryIO, muxer: str, strip: bool) -> None:
        self._reader, self._file, self._muxer, self._strip = reader, file, muxer, strip
        self.dropped: list[str] = []
        self.notes: list[str] = []
        with wrap_read_errors(reader.path):
            self._movie = None if reader.is_matroska else mp4_metadata.SourceMovie(reader.path)
        if self._movie and not strip:
            self.dropped += self._movie.dropped
            self.dropped += [] if muxer in _MP4_MUXERS else self._movie.list_metadata_names()
        if muxer not in _MP4_MUXERS:
            self._movie = None
        self._copies_tracks = bool(self._movie and not self._movie.is_fragmented)
        self._track_ids: list[int] = []  # The tracks that `self._movie` copies.
        self._side_data = set(map(str, reader.stream.cctx.coded_side_data))

    def write_frames(
        self, correct_frame: Callable[[av.VideoFrame], av.VideoFrame], provenance: Provenance
    ) -> Generator[None]:
        """Yield after each frame. The file is complete when the iterator is exhausted."""
        reader, first = self._reader, self._reader.first_frame
        with av.open(self._file, "w", self._muxer, container_options=self._build_options()) as container:
            container.metadata.update(self._filter_tags(reader.container.metadata))
            if self._muxer not in _MP4_MUXERS:
                container.metadata[_PROVENANCE_TAG] = json.dumps(provenance)
            if not (self._copies_tracks or self._strip):
                container.set_chapters(reader.container.chapters())
            video, streams = self._add_streams(container)
            durations: dict[int | None, int] = {}
            is_resized = False

            def encode_frame(frame: av.VideoFrame | None) -> None:
                for packet in video.encode(frame):
                    packet.duration = durations.pop(packet.pts, 0)
                    container.mux(packet)

            for item in reader.iter_items():
                if isinstance(item, av.VideoFrame):
                    self._side_data.update(data_type.name for data_type in item.side_data)
                    if (item.width, item.height) != (first.width, first.height):
                        is_resized = True
                    frame = correct_frame(item)
                    frame.pict_type = av.video.frame.PictureType.NONE  # The encoder chooses frame types.
                    durations[frame.pts] = frame.duration
                    encode_frame(frame)
                    yield
                elif item.stream_index in streams:
                    item.stream = streams[item.stream_index]
                    container.mux(item)
            encode_frame(None)
        if self._movie:
            try:
                kept = self._movie.copy_to(self._file, reader.stream.id, self._track_ids, self._strip)
            except UnsupportedImageError as error:
                raise ImageError(f"{reader.path}: {error}") from error
            self._side_data -= kept
        if self._muxer in _MP4_MUXERS:
            mp4_metadata.append_provenance(self._file, provenance)
        if is_resized:
            self.notes.append("Frames were scaled to the first frame's size")
        self.dropped += [label for name, label in _SIDE_DATA_LABELS.items() if name in self._side_data]
        self.dropped, self.notes = list(dict.fromkeys(self.dropped)), list(dict.fromkeys(self.notes))

    def _build_options(self) -> dict[str, str]:
        options = {"fflags": "+bitexact"}  # Omits random identifiers.
        if self._movie:
            options |= {"use_stream_ids_as_track_ids": "1", "movie_timescale": str(self._movie.timescale)}
        if self._copies_tracks:
            options["write_tmcd"] = "0"
        if self._muxer in _MP4_MUXERS:
            options["video_track_timescale"] = str(self._reader.stream.time_base.denominator)
            if self._reader.is_matroska:
                options["movflags"] = "+use_metadata_tags"
        else:
            options["avoid_negative_ts"] = "disabled"
        return options

    def _add_streams(
        self, container: av.container.OutputContainer
    ) -> tuple[av.VideoStream, dict[int, av.stream.Stream]]:
        """Return the video stream, and the output stream for the index of each source stream to remux."""
        reader, streams = self._reader, {}
        stream: av.stream.Stream
        for source in reader.container.streams:
            if source.index == reader.stream.index:
                stream = video = self._add_video_stream(container)
            elif (copy := self._add_copied_stream(container, source)) is None:
                continue
            else:
                stream = streams[source.index] = copy
            stream.id, stream.disposition = source.id, source.disposition
            stream.metadata.update(self._filter_tags(source.metadata))
        return video, streams

    def _add_video_stream(self, container: av.container.OutputContainer) -> av.VideoStream:
        reader, frame = self._reader, self._reader.first_frame
        if not (encoder := select_encoder(reader, self._muxer)):
            description = f"{frame.width}×{frame.height} {frame.format.name}"
            raise ImageError(f"{reader.path}: no encoder writes {description} frames to {self._muxer}")
        codec = reader.stream.cctx.codec.canonical_name
        if encoder != ENCODERS.get(codec):
            self.notes.append(f"Encoded as {encoder.label} instead of {codec}")
        if frame.interlaced_frame and encoder.name != "libx264":
            self.dropped.append("interlacing flags")
        if any(name.lower() == "alpha_mode" for name in reader.stream.metadata):
            self.dropped.append("alpha channel")
        if encoder.name == "libvpx-vp9" and frame.side_data.get("MASTERING_DISPLAY_METADATA") is not None:
            self.dropped.append("mastering display metadata")
        if reader.stream.disposition & av.stream.Disposition.multilayer:
            self.dropped.append("second view")
        return add_video_stream(container, reader, encoder)

    def _add_copied_stream(
        self, container: av.container.OutputContainer, source: av.stream.Stream
    ) -> av.stream.Stream | None:
        """Return the stream to remux `source` into, or None if it is copied another way or omitted."""
        if self._strip and source.type not in ("audio", "subtitle", "attachment"):
            return None  # Timed metadata may hold GPS positions.
        if source.type == "video":
            self.notes.append("A cover image or second video stream still shows the reflection")
        is_track = self._movie and self._movie.has_track(source.id)
        if self._movie and is_cover_image(source) and not is_track:
            return None  # It is part of the `udta` box.
        codec = source.cctx.codec.canonical_name if source.cctx else None
        is_supported = codec in container.supported_codecs
        if self._copies_tracks and is_track and not (source.type == "audio" and is_supported):
            self._track_ids.append(source.id)
        elif isinstance(source, av.stream.AttachmentStream) and self._muxer == "matroska":
            container.add_attachment(source.name or "", source.mimetype or "", source.data)
        elif is_cover_image(source) and self._reader.is_matroska and self._muxer == "matroska":
            tags, data = source.metadata, self._reader.read_cover_image(source)
            container.add_attachment(tags.get("filename", "cover"), tags.get("mimetype", ""), data)
        elif is_supported and not is_cover_image(source):
            return container.add_stream_from_template(source, opaque=True)
        elif source.type == "audio":
            raise ImageError(f"{self._reader.path}: {self._muxer} cannot hold its {codec or 'unknown'} audio")
        else:
            self.dropped.append("cover image" if is_cover_image(source) else f"{source.type} stream")
        return None

    def _filter_tags(self, tags: dict[str, str]) -> dict[str, str]:
        if self._strip:
            return {name: value for name, value in tags.items() if name.lower() in _UNSTRIPPED_TAGS}
        return {name: value for name, value in tags.items() if not name.lower().startswith(_STALE_TAGS)}
