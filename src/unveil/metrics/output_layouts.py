"""Matching one method's outputs with the ground truth, in the layouts that released methods write."""

from collections import Counter, defaultdict
from pathlib import Path

from unveil.images.batch import format_names
from unveil.images.discovery import find_images, group_by_stem, normalize_name
from unveil.metrics.comparison import describe_unmatched
from unveil.metrics.pairing import match_outputs

PLACEHOLDER = "{}"

# ERRNet, DSRNet and RDNet write these beside each result: input, ground truths, reflection and residual.
_INPUT_STEM = "m_input"
_COPY_STEMS = (_INPUT_STEM, "t_label", "r_label")
_OTHER_LAYER_SUFFIXES = ("_r", "_rr")

type Matches = tuple[dict[Path, Path], list[str]]  # The output by ground truth, and error messages.


def match_method_outputs(outputs: Path, truths: Path) -> Matches:
    """Match the files under `truths`. `outputs` is a directory, or a path with `PLACEHOLDER` for the name."""
    if PLACEHOLDER in str(outputs) and not outputs.exists():
        return _match_template(str(outputs), truths)
    if candidates := _find_image_directories(outputs):
        return _match_image_directories(candidates, outputs, truths)
    cases, errors = match_outputs(outputs, truths)
    return {case.target: case.result for case in cases}, errors


def _list_truths(truths: Path) -> tuple[list[Path], list[str]]:
    groups = group_by_stem(truths).values()
    errors = [describe_unmatched(*group) for group in groups if len(group) > 1]
    return [group[0] for group in groups if len(group) == 1], errors


def _match_template(template: str, truths: Path) -> Matches:
    paths, errors = _list_truths(truths)
    matches = {}
    for truth in paths:
        output = Path(template.replace(PLACEHOLDER, str(truth.relative_to(truths).with_suffix(""))))
        if output.is_file():
            matches[truth] = output
        else:
            errors.append(f"{output}: no such file")
    return matches, errors


def _find_image_directories(outputs: Path) -> dict[Path, list[Path]]:
    """Return the candidate results in each directory that holds the layers of one image."""
    files = defaultdict(list)
    for path in find_images(outputs).images:
        files[path.parent].append(path)
    candidates = {}
    for directory, paths in files.items():
        if any(path.stem == _INPUT_STEM for path in paths):
            layers = [path for path in paths if path.stem not in _COPY_STEMS]
            candidates[directory] = [path for path in layers if not path.stem.endswith(_OTHER_LAYER_SUFFIXES)]
        elif results := [path for path in paths if path.stem.startswith(f"{directory.name}_clean_")]:
            candidates[directory] = results  # XReflection's validation images.
    return candidates


def _match_image_directories(candidates: dict[Path, list[Path]], outputs: Path, truths: Path) -> Matches:
    paths, errors = _list_truths(truths)
    keys_by_stem = defaultdict(list)
    for directory in candidates:
        keys_by_stem[normalize_name(directory.name)].append((_split_path(directory, outputs), directory))
    directories = {}
    for truth in paths:
        # The methods add directories for the run and the set, or omit the truth's subdirectories.
        key = _split_path(truth.with_suffix(""), truths)
        directories[truth] = [
            directory
            for other, directory in keys_by_stem[key[-1]]
            if key[-len(other) :] == other[-len(key) :]
        ]
    truth_counts = Counter(directory for found in directories.values() for directory in found)
    matches = {}
    for truth, found in directories.items():
        results = [path for directory in found for path in candidates[directory]]
        if not results:
            errors.append(f"{truth}: has no result in {outputs}")
        elif len(results) > 1:
            errors.append(
                f"{truth}: has {len(results)} results ({format_names(results)}); "
                f"select one with a path that has {PLACEHOLDER} for the image's name"
            )
        elif truth_counts[results[0].parent] > 1:
            errors.append(f"{truth}: {results[0]} also matches another ground truth with the same stem")
        else:
            matches[truth] = results[0]
    errors += [f"{path}: has no matching ground truth" for path in candidates if path not in truth_counts]
    return matches, errors


def _split_path(path: Path, root: Path) -> tuple[str, ...]:
    return tuple(map(normalize_name, path.relative_to(root).parts))
