"""`unveil reflection`: synthesis, training, export and evaluation."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from unveil.cli.options import (
    ConfigOption,
    DevicesOption,
    JsonOption,
    MetricsOption,
    MinutesOption,
    OverwriteOption,
    QualityOption,
    ReportOption,
    StepsOption,
)
from unveil.cli.score_output import print_scores
from unveil.files.errors import UsageError
from unveil.files.extras import require_torch
from unveil.files.overwrite import check_output_file
from unveil.metrics.registry import parse_metrics

app = typer.Typer(help="Train, export and evaluate reflection removal.", no_args_is_help=True)

PresetOption = Annotated[
    Literal["compact", "base", "paper"] | None,
    typer.Option(help="The configuration: for a CPU (the default), for a GPU, or the paper's."),
]
PairsOption = Annotated[
    list[Path] | None,
    typer.Option(metavar="DIR", help="Real pairs, in blended/ and transmission/. May be repeated."),
]
PhotosOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Photos without reflections, for synthesis.")
]
SourcesOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE.toml", help="Weighted directories of photos, panoramas and pairs."),
]


@app.command("synth")
def synthesize_pairs(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The output directory.")],
    photos: Annotated[
        Path | None, typer.Argument(metavar="PHOTOS", help="A directory of reflection-free photos.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, help="The number of pairs to write.")] = 64,
    seed: Annotated[int, typer.Option(min=0, help="The random seed.")] = 0,
    pairs: PairsOption = None,
    sources: SourcesOption = None,
    preset: PresetOption = None,
    config: ConfigOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write pairs with simulated reflections, as sampled in training."""
    require_torch("Synthesis")
    from unveil.cli.console import configure_logging, track_progress
    from unveil.reflection.synthesis.loading.catalog import list_entries
    from unveil.reflection.synthesis.loading.sampler import CropSampler
    from unveil.reflection.synthesis.loading.sources import collect_sources
    from unveil.reflection.synthesis.writer import write_examples
    from unveil.reflection.training.presets import load_config

    configure_logging()
    data_config = replace(load_config(preset, config).data, clean=0.0)
    sampler = CropSampler(data_config, list_entries(collect_sources(photos, pairs or (), sources)))
    names = list(track_progress(write_examples(sampler, output, count, seed, overwrite), "Simulating", count))
    print(f"{len(names)} pairs in {output}")


@app.command("train")
def train_model(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="RUN", help="The run directory.")],
    photos: PhotosOption = None,
    pairs: PairsOption = None,
    sources: SourcesOption = None,
    hard_photos: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Clean photos to oversample, from `mine`.")
    ] = None,
    val: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Held-out pairs that select the best weights. May be repeated."),
    ] = None,
    preset: PresetOption = None,
    config: ConfigOption = None,
    steps: StepsOption = None,
    minutes: MinutesOption = None,
    devices: DevicesOption = None,
    init: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Fine-tune 'shipped', an exported model or a run.")
    ] = None,
) -> None:
    """Train PromptRR, or the config's `network.factory`. Repeat the command to resume an interrupted run."""
    require_torch("Training")
    from unveil.cli.console import configure_logging
    from unveil.reflection.training.train import train
    from unveil.training.trainer import is_first_process

    configure_logging()
    train(
        photos,
        output,
        pairs=pairs or (),
        sources=sources,
        hard_photos=hard_photos,
        val=val,
        preset=preset,
        config=config,
        steps=steps,
        minutes=minutes,
        devices=devices or 1,
        init=init,
    )
    if is_first_process():
        print(output)


@app.command("mine")
def mine_hard_photos(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE.json", help="The file to write.")],
    photos: PhotosOption = None,
    sources: SourcesOption = None,
    model: Annotated[
        str, typer.Option("--model", metavar="MODEL", help="'shipped', an exported model or a run.")
    ] = "shipped",
    overwrite: OverwriteOption = False,
) -> None:
    """List the reflection-free photos that a model changes, for `train --hard-photos`."""
    require_torch("Mining")
    from unveil.cli.console import configure_logging, track_progress
    from unveil.reflection.model_loading import load_model
    from unveil.reflection.synthesis.loading.catalog import list_entries
    from unveil.reflection.synthesis.loading.sources import collect_sources
    from unveil.reflection.training.hard_photos import find_hard_photos, list_candidates, write_hard_photos

    configure_logging()
    check_output_file(output, overwrite)
    candidates = list_candidates(list_entries(collect_sources(photos, file=sources)))
    paths = list(find_hard_photos(load_model(model), track_progress(candidates, "Scoring", len(candidates))))
    write_hard_photos(output, paths)
    print(f"{len(paths)} of {len(candidates)} photos in {output}")


@app.command("export")
def export_run(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run directory, or 'shipped'.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE.onnx", help="The file to write.")],
    split: Annotated[
        bool, typer.Option("--split", help="Put the weights in files beside it, as Unveil ships them.")
    ] = False,
    quantize: Annotated[bool, typer.Option(help="Store a `base` network's large matrices in 8 bits.")] = True,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a run's best weights as one ONNX file, for `remove --model` and `train --init`."""
    require_torch("Export")
    from unveil.reflection.export import export_model
    from unveil.reflection.factory_export import export_factory_model
    from unveil.reflection.factory_model import FactoryModel
    from unveil.reflection.model_loading import load_model

    model = load_model(run)
    if not isinstance(model, FactoryModel):
        export_model(model, output, split=split, quantize=quantize, overwrite=overwrite)
    elif split:
        raise UsageError(f"{run}: --split does not support a run with network.factory")
    else:
        export_factory_model(model, output, overwrite)
    print(output)


@app.command("evaluate")
def evaluate_model(
    sets: Annotated[
        list[Path], typer.Argument(metavar="SET...", help="A directory of pairs, or of such sets.")
    ],
    model: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="An exported model or a run, instead of the shipped one."),
    ] = None,
    quality: QualityOption = "standard",
    own_size: Annotated[
        bool, typer.Option("--own-size", help="Run the network at each image's own size, as papers do.")
    ] = False,
    metrics: MetricsOption = "psnr,psnr-matched,psnr-channels,ssim",
    as_json: JsonOption = False,
    report: ReportOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Score a model on pairs of photos with and without a reflection."""
    from unveil.cli.console import track_progress
    from unveil.metrics.report import Report
    from unveil.reflection.evaluation import collect_test_sets, evaluate_sets, load_method

    names = parse_metrics(metrics)
    pairings = collect_test_sets(sets)
    title = f"Reflection removal with {model or 'the shipped model'}"
    html_report = Report(report, title, overwrite) if report else None
    evaluation = evaluate_sets(
        pairings, load_method(model, own_size, quality), names, html_report, track_progress
    )

    source = "the network's 8-bit output at native resolution" if own_size else "unveil remove's PNG output"
    table = evaluation.build_table()
    table.messages.insert(0, f"The result is {source}; the input is the unchanged photo.")
    document = {
        "model": str(model) if model else None,
        "quality": quality,
        "own_size": own_size,
        **evaluation.to_json(),
    }
    print_scores(table, document if as_json else None, html_report, evaluation.errors)
