"""`unveil remove`."""

import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from unveil.cli.console import escape_control_characters, print_message, track_progress
from unveil.cli.options import QualityOption
from unveil.files.errors import ImageError, MissingExtraError, UsageError
from unveil.files.extras import require_video

if TYPE_CHECKING:
    from unveil.reflection.inference.batch import RemovalResult, RemovalSettings
    from unveil.reflection.inference.output_paths import RemovalPlan
    from unveil.reflection.inference.remover import Remover

_STREAM, _STDIN_NAME = "-", "standard input"
_MIN_MASK_WEIGHT = 0.1  # A darker mask is probably a label image.


# `paths` and `output` are strings because `Path` would normalise the file name "./-" to "-".
def remove(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH", help="Photos, videos, directories, or - for stdin.")
    ],
    output: Annotated[
        str | None,
        typer.Option("-o", "--output", metavar="FILE_OR_DIR", help="A file, a directory, or - for stdout."),
    ] = None,
    strength: Annotated[float, typer.Option(help="From 0, unchanged, to 2, double the correction.")] = 1.0,
    quality: QualityOption = "standard",
    reflection: Annotated[
        bool, typer.Option("--reflection", help="Also write what was removed, as NAME.reflection.EXT.")
    ] = False,
    format: Annotated[
        str | None,
        typer.Option("--format", metavar="FORMAT", help="jpeg, png, tiff, webp, avif, heic, jxl or dng."),
    ] = None,
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="A model of your own, exported.")] = None,
    mask: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Clean where this image is white; keep the black.")
    ] = None,
    strip: Annotated[bool, typer.Option("--strip", help="Omit metadata such as GPS.")] = False,
    videos: Annotated[bool, typer.Option("--videos", help="Also clean the videos in directories.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")] = False,
    reclean: Annotated[bool, typer.Option("--reclean", help="Clean earlier results again.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each file's status as JSON.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a before-and-after page.")
    ] = None,
) -> None:
    """Remove reflections from photos and videos taken through glass.

    A result keeps its photo's format, size, colours and metadata. Without -o, a.jpg gives a.clean.jpg.
    """
    # Set before importing NumPy: the OpenBLAS threads are unused here, and spin for 0.1 s at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from unveil.cli.remove_output import print_ignored_files
    from unveil.images.discovery import get_video_muxer
    from unveil.images.mask import Mask
    from unveil.reflection.inference.batch import RemovalSettings
    from unveil.reflection.inference.output_paths import plan_removal, plan_stream_removal
    from unveil.reflection.inference.result import check_strength

    check_strength(strength)
    try:
        mask_image = Mask(mask) if mask else None
    except ImageError as error:
        raise UsageError(f"--mask {error}") from error
    if mask_image and mask_image.max_weight < _MIN_MASK_WEIGHT:
        print_message(
            f"--mask {mask}: its largest weight is {mask_image.max_weight:.1%}; only white cleans fully"
        )
    settings = RemovalSettings(strength, mask_image, strip, overwrite, quality=quality, reclean=reclean)
    if _STREAM in (*paths, output) and (len(paths) > 1 or (paths != [_STREAM] and Path(paths[0]).is_dir())):
        raise UsageError("-: a pipe carries one photo; pass one PATH that is not a directory")
    if output == _STREAM and get_video_muxer(Path(paths[0])):
        raise UsageError("-o -: a video needs a seekable file; pass -o a file or a directory")
    if output == _STREAM or (output is None and paths == [_STREAM]):
        if reflection or as_json or report:
            raise UsageError("-o -: cannot be combined with --reflection, --json or --report")
        _write_stdout(paths[0], format, model, settings)
        return
    output_path = None if output is None else Path(output)
    if output_path and paths == [_STREAM]:
        plan = plan_stream_removal(_read_stdin(), _STDIN_NAME, output_path, format, reflection)
    else:
        plan = plan_removal(
            list(map(Path, paths)), output_path, format, reflection, overwrite, "all" if videos else "named"
        )
    print_ignored_files(plan)
    if not (plan.jobs or plan.video_jobs or plan.earlier_results):
        raise ImageError(f"{', '.join(paths)}: no photos{' or videos' * videos} found")
    _run_plan(plan, model, settings, as_json, report)


