"""Concurrent reflection removal over many files, with bounded memory and per-file error handling."""

import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, takewhile
from pathlib import Path
from typing import Literal

import numpy as np

from unveil.files.errors import ImageError, ModelError
from unveil.files.staging import StagedFile, remove_abandoned_files
from unveil.images.mask import Mask
from unveil.images.photo import Photo
from unveil.reflection.inference.output_paths import RemovalJob
from unveil.reflection.inference.provenance import (
    Provenance,
    build_provenance,
    compute_source_digest,
    is_original_raw,
    list_differences,
    read_provenance,
)
from unveil.reflection.inference.quality import Quality
from unveil.reflection.inference.remover import Remover
from unveil.reflection.inference.result import Layer, Result, wrap_write_errors
from unveil.runtime.session import count_cores

_MAX_WORKERS = 8
_MAX_ACTIVE_PIXELS = 64_000_000  # Total pixels in progress. A larger photo runs alone.
_HEAVY_CODECS = ("heic", "avif", "webp", "jxl", "dng")  # These codecs hold several copies of the image.

type SkipReason = Literal["current", "stale", "unverified", "already-clean", "unchanged"]


@dataclass(frozen=True)
class RemovalSettings:
    strength: float = 1.0
    mask: Mask | None = None
    strip: bool = False
    overwrite: bool = False
    preview_side: int = 0  # If non-zero, the long side of the images in `RemovalResult.previews`.
    quality: Quality = "standard"
    reclean: bool = False  # Also clean photos that are recorded as results.

    def build_provenance(self, source_digest: str, remover: Remover) -> Provenance:
        return build_provenance(
            source_digest, remover.model_digest, self.quality, self.strength, self.mask, self.strip
        )


@dataclass
class RemovalResult:
    job: RemovalJob
    status: Literal["written", "skipped", "failed"]
    error: str = ""  # One line that starts with the photo's name.
    reason: SkipReason | None = None
    stale: list[str] = field(default_factory=list)  # The recorded properties that differ from this run's.
    written: list[Path] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    change: float | None = None
    previews: dict[str, np.ndarray] = field(default_factory=dict)
    frame_counts: tuple[int, int] | None = None  # A video's frames, and those on which the network ran.


def build_failed_result(job: RemovalJob, error: Exception) -> RemovalResult:
    if isinstance(error, ImageError):  # Its message already names the source.
        return RemovalResult(job, "failed", str(error))
    cause = error if isinstance(error, ModelError) else f"unexpected {type(error).__name__}: {error}"
    return RemovalResult(job, "failed", f"{job.source}: {cause}")


def build_already_clean_result(
    job: RemovalJob, recorded: Provenance, settings: RemovalSettings, remover: Remover
) -> RemovalResult:
    """Skip a source that has the record `recorded`. It can be stale only if it is also the output."""
    expected = settings.build_provenance(recorded.get("Source", ""), remover)
    stale = list_differences(recorded, expected) if job.is_in_place else []
    return RemovalResult(job, "skipped", reason="already-clean", stale=stale)


def build_existing_output_result(
    job: RemovalJob, recorded: Provenance, expected: Provenance
) -> RemovalResult:
    """Skip a job whose output exists with the record `recorded`, which is empty if it has none."""
    if not recorded:
        return RemovalResult(job, "skipped", reason="unverified")
    stale = list_differences(recorded, expected)
    return RemovalResult(job, "skipped", reason="stale" if stale else "current", stale=stale)


def build_existing_copy_result(job: RemovalJob, is_current: bool) -> RemovalResult:
    """Skip a job whose output is a copy of its source.

    A copy records no settings, so `is_current` must come from running the network.
    """
    if is_current:
        return RemovalResult(job, "skipped", reason="current")
    return RemovalResult(job, "skipped", reason="stale", stale=["settings"])


def check_job(job: RemovalJob) -> None:
    """Raise `ImageError` if `job` has a planning error, or if its output is a directory."""
    if job.error:
        raise ImageError(job.error)
    if job.output.is_dir():
        raise ImageError(f"{job.source}: cannot write {job.output}: it is a directory")


def allocate_cores(photo_count: int) -> tuple[int, int]:
    """Return the number of concurrent photos and the network's thread count for each."""
    cores = count_cores()
    workers = max(1, min(photo_count, cores, _MAX_WORKERS))
    return workers, cores // workers


def run_batch(
    jobs: Sequence[RemovalJob],
    remover: Remover,
    settings: RemovalSettings,
    workers: int = 1,
    should_stop: Callable[[], bool] = lambda: False,
) -> Generator[RemovalResult]:
    """Yield each job's result in order. No job starts once `should_stop` returns true.

    Workers only stage their files. Each is renamed just before its result is yielded, so the caller can
    report a replaced file before another is replaced.
    """
    for directory in {job.output.parent for job in jobs}:
        remove_abandoned_files(directory)
    runner, pool = _JobRunner(remover, settings), ThreadPoolExecutor(workers)
    try:
        results = pool.map(
            lambda job: None if should_stop() else runner.try_job(job), jobs, buffersize=4 * workers
        )
        yield from map(runner.commit_files, filter(None, takewhile(bool, results)))
    finally:
        pool.shutdown(cancel_futures=True)
        runner.discard_files()


