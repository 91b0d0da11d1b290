"""The file-level rules of cleaning a video: reruns, provenance and atomic output."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from unveil.files.errors import ImageError
from unveil.files.staging import StagedFile, remove_abandoned_files
from unveil.images.batch import ProgressWrapper
from unveil.images.discovery import get_video_muxer
from unveil.reflection.inference.batch import (
    RemovalResult,
    RemovalSettings,
    build_already_clean_result,
    build_existing_copy_result,
    build_existing_output_result,
    build_failed_result,
    check_job,
)
from unveil.reflection.inference.output_paths import RemovalJob
from unveil.reflection.inference.provenance import compute_file_digest
from unveil.reflection.inference.remover import Remover
from unveil.reflection.inference.result import wrap_write_errors
from unveil.reflection.video.cleaning import VideoCleaner
from unveil.reflection.video.reading import wrap_read_errors
from unveil.reflection.video.writing import read_provenance


class _StopRequestedError(Exception):
    pass


def run_video_batch(
    jobs: Sequence[RemovalJob],
    remover: Remover,
    settings: RemovalSettings,
    progress: ProgressWrapper,
    should_stop: Callable[[], bool],
) -> Iterator[RemovalResult]:
    """Yield each job's result in order. Once `should_stop` returns true, a partial file is discarded."""

    def track_until_stopped[Item](items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
        for item in progress(items, description, total):
            if should_stop():
                raise _StopRequestedError
            yield item

    for job in jobs:
        if should_stop():
            return
        try:
            result = run_video_job(job, remover, settings, track_until_stopped)
        except _StopRequestedError:
            return
        except Exception as error:  # An error in one file must not abort the batch.
            result = build_failed_result(job, error)
        yield result


def run_video_job(
    job: RemovalJob, remover: Remover, settings: RemovalSettings, progress: ProgressWrapper
) -> RemovalResult:
    """Clean one video, unless its result exists. Raises `ImageError` or `ModelError`."""
    source, output = job.source, job.output
    check_job(job)
    muxer = get_video_muxer(output)
    assert muxer is not None
    with closing(VideoCleaner(source, remover, settings, progress)) as cleaner:
        if not settings.reclean and (recorded := read_provenance(source)):
            return build_already_clean_result(job, recorded, settings, remover)
        provenance = settings.build_provenance(_compute_digest(source), remover)
        if os.path.lexists(output) and not settings.overwrite:
            if output.is_file() and _compute_digest(output) == provenance["Source"]:
                return build_existing_copy_result(job, is_current=cleaner.is_copy(muxer))
            return build_existing_output_result(job, read_provenance(output), provenance)
        if job.is_in_place and cleaner.is_copy(muxer):
            counts = cleaner.statistics.frame_count, cleaner.statistics.key_frame_count
            return RemovalResult(job, "skipped", reason="unchanged", change=0.0, frame_counts=counts)
        remove_abandoned_files(output.parent)
        with wrap_write_errors(source, output), StagedFile(output) as staged:
            cleaner.write_file(staged.file, muxer, provenance)
            cleaner.close()  # Windows cannot replace an open file.
            if os.path.lexists(output) and not settings.overwrite:
                raise ImageError(f"{source}: {output} was created while the video was being cleaned")
            staged.commit()
    statistics = cleaner.statistics
    return RemovalResult(
        job,
        "written",
        written=[output],
        dropped=statistics.dropped,
        notes=statistics.notes + (["--reflection applies only to photos"] if job.reflection else []),
        change=statistics.total_change / statistics.frame_count,
        frame_counts=(statistics.frame_count, statistics.key_frame_count),
    )


def _compute_digest(path: Path) -> str:
    with wrap_read_errors(path):
        return compute_file_digest(path)
