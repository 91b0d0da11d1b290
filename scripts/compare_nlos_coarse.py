"""The NLOS paper's Table 1 on the simulated `plate` rig: small networks at one CPU budget and two seeds."""

from pathlib import Path

from comparison_table import TRAINER_SETTINGS, Result, Row, print_table, write_config
from nlos_benchmark import Benchmark, parse_options

# `plate` computes its light transport at 48×48, so the walls hold no finer detail.
SETTINGS = {
    "coarse": {
        "pretrained": False,
        "varied": 0.0,
        "network.autoencoder.size": 48,
        "loss.perceptual": 0.0,
        "mapping.rate": 0.0015,
        "trainer": TRAINER_SETTINGS | {"batch": 8},
    }
}
OPTIONS_KEY = "coarse.network.options"
NAFNET_OPTIONS = {"width": 16, "enc_blk_nums": [1] * 3, "middle_blk_num": 1, "dec_blk_nums": [1] * 3}
SR3_OPTIONS = {
    "widths": [16, 32, 64],
    "layers_per_block": 1,
    "prediction_type": "v_prediction",
    "sampling_steps": 8,
}
STAGE_1 = Row("Stage 1", "nlos/coarse/from-wall")
SWINIR = Row(
    "SwinIR", "nlos/baselines/swinir", {OPTIONS_KEY: {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 2]}}
)
ROWS = [
    Row("NAFNet", "nlos/baselines/nafnet", {OPTIONS_KEY: NAFNET_OPTIONS}),
    SWINIR,
    Row("NLOS-OT", "nlos/coarse/nlos-ot"),
    Row(
        "Uformer", "nlos/baselines/uformer", {OPTIONS_KEY: {"embed_dim": 8, "depths": [1] * 9, "win_size": 3}}
    ),
    Row("SR3", "nlos/baselines/sr3", {OPTIONS_KEY: SR3_OPTIONS}),
    STAGE_1,
    Row("Stage 1, from the linear estimate", "nlos/coarse/full"),
]


def main() -> None:
    benchmark = Benchmark(options := parse_options(__doc__))

    def run_row(row: Row, seed: int, directory: Path, metrics: list[str]) -> Result:
        config = write_config(directory / "config.toml", row, SETTINGS | {"coarse.trainer.seed": seed})
        return benchmark.fit_and_score(benchmark.linear_model, "coarse", config, directory, metrics)

    print_table(options, ROWS, run_row, {"The linear estimate": benchmark.prepare()})


if __name__ == "__main__":
    main()