class _JobRunner:
    def __init__(self, remover: Remover, settings: RemovalSettings) -> None:
        self._remover, self._settings, self._budget = remover, settings, PixelBudget()
        self._staged: dict[RemovalJob, list[StagedFile]] = {}

    def try_job(self, job: RemovalJob) -> RemovalResult:
        try:
            return self._run_job(job)
        except MemoryError:
            return RemovalResult(job, "failed", f"{job.source}: out of memory")
        except Exception as error:  # An error in one file must not abort the batch.
            return build_failed_result(job, error)

    def commit_files(self, result: RemovalResult) -> RemovalResult:
        """Rename the staged files of `result`, or delete them if it failed."""
        for staged in self._staged.get(result.job, []):
            try:
                with wrap_write_errors(result.job.source, staged.path), staged:
                    if result.status != "failed":
                        staged.commit()
                        result.written.insert(0, staged.path)
            except ImageError as error:
                result = RemovalResult(result.job, "failed", str(error), written=result.written)
        self._staged.pop(result.job, None)
        return result

    def discard_files(self) -> None:
        for staged in chain.from_iterable(self._staged.values()):
            staged.discard()

    def _run_job(self, job: RemovalJob) -> RemovalResult:
        settings = self._settings
        check_job(job)
        photo = Photo.open(
            job.source if job.content is None else job.content, str(job.source), accept_linear=True
        )
        if not settings.reclean and (recorded := read_provenance(photo)):
            return build_already_clean_result(job, recorded, settings, self._remover)
        in_place = job.is_in_place
        # The photo comes last: once it is replaced in place, its reflection layer cannot be computed.
        targets: dict[Layer, Path | None] = {"reflection": job.reflection, "clean": job.output}
        missing = {
            layer: path
            for layer, path in targets.items()
            if path and (settings.overwrite or not os.path.lexists(path))
        }
        for path in filter(is_original_raw, missing.values()):
            raise ImageError(f"{job.source}: its result would replace the RAW file {path}; choose another -o")
        outcome, is_copy = RemovalResult(job, "written"), False
        if "clean" not in missing:
            outcome, is_copy = self._check_output(job, photo)
            if outcome.stale or not (missing or is_copy):
                return outcome
        if settings.mask:
            settings.mask.check_aspect_ratio(photo)
        format = job.format or photo.header.format
        with self._budget.reserve_pixels(photo, format):
            result = self._remover.separate(photo, quality=settings.quality)
            result = result.adjusted(settings.strength, settings.mask)
            if is_copy and not result.is_copy(format, settings.strip):
                return build_existing_copy_result(job, is_current=False)
            if in_place and "clean" in missing and result.is_copy(format, settings.strip):
                del missing["clean"]
                outcome = RemovalResult(job, "skipped", reason="unchanged", change=result.change)
            if outcome.status == "written" or (missing and outcome.reason != "unverified"):
                outcome = RemovalResult(job, "written", change=result.change)
                if settings.preview_side:
                    outcome.previews = _render_previews(result.reduced(settings.preview_side), job)
            for layer, path in missing.items():
                with wrap_write_errors(job.source, path):
                    staged = StagedFile(path)
                    self._staged.setdefault(job, []).append(staged)
                    dropped = result.write_file(staged.file, format, settings.strip, layer)
                if layer == "clean":
                    outcome.dropped, outcome.notes = dropped, result.list_notes(format, settings.strip)
        return outcome

    def _check_output(self, job: RemovalJob, photo: Photo) -> tuple[RemovalResult, bool]:
        """Compare the existing output's record with this run. Also return whether it is a copy of `photo`."""
        expected = self._settings.build_provenance(compute_source_digest(photo), self._remover)
        recorded: Provenance = {}
        with suppress(ImageError):
            output = Photo.open(job.output, accept_linear=True)
            if output.header.format != "dng" and compute_source_digest(output) == expected["Source"]:
                return build_existing_copy_result(job, is_current=True), True  # `_run_job` verifies it.
            recorded = read_provenance(output)
        return build_existing_output_result(job, recorded, expected), False


def _render_previews(preview: Result, job: RemovalJob) -> dict[str, np.ndarray]:
    previews = {"Before": preview.to_array("original"), "After": preview.to_array()}
    return previews | {"Reflection": preview.to_array("reflection")} if job.reflection else previews


class PixelBudget:
    """A semaphore weighted by pixel count. A photo over the limit is admitted when no other is active."""

    def __init__(self) -> None:
        self._limit, self._reserved = _MAX_ACTIVE_PIXELS, 0
        self._condition = threading.Condition()

    @contextmanager
    def reserve_pixels(self, photo: Photo, format: str | None = None) -> Iterator[None]:
        """Block until the budget allows decoding `photo` and encoding it as `format`."""
        heavy = format in _HEAVY_CODECS or photo.header.format in _HEAVY_CODECS
        cost = photo.height * photo.width * (2 if heavy else 1)
        with self._condition:
            self._condition.wait_for(lambda: self._reserved == 0 or self._reserved + cost <= self._limit)
            self._reserved += cost
        try:
            yield
        finally:
            with self._condition:
                self._reserved -= cost
                self._condition.notify_all()
