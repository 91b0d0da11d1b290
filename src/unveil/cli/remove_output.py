"""The messages and JSON of `unveil remove`."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from unveil.cli.console import print_message
from unveil.images.batch import describe_skipped_files, format_count, format_names
from unveil.images.discovery import get_video_muxer
from unveil.reflection.inference.batch import RemovalResult
from unveil.reflection.inference.output_paths import RemovalPlan


def print_ignored_files(plan: RemovalPlan) -> None:
    for message in describe_skipped_files(plan.unsupported):
        print_message(message)
    if any(map(get_video_muxer, plan.unsupported)):
        print_message("Add --videos to clean the videos in a directory")
    if plan.earlier_results:
        print_message(f"Did not clean {format_count(plan.earlier_results, 'earlier result')} again")


def describe_skipped_result(result: RemovalResult) -> str:
    """Return one line that says why `result` was skipped."""
    differences = f"stale (different {', '.join(result.stale)})"
    match result.reason:
        case "stale":
            return f"{result.job.output}: {differences}; add --overwrite to replace it"
        case "already-clean" if result.stale:
            return f"{result.job.source}: {differences}, and it replaced its source; clean a backup instead"
        case "already-clean":
            return f"{result.job.source}: is already a result; add --reclean to clean it again"
        case "unchanged":
            return f"{result.job.source}: no change"
    return f"{result.job.output}: already exists"


def print_summary(results: list[RemovalResult]) -> None:
    sources_by_data = defaultdict(list)
    results_by_reason: dict[str | None, list[RemovalResult]] = defaultdict(list)
    for result in results:
        results_by_reason[result.reason].append(result)
        for data_name in result.dropped:
            sources_by_data[data_name].append(str(result.job.source))
    for data_name, names in sources_by_data.items():
        noun = "file" if any(get_video_muxer(Path(name)) for name in names) else "photo"
        print_message(f"Dropped the {data_name} of {format_count(names, noun)}: {', '.join(names)}")
    for note in dict.fromkeys(note for result in results for note in result.notes):
        names = [str(result.job.source) for result in results if note in result.notes]
        print_message(f"{note}: {format_names(names)}")
    for reason, noun, template in (
        ("current", "up-to-date result", "Skipped {} ({}); add --overwrite to write again"),
        ("unverified", "existing file", "Skipped {} of unknown source ({}); add --overwrite if stale"),
        ("already-clean", "earlier result", "Did not clean {} again ({}); see --reclean"),
        ("unchanged", "photo", "Left {} unchanged ({})"),
    ):
        jobs = [result.job for result in results_by_reason[reason]]
        if paths := [job.source if reason == "already-clean" else job.output for job in jobs]:
            noun = "file" if noun == "photo" and any(map(get_video_muxer, paths)) else noun
            print_message(template.format(format_count(paths, noun), format_names(paths)))
    if len(results) > 1:
        print_message(", ".join(f"{count} {key}" for key, count in _count_statuses(results).items() if count))


def _count_statuses(results: list[RemovalResult]) -> dict[str, int]:
    statuses = [result.status for result in results]
    return {status: statuses.count(status) for status in ("written", "skipped", "failed")}


def build_json(plan: RemovalPlan, results: list[RemovalResult]) -> dict[str, Any]:
    files = [
        {
            "input": str(result.job.source),
            "status": result.status,
            "reason": result.reason,
            "stale": result.stale,
            "output": str(result.job.output) if not result.error and result.job.output.exists() else None,
            "reflection": str(layer) if not result.error and layer and layer.exists() else None,
            "change": None if result.change is None else round(result.change, 5),
            "dropped": result.dropped,
            "notes": result.notes,
            "error": result.error or None,
        }
        | dict(zip(("frames", "key_frames"), result.frame_counts or (), strict=False))
        for result in results
        for layer in [result.job.reflection]
    ]
    ignored = sorted(map(str, plan.unsupported + plan.earlier_results))
    pending = [str(job.source) for job in (plan.jobs + plan.video_jobs)[len(results) :]]
    return {**_count_statuses(results), "files": files, "ignored": ignored, "pending": pending}
