"""The directory that holds a training run, and the settings that identify the run."""

import csv
import hashlib
import io
import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unveil.files.atomic import write_atomic
from unveil.files.errors import ModelError, UsageError
from unveil.files.identity import diff_settings
from unveil.files.versions import check_version
from unveil.training.migration import migrate_settings

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2


@dataclass(frozen=True)
class TrainingRun:
    directory: Path

    @property
    def settings_path(self) -> Path:
        return self.directory / "config.json"

    @property
    def frozen_path(self) -> Path:
        """Weights that no stage trains, written once."""
        return self.directory / "frozen.safetensors"

    @property
    def checkpoint_path(self) -> Path:
        return self.directory / "checkpoint.safetensors"

    @property
    def best_path(self) -> Path:
        """The last stage's best trainable weights."""
        return self.directory / "best.safetensors"

    @property
    def tensorboard_directory(self) -> Path:
        return self.directory / "tensorboard"

    def get_sample_path(self, stage: str, step: int) -> Path:
        return self.directory / "samples" / f"{stage}-{step:07}.jpg"

    def read_settings(self) -> dict[str, Any]:
        """The stored settings, migrated to the current key names."""
        try:
            settings = json.loads(self.settings_path.read_bytes())
            check_version(self.directory, version := settings.pop("format"), FORMAT_VERSION)
        except (OSError, ValueError, KeyError) as error:
            raise ModelError(f"{self.directory}: not a training run (no readable config.json)") from error
        return migrate_settings(settings) if version == 1 else settings

    def diff_settings(self, settings: Mapping[str, Any]) -> list[str]:
        """One message for each stored value that `settings` changes or lacks. Empty for the same run."""
        return diff_settings(self.read_settings(), settings)

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        """Reject a directory that holds other files, or a checkpoint saved under different settings."""
        if not self.settings_path.exists():
            if self.directory.exists() and any(p.name[0] != "." for p in self.directory.iterdir()):
                raise UsageError(f"{self.directory}: holds other files; give a new directory for the run")
        elif (differences := self.diff_settings(settings)) and self.checkpoint_path.exists():
            raise UsageError(
                f"{self.directory}: holds a run with other settings or data ({'; '.join(differences[:3])}). "
                "Repeat its command to resume it, or continue in a new directory with --init"
            )

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        write_atomic(self.settings_path, json.dumps({"format": FORMAT_VERSION, **settings}, indent=2) + "\n")

    def write_curves(self, rows: list[dict[str, Any]]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
        write_atomic(self.directory / "curves.csv", text.getvalue())


def find_run(parent: Path, name: str, settings: Mapping[str, Any]) -> TrainingRun:
    """The run `parent/name-*` that has these `settings`, or else a new one named after their hash."""
    unfinished = {}
    for run in map(TrainingRun, sorted(parent.glob(f"{name}-*"))):
        with suppress(ModelError):  # An unreadable run matches no settings.
            if not (differences := run.diff_settings(settings)):
                return run
            if run.checkpoint_path.exists():
                unfinished[run.directory] = "; ".join(differences[:3])
    for directory, summary in unfinished.items():
        logger.warning("%s is not resumed (%s); starting a new run", directory, summary)
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]
    return TrainingRun(parent / f"{name}-{digest}")