def _run_plan(
    plan: RemovalPlan, model: Path | None, settings: RemovalSettings, as_json: bool, report: Path | None
) -> None:
    from unveil.cli.remove_output import build_json, describe_skipped_result, print_summary
    from unveil.reflection.inference.batch import allocate_cores, run_batch
    from unveil.reflection.inference.remover import Remover
    from unveil.reflection.inference.single_photo import create_single_photo_remover

    page = None
    if report:
        from unveil.metrics.report import LARGE_SIDE, Report

        page = Report(report, "Reflections removed", settings.overwrite, "Most changed first")
        settings = replace(settings, preview_side=LARGE_SIDE)
    workers, threads = allocate_cores(len(plan.jobs))
    is_single = len(plan.jobs) == 1 and not plan.video_jobs
    remover = create_single_photo_remover(model, settings.quality) if is_single else Remover(model, threads)
    results = []
    with (
        record_signals() as signals,
        closing(run_batch(plan.jobs, remover, settings, workers, lambda: bool(signals))) as batch,
    ):
        photo_results = track_progress(batch, "Removing reflections", len(plan.jobs)) if plan.jobs else ()
        for result in chain(photo_results, _clean_videos(plan, remover, settings, signals)):
            for path in () if as_json else result.written:
                typer.echo(escape_control_characters(str(path)))
            if result.error or result.stale:
                print_message(result.error or describe_skipped_result(result))
            if page and result.previews and result.change is not None:
                title = f"{result.job.source} (mean change {result.change:.1%})"
                page.add(title, result.previews, rank=-result.change)
            result.previews = {}
            results.append(result)
        print_summary(results)
        if as_json:
            typer.echo(json.dumps(build_json(plan, results), indent=2))
    if signals:
        total = f"{len(plan.jobs) + len(plan.video_jobs)} {'files' if plan.video_jobs else 'photos'}"
        print_message(f"Interrupted after {len(results)} of {total}; rerun to continue")
        raise typer.Exit(128 + signals[0])
    if page:
        unwritten = (result for result in results if result.status != "written")
        page.write(errors=[result.error or describe_skipped_result(result) for result in unwritten])
    if any(result.status == "failed" for result in results):
        raise typer.Exit(1)


def _clean_videos(
    plan: RemovalPlan, remover: Remover, settings: RemovalSettings, signals: list[int]
) -> Iterator[RemovalResult]:
    """Clean the videos one at a time, each with every core."""
    from unveil.reflection.inference.batch import RemovalResult
    from unveil.reflection.inference.remover import Remover

    if not plan.video_jobs or signals:
        return
    try:
        require_video("video")
    except MissingExtraError as error:
        yield from (RemovalResult(job, "failed", f"{job.source}: {error}") for job in plan.video_jobs)
        return
    from unveil.reflection.video.jobs import run_video_batch

    if len(plan.jobs) > 1:  # The photos' remover has only one worker's share of the cores.
        remover = Remover(remover.model)
    yield from run_video_batch(plan.video_jobs, remover, settings, track_progress, lambda: bool(signals))


@contextmanager
def record_signals() -> Iterator[list[int]]:
    """Append SIGINT and SIGTERM to the yielded list. Raising could leave a renamed file unreported."""
    received: list[int] = []
    previous = {
        number: signal.signal(number, lambda received_number, _: received.append(received_number))
        for number in (signal.SIGINT, signal.SIGTERM)
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _read_stdin() -> bytes:
    if sys.stdin.isatty():
        raise UsageError("-: standard input is a terminal; redirect a photo to it")
    return sys.stdin.buffer.read()


def _write_stdout(source: str, format: str | None, model: Path | None, settings: RemovalSettings) -> None:
    from unveil.images.formats import parse_format
    from unveil.images.photo import Photo
    from unveil.reflection.inference.provenance import read_provenance
    from unveil.reflection.inference.result import wrap_write_errors
    from unveil.reflection.inference.single_photo import create_single_photo_remover

    if sys.stdout.isatty():
        raise UsageError("-o -: standard output is a terminal; redirect it, or pass -o a file")
    format = None if format is None else parse_format(format)
    content, name = (_read_stdin(), _STDIN_NAME) if source == _STREAM else (source, source)
    photo = Photo.open(content, name, accept_linear=True)
    if not settings.reclean and read_provenance(photo):
        raise ImageError(f"{photo.name}: is already a result; add --reclean to clean it again")
    result = create_single_photo_remover(model, settings.quality).separate(photo, quality=settings.quality)
    result = result.adjusted(settings.strength, settings.mask)
    encoded = result.encode(format, strip=settings.strip)
    # Closing this file discards its buffer after an error. `sys.stdout` would fail again at exit.
    with (
        wrap_write_errors(photo.name, "standard output"),
        open(sys.stdout.fileno(), "wb", closefd=False) as file,
    ):
        file.write(encoded.data)
    for data_name in encoded.dropped:
        print_message(f"Dropped the {data_name} of {photo.name}")
    for note in result.list_notes(encoded.format, settings.strip):
        print_message(f"{note}: {photo.name}")
