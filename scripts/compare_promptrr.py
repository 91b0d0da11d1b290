"""PromptRR's Tables 2 to 4, with Restormer and Uformer: small networks at one CPU budget and two seeds."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from comparison_table import (
    TRAINER_SETTINGS,
    Result,
    Row,
    count_steps,
    create_parser,
    print_table,
    write_config,
)

from unveil.metrics.scoring import Scorer
from unveil.reflection.model_loading import load_model
from unveil.reflection.synthesis.loading.catalog import list_pairs
from unveil.reflection.torch_inference import TorchModel
from unveil.reflection.training.train import train
from unveil.reflection.training.validation import read_validation_pairs

TEST_SHORT_SIDE = 96
# `compact`'s data, loss and optimizer, with the paper's architecture: no pretrained features and no gate.
SETTINGS = {
    "network": {
        "width": 16,
        "blocks": [1, 1, 1, 1],
        "stride": 1,
        "backbone": False,
        "convolution": False,
        "head": "pixels",
        "gate": False,
        "working_size": TEST_SHORT_SIDE,
    },
    "data": {
        "patch": 48,
        "short_side": [48, 96],
        "moved": 0,
        "clean": 0,
        "built": 0,
        "vary_scenes": False,
        "align_pairs": False,
    },
    "pretrain": {"steps": 30},
    "diffusion": {"steps": 10},
    "joint": {"steps": 60, "warmup_fraction": 0.05},
    "trainer": TRAINER_SETTINGS | {"batch": 4},
}
ROWS = [
    Row("PromptRR", "reflection/ablations/full"),
    Row("Without interaction", "reflection/ablations/no-interaction"),
    Row("Without PIIM", "reflection/ablations/no-piim"),
    Row("Prompts in the FFN only", "reflection/ablations/feed-forward-only"),
    Row("Prompts in attention only", "reflection/ablations/attention-only"),
    Row("Without diffusion models", "reflection/ablations/cnn"),
    Row(
        "Restormer",
        "reflection/baselines/restormer",
        {"network.options": {"dim": 16, "num_blocks": [1] * 4, "num_refinement_blocks": 1}},
    ),
    Row(
        "Uformer",
        "reflection/baselines/uformer",
        {"network.options": {"embed_dim": 8, "depths": [1] * 9, "win_size": 3}},
    ),
]


def main() -> None:
    parser = create_parser(__doc__, "psnr,psnr-matched,ssim")
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--pairs", type=Path, action="append", default=[])
    parser.add_argument("--test", type=Path, required=True, help="a directory of held-out pairs")
    options = parser.parse_args()
    test_pairs = read_validation_pairs(list_pairs(options.test, held_out=True), TEST_SHORT_SIDE)

    def score_method(method: Callable[[np.ndarray], np.ndarray], metrics: Sequence[str]) -> Result:
        scorer = Scorer(metrics)
        for pair in test_pairs:
            blended, target = (image / np.float32(255) for image in pair)
            scorer.add(np.rint(method(blended) * 255) / 255, target)
        return scorer.mean()

    def run_row(row: Row, seed: int, directory: Path, metrics: list[str]) -> Result:
        config = write_config(directory / "config.toml", row, SETTINGS | {"trainer.seed": seed})
        run = directory / "run"
        train(options.photos, run, pairs=options.pairs, config=config, minutes=options.seconds / 60)
        return score_method(TorchModel(load_model(run), run).run_pass, metrics) | {"steps": count_steps(run)}

    print_table(options, ROWS, run_row, {"The input": score_method(lambda image: image, options.metrics)})


if __name__ == "__main__":
    main()
