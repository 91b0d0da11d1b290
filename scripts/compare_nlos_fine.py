"""The NLOS paper's Table 2 (b) to (d). Run compare_nlos_coarse.py first, with the same arguments."""

from pathlib import Path

from compare_nlos_coarse import STAGE_1, SWINIR
from comparison_table import TRAINER_SETTINGS, Result, Row, get_run_directory, print_table, write_config
from nlos_benchmark import Benchmark, parse_options

# New control branches on the shipped prior, trained with Eq. 5's losses alone.
SETTINGS = {
    "fine": {
        "pretrained": False,
        "through_sampler": False,
        "decoded_fraction": 0.25,
        "loss": {"lpips": 0.0, "features": 0.0, "adversarial": 0.0},
        "control.rate": 0.0015,
        "trainer": TRAINER_SETTINGS,
    }
}
# Each row, and the row of compare_nlos_coarse.py whose network it is conditioned on.
ROWS = [
    (Row("Stage 2", "nlos/fine/full"), STAGE_1),
    (Row("(b) Without the coarse network", "nlos/fine/no-coarse-stage"), None),
    (Row("(c) SwinIR as the coarse network", "nlos/fine/full"), SWINIR),
    (Row("(d) ControlNet", "nlos/fine/controlnet-only", {"fine.decoded_fraction": 0.0}), STAGE_1),
]


def main() -> None:
    benchmark = Benchmark(options := parse_options(__doc__))
    coarse_rows = {row.name: coarse_row for row, coarse_row in ROWS}

    def run_row(row: Row, seed: int, directory: Path, metrics: list[str]) -> Result:
        coarse_row = coarse_rows[row.name]
        model = (
            get_run_directory(options, coarse_row, seed) / "model" if coarse_row else benchmark.linear_model
        )
        if not (model / ("coarse.safetensors" if coarse_row else "linear.safetensors")).exists():
            raise SystemExit(f"{model}: not fitted; run compare_nlos_coarse.py with the same arguments")
        config = write_config(directory / "config.toml", row, SETTINGS | {"fine.trainer.seed": seed})
        return benchmark.fit_and_score(model, "fine", config, directory, metrics)

    print_table(options, [row for row, _ in ROWS], run_row, {})


if __name__ == "__main__":
    main()
