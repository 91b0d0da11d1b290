"""What the `compare_nlos_*.py` scripts share: simulated `plate` pairs, their linear stage, and scoring."""

import argparse
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from comparison_table import Result, count_steps, create_parser, update_result

from unveil import nlos
from unveil.files.atomic import atomic_directory
from unveil.images.discovery import pair_directories
from unveil.images.srgb_io import read_srgb
from unveil.metrics.scoring import Scorer

TRAIN_COUNT, TEST_COUNT = 1000, 50


def parse_options(description: str | None) -> argparse.Namespace:
    parser = create_parser(description, "psnr,ssim,dists,lpips")
    parser.add_argument("--train", type=Path, required=True, help="a directory of training scenes")
    parser.add_argument("--test", type=Path, required=True, help="a directory of test scenes")
    return parser.parse_args()


@dataclass(frozen=True)
class Benchmark:
    options: argparse.Namespace

    @property
    def linear_model(self) -> Path:
        return self.options.output / "linear"

    def prepare(self) -> Result:
        """Simulate both splits and fit the linear stage, once. Return that stage's scores."""
        output = self.options.output
        if not (self.linear_model / "linear.safetensors").exists():
            _simulate_subset(self.options.train, TRAIN_COUNT, output / "train")
            _simulate_subset(self.options.test, TEST_COUNT, output / "test")
            nlos.fit(output / "train/walls", output / "train/scenes", self.linear_model)
        score = partial(self.score_stage, self.linear_model, "linear", output / "linear-outputs")
        return update_result(output / "linear.json", self.options.metrics, score)

    def fit_and_score(
        self, initial_model: Path, stage: str, config: Path, directory: Path, metrics: list[str]
    ) -> Result:
        """Add `stage` to a copy of `initial_model`, in `directory`/model."""
        train, model = self.options.output / "train", directory / "model"
        if not model.exists():
            with atomic_directory(model) as temporary:
                shutil.copytree(
                    initial_model, temporary, ignore=shutil.ignore_patterns("runs"), dirs_exist_ok=True
                )
        minutes = self.options.seconds / 60
        nlos.fit(train / "walls", train / "scenes", model, stage=stage, config=config, minutes=minutes)
        return self.score_stage(model, stage, directory / "outputs", metrics) | {"steps": count_steps(model)}

    def score_stage(self, model: Path, stage: str, output_directory: Path, metrics: list[str]) -> Result:
        """Score one stage alone. `nlos.evaluate` would also score every earlier one."""
        test, scorer = self.options.output / "test", Scorer(metrics)
        result = nlos.reconstruct(test / "walls", output_directory, model=model, stage=stage, force=True)
        if result.problems:
            raise SystemExit("\n".join(result.problems))
        for pair in pair_directories(output_directory, test / "scenes").pairs:
            scorer.add(read_srgb(pair.first), read_srgb(pair.second))
        return scorer.mean()


def _simulate_subset(scenes: Path, count: int, output: Path) -> None:
    """Simulate `count` evenly spaced files of `scenes`, without their class directories."""
    paths = sorted(path for path in scenes.rglob("*") if path.is_file())
    (subset := output / "sources").mkdir(parents=True, exist_ok=True)
    for index, path in enumerate(paths[:: max(1, len(paths) // count)][:count]):
        shutil.copyfile(path, subset / f"{output.name}-{index:04}{path.suffix}")
    nlos.simulate(subset, "plate", output)
