"""`unveil.remove_video_reflection`. This module can be imported without the `[video]` extra."""

import os
from dataclasses import dataclass
from pathlib import Path

from unveil.files.errors import UsageError
from unveil.files.extras import require_video
from unveil.images.batch import ProgressWrapper, no_progress
from unveil.images.discovery import VIDEO_MUXERS, get_video_muxer
from unveil.images.mask import Mask
from unveil.reflection.inference.batch import RemovalSettings
from unveil.reflection.inference.output_paths import CLEAN_TAG, RemovalJob, add_name_tag
from unveil.reflection.inference.quality import Quality, check_quality
from unveil.reflection.inference.remover import MaskSource, Remover
from unveil.reflection.inference.result import check_strength


@dataclass(frozen=True)
class VideoResult:
    output: Path
    frame_count: int
    key_frame_count: int  # The frames on which the network ran.
    change: float  # The mean absolute change of the R′G′B′ values, in 0–1.
    dropped: list[str]  # Input data that the output omits, such as "Dolby Vision".
    notes: list[str]


def remove_video_reflection(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    strength: float = 1.0,
    mask: MaskSource = None,
    *,
    quality: Quality = "standard",
    remover: Remover | None = None,
    strip: bool = False,
    overwrite: bool = False,
    progress: ProgressWrapper = no_progress,
) -> VideoResult:
    """Clean the video file `source` and write `output` atomically; the default for a.mov is a.clean.mov.

    The extension of `output` selects the container. `strength`, `mask` and `quality` are those of
    `Remover.remove`. `progress(items, description, total)` wraps each loop over the frames.
    """
    require_video("remove_video_reflection")
    from unveil.reflection.video.jobs import run_video_job

    check_strength(strength)
    check_quality(quality)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"source must be a path, got {type(source).__name__}")
    path = add_name_tag(Path(source), CLEAN_TAG) if output is None else Path(output)
    if not get_video_muxer(path):
        raise UsageError(f"{path}: not a video extension; use one of {', '.join(VIDEO_MUXERS)}")
    if os.path.lexists(path) and not overwrite:
        raise UsageError(f"{path}: already exists; pass overwrite=True to replace it")
    mask = mask if mask is None or isinstance(mask, Mask) else Mask(mask)
    settings = RemovalSettings(strength, mask, strip, overwrite, quality=quality, reclean=True)
    result = run_video_job(
        RemovalJob(Path(source), path, None, None), remover or Remover(), settings, progress
    )
    frame_count, key_frame_count = result.frame_counts or (0, 0)
    return VideoResult(path, frame_count, key_frame_count, result.change or 0.0, result.dropped, result.notes)
