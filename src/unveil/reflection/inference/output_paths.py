"""Input discovery and output paths for `unveil remove`. No pixels are decoded here."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from unveil.files.errors import ImageError, UsageError
from unveil.images.batch import IN_PLACE_ERROR, collect_inputs, find_output_conflicts, resolve_parent
from unveil.images.discovery import VIDEO_MUXERS, find_images, get_video_muxer, normalize_name
from unveil.images.formats import RAW_SUFFIXES, SUFFIXES, get_output_format, has_raw_suffix, parse_format
from unveil.images.photo import Photo
from unveil.reflection.inference.provenance import compute_file_digest, read_provenance

CLEAN_TAG, REFLECTION_TAG = ".clean", ".reflection"
_IN_PLACE_ERROR = f"{IN_PLACE_ERROR}, or add --overwrite"

# `-o a.gif` is a usage error, not a directory name.
_UNWRITABLE = RAW_SUFFIXES | {".bmp", ".exr", ".gif", ".jp2", ".pdf", ".ppm", ".psd", ".svg"}
_OTHER_VIDEOS = {".3gp", ".avi", ".flv", ".m2ts", ".mpg", ".mts", ".mxf", ".ts", ".wmv"}

type VideoSelection = Literal["none", "named", "all"]  # "named" excludes the videos in directories.


@dataclass(frozen=True, slots=True)
class RemovalJob:
    source: Path
    output: Path
    reflection: Path | None
    format: str | None  # None keeps the format of the photo's content.
    error: str = ""  # Set if an output path conflicts, or if `source` is an unreadable directory.
    content: bytes | None = None  # The photo, if `source` only names a stream.

    @property
    def is_in_place(self) -> bool:
        """Whether `output` is the file `source`."""
        return self.content is None and self.output.exists() and self.output.samefile(self.source)


@dataclass
class RemovalPlan:
    jobs: list[RemovalJob] = field(default_factory=list)
    video_jobs: list[RemovalJob] = field(default_factory=list)
    unsupported: list[Path] = field(default_factory=list)
    earlier_results: list[Path] = field(default_factory=list)


def plan_removal(
    paths: Sequence[Path],
    output: Path | None = None,
    format: str | None = None,
    reflection: bool = False,
    overwrite: bool = False,
    videos: VideoSelection = "none",
) -> RemovalPlan:
    """Create one job per photo and selected video. Raises `UsageError` for contradictory arguments."""
    format = None if format is None else parse_format(format)
    plan, jobs = RemovalPlan(), []
    sources = collect_inputs(paths, lambda directory: _scan_directory(directory, output, plan, videos))
    video_sources = set() if videos == "none" else set(filter(get_video_muxer, sources))
    if output is not None and video_sources:
        to_file = _is_video_output_file(output, len(sources))
    else:
        to_file = output is not None and _is_output_file(output, format, len(sources))
    if format and video_sources and len(video_sources) == len(sources):
        raise UsageError("--format: applies only to photos; to convert a video, pass -o a video file")
    for source, relative_path in sources.items():
        if output is not None and to_file:
            target, format = output, get_output_format(output)
        elif source in video_sources:
            target = source if output is None else output / relative_path
        else:
            target = source if output is None else output / relative_path
            target = replace_format_suffix(target, format or ("dng" if has_raw_suffix(source) else None))
        clean = add_name_tag(target, CLEAN_TAG) if output is None else target
        layer = add_name_tag(target, REFLECTION_TAG) if reflection else None
        jobs.append(RemovalJob(source, clean, layer, format))
    if output is None:
        # A shell pattern such as *.jpg also matches the previous run's results.
        results = {resolve_parent(job.output) for job in jobs}
        results |= {resolve_parent(add_name_tag(job.source, REFLECTION_TAG)) for job in jobs}
        plan.earlier_results += [job.source for job in jobs if resolve_parent(job.source) in results]
        jobs = [job for job in jobs if resolve_parent(job.source) not in results]
    else:
        # Converting into the input directory leaves results that the next run finds as inputs.
        inputs = {resolve_parent(job.source): job.source for job in jobs}
        targets = {job.source: inputs.get(resolve_parent(job.output), job.source) for job in jobs}
        results = {path for source, path in targets.items() if path != source and _is_result_of(path, source)}
        plan.earlier_results += results
        jobs = [job for job in jobs if job.source not in results]
    outputs = {job.source: [path for path in (job.output, job.reflection) if path] for job in jobs}
    errors = find_output_conflicts(outputs, in_place_error="" if overwrite else _IN_PLACE_ERROR)
    for job in jobs:
        error = errors.get(job.source, "")
        (plan.video_jobs if job.source in video_sources else plan.jobs).append(replace(job, error=error))
    return plan


def plan_stream_removal(
    content: bytes, name: str, output: Path, format: str | None, reflection: bool
) -> RemovalPlan:
    """Create the job for a photo that was read from a stream. `output` must name an image file."""
    if not _is_output_file(output, None if format is None else parse_format(format), 1):
        raise UsageError(f"{output}: {name} has no file name; pass -o an image file, or -")
    layer = add_name_tag(output, REFLECTION_TAG) if reflection else None
    return RemovalPlan([RemovalJob(Path(name), output, layer, get_output_format(output), content=content)])


def _is_result_of(path: Path, source: Path) -> bool:
    with suppress(ImageError, OSError):
        recorded = read_provenance(Photo.open(path, accept_linear=True))
        return source.is_file() and recorded.get("Source") == compute_file_digest(source)
    return False


def _scan_directory(
    directory: Path, output: Path | None, plan: RemovalPlan, videos: VideoSelection
) -> list[Path]:
    """Return the files to process, and record the other files in `plan`."""

    def add_failed_job(path: Path, error: OSError) -> None:
        plan.jobs.append(RemovalJob(path, path, None, None, f"{path}: {error.strerror}"))

    scan = find_images(directory, (*RAW_SUFFIXES, *(VIDEO_MUXERS if videos == "all" else ())), add_failed_job)
    stems = {normalize_name(str(path.with_suffix(""))) for path in scan.images}
    nested_output = output.resolve() if output and directory.resolve() in output.resolve().parents else None
    sources: list[Path] = []
    for path in scan.images:
        stem = normalize_name(str(path.with_suffix("")))
        base = stem.removesuffix(REFLECTION_TAG)
        is_layer = base != stem and not stems.isdisjoint((base, base + CLEAN_TAG))
        in_output = nested_output and resolve_parent(path).is_relative_to(nested_output)
        (plan.earlier_results if stem.endswith(CLEAN_TAG) or is_layer or in_output else sources).append(path)
    plan.unsupported += scan.skipped
    return sources


def _is_video_output_file(output: Path, input_count: int) -> bool:
    """Return whether `output` names one file, for inputs that include a video."""
    if output.is_dir():
        return False
    if get_video_muxer(output) and input_count > 1:
        raise UsageError(f"{output}: names one file, but there are {input_count} inputs; pass -o a directory")
    if get_video_muxer(output):
        return True
    if output.exists() or get_output_format(output) or output.suffix.lower() in _UNWRITABLE | _OTHER_VIDEOS:
        raise UsageError(f"{output}: a video needs a directory or one of {', '.join(VIDEO_MUXERS)}")
    return False


def _is_output_file(output: Path, format: str | None, input_count: int) -> bool:
    if output.is_dir():
        return False
    if get_output_format(output) is None:
        if output.suffix.lower() in _UNWRITABLE:
            raise UsageError(f"{output}: cannot write this format; use one of {', '.join(SUFFIXES)}")
        if output.exists():
            raise UsageError(f"{output}: is a file without an image extension; pass a directory or an image")
        return False
    if input_count > 1:
        raise UsageError(f"{output}: names one file, but there are {input_count} photos; pass -o a directory")
    if format not in (None, get_output_format(output)):
        raise UsageError(f"{output}: its extension contradicts --format {format}")
    return True


def replace_format_suffix(path: Path, format: str | None) -> Path:
    """Return `path` with the extension of `format`, unless it already has one other than the rare ".mpo"."""
    if format is None or (get_output_format(path) == format and path.suffix.lower() != ".mpo"):
        return path
    has_image_suffix = get_output_format(path) or has_raw_suffix(path)
    return path.parent / ((path.stem if has_image_suffix else path.name) + SUFFIXES[format][0])


def add_name_tag(path: Path, tag: str) -> Path:
    """Insert `tag`, such as `CLEAN_TAG`, before the extension of `path`."""
    return path.parent / f"{path.stem}{tag}{path.suffix}"
