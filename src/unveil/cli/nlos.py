"""`unveil nlos`: passive non-line-of-sight imaging commands."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from unveil.cli.options import (
    ConfigOption,
    DevicesOption,
    JsonOption,
    MetricsOption,
    MinutesOption,
    OverwriteOption,
    PresetOption,
    ReportOption,
    StepsOption,
)
from unveil.cli.score_output import print_scores, print_table
from unveil.files.errors import UsageError
from unveil.metrics.registry import DEFAULT_METRICS

if TYPE_CHECKING:
    from unveil.nlos import BatchResult

app = typer.Typer(
    no_args_is_help=True, help="Recover a hidden scene from a photo of the wall that it lights."
)

RIG_HELP = "A TOML file, or a built-in rig: plate or periscopy-chair."
MODEL_HELP = "A directory that fit wrote."

WallsArgument = Annotated[Path, typer.Argument(metavar="WALLS", help="A directory of wall photos.")]
ScenesArgument = Annotated[
    Path, typer.Argument(metavar="SCENES", help="What the screen showed, under the same names.")
]
OutputOption = Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The directory to write.")]
StageOption = Annotated[
    str | None, typer.Option("--stage", metavar="linear|coarse|fine", help="The last stage to run.")
]
CropOption = Annotated[
    str | None, typer.Option("--crop", metavar="X,Y,W,H", help="The wall's region in the photo, in pixels.")
]
SeedOption = Annotated[int, typer.Option(min=0, help="The same seed gives the same files.")]
LabelsOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE.csv", help="Each scene's name and class, instead of subdirectories."),
]
CoarseImagesOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Another method's coarse images, for the fine stage's ablation."),
]
ModelOption = Annotated[Path | None, typer.Option("--model", metavar="MODEL", help=MODEL_HELP)]
RigOption = Annotated[str | None, typer.Option("--rig", metavar="RIG", help=RIG_HELP)]
ForceOption = Annotated[bool, typer.Option("--force", help="Use walls that do not fit the model or the rig.")]


@app.command()
def demo(output: OutputOption, overwrite: OverwriteOption = False) -> None:
    """Recover a few images from simulated wall photos."""
    from unveil import nlos

    evaluation, result = nlos.demo(output, overwrite=overwrite)
    print_table(evaluation.to_table())
    report_batch_result(result, output)


@app.command()
def patterns(
    output: OutputOption,
    count: Annotated[int, typer.Option(min=1, help="Number of patterns.")] = 1000,
    size: Annotated[str, typer.Option(metavar="WxH", help="For a real screen, give its own.")] = "96x96",
    seed: SeedOption = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Write images to calibrate a rig with."""
    from unveil import nlos
    from unveil.cli.console import track_progress

    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*[xX×,]\s*(\d{1,9})\s*", size)):
        raise UsageError(f"--size {size!r}: expected WxH, such as 1920x1080")
    shape = int(match[2]), int(match[1])
    result = nlos.patterns(
        output, count=count, size=shape, seed=seed, overwrite=overwrite, progress=track_progress
    )
    report_batch_result(result, output)


@app.command()
def simulate(
    scenes: Annotated[Path, typer.Argument(metavar="SCENES", help="An image, or a directory to search.")],
    rig: Annotated[str, typer.Option("--rig", metavar="RIG", help=RIG_HELP)],
    output: OutputOption,
    seed: SeedOption = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Write the wall photos that a rig would give, as DIR/walls and DIR/scenes."""
    from unveil import nlos
    from unveil.cli.console import track_progress

    result = nlos.simulate(scenes, rig, output, seed=seed, overwrite=overwrite, progress=track_progress)
    report_batch_result(result, output)


@app.command()
def fit(
    walls: WallsArgument,
    scenes: ScenesArgument,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="MODEL", help="The directory to write.")],
    stage: StageOption = None,
    crop: CropOption = None,
    preset: PresetOption = None,
    config: ConfigOption = None,
    steps: StepsOption = None,
    minutes: MinutesOption = None,
    devices: DevicesOption = None,
    init: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Initial weights, instead of the shipped ones.")
    ] = None,
    labels: LabelsOption = None,
    prior: Annotated[
        str | None,
        typer.Option(metavar="NAME_OR_DIR", help="Stable Diffusion 1 or 2, or a prior of your own."),
    ] = None,
    coarse_images: CoarseImagesOption = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Fit this stage again if MODEL has it.")
    ] = False,
) -> None:
    """Calibrate a rig from pairs of images, with no measurements. Repeat the command to resume it."""
    from unveil import nlos
    from unveil.cli.console import configure_logging, track_progress

    configure_logging()
    result = nlos.fit(
        walls,
        scenes,
        output,
        stage=stage,
        crop=crop,
        preset=preset,
        config=config,
        steps=steps,
        minutes=minutes,
        devices=devices,
        init=init,
        labels=labels,
        prior=prior,
        coarse_images=coarse_images,
        overwrite=overwrite,
        progress=track_progress,
    )
    if not (result.outcome.written or result.outcome.skipped):  # One of several processes, and not the first.
        return
    score = result.score
    print(f"Fitted on {result.model.config.linear.pairs} pairs. Held-out PSNR, on {score.count} of them:")
    print(f"  linear      {score.psnr:5.2f} dB\n  mean image  {score.mean_image_psnr:5.2f} dB")
    if coarse := result.model.coarse_score:
        print(f"On {coarse.count} that the networks did not train on:")
        print(f"  coarse      {coarse.psnr:5.2f} dB\n  linear      {coarse.linear_psnr:5.2f} dB")
    report_batch_result(result.outcome, output)


@app.command()
def prior(
    scenes: Annotated[
        Path, typer.Argument(metavar="SCENES", help="Images, in a subdirectory for each class.")
    ],
    output: OutputOption,
    labels: LabelsOption = None,
    config: ConfigOption = None,
    steps: StepsOption = None,
    minutes: MinutesOption = None,
    devices: DevicesOption = None,
    init: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A prior whose denoiser to train further.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Train a small diffusion prior for fit --prior. Repeat the command to resume it."""
    from unveil import nlos
    from unveil.cli.console import configure_logging, track_progress

    configure_logging()
    result = nlos.train_prior(
        scenes,
        output,
        labels=labels,
        config=config,
        steps=steps,
        minutes=minutes,
        devices=devices or 1,
        init=init,
        overwrite=overwrite,
        progress=track_progress,
    )
    report_batch_result(result, output)


@app.command()
def reconstruct(
    walls: Annotated[list[Path], typer.Argument(metavar="WALL...", help="Photos, .npy files, directories.")],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE_OR_DIR", help="An image file or a directory.")
    ],
    model: ModelOption = None,
    rig: RigOption = None,
    stage: StageOption = None,
    crop: CropOption = None,
    seed: SeedOption = 0,
    samples: Annotated[
        int, typer.Option(min=1, help="Fine scenes to draw for each wall, with their spread.")
    ] = 1,
    coarse_images: CoarseImagesOption = None,
    force: ForceOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Recover the scene behind each wall photo, with a model or from a rig's geometry."""
    from unveil import nlos
    from unveil.cli.console import track_progress

    result = nlos.reconstruct(
        walls,
        output,
        model=model,
        rig=rig,
        stage=stage,
        crop=crop,
        seed=seed,
        samples=samples,
        coarse_images=coarse_images,
        force=force,
        overwrite=overwrite,
        progress=track_progress,
    )
    report_batch_result(result, output)


@app.command()
def evaluate(
    walls: WallsArgument,
    scenes: ScenesArgument,
    model: ModelOption = None,
    rig: RigOption = None,
    crop: CropOption = None,
    metrics: MetricsOption = DEFAULT_METRICS,
    as_json: JsonOption = False,
    report: ReportOption = None,
    stage: StageOption = None,
    seed: SeedOption = 0,
    labels: LabelsOption = None,
    coarse_images: CoarseImagesOption = None,
    force: ForceOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Score a model on pairs that it has not seen, or the stages from a rig's geometry."""
    from unveil import nlos
    from unveil.cli.console import print_message, track_progress

    result = nlos.evaluate(
        walls,
        scenes,
        model,
        rig=rig,
        crop=crop,
        metrics=metrics,
        report=report,
        stage=stage,
        seed=seed,
        labels=labels,
        coarse_images=coarse_images,
        force=force,
        overwrite=overwrite,
        progress=track_progress,
    )
    for message in result.messages:
        print_message(message)
    if report:
        print_message(f"Wrote {report}")
    print_scores(result.to_table(), result.to_json() if as_json else None, None, result.problems)


@app.command()
def export(model: Annotated[Path, typer.Argument(metavar="MODEL", help=MODEL_HELP)]) -> None:
    """Add ONNX graphs to a model of another architecture than the shipped one, to run it without PyTorch."""
    from unveil import nlos

    report_batch_result(nlos.export(model), model)


def report_batch_result(result: BatchResult, output: Path) -> None:
    from unveil.cli.console import print_message

    def format_paths(paths: list[Path]) -> str:
        return str(paths[0]) if len(paths) == 1 else f"{len(paths)} files in {output}"

    for line in result.problems + result.messages:
        print_message(line)
    if result.skipped:
        print_message(f"Skipped what already exists ({format_paths(result.skipped)}); see --overwrite")
    if result.written:
        print_message(f"Wrote {format_paths(result.written)}")
    if result.problems:
        raise typer.Exit(1)


@app.command()
def capture(
    scenes: Annotated[Path, typer.Argument(metavar="SCENES", help="An image, or a directory to search.")],
    camera: Annotated[
        str,
        typer.Option(metavar="'COMMAND {}'", help="Takes one photo and saves it as {}. No shell is used."),
    ],
    output: OutputOption,
    settle: Annotated[float, typer.Option(metavar="SECONDS", help="Delay before each photo.")] = 0.5,
    black_every: Annotated[
        int, typer.Option(metavar="N", help="Measure the ambient light after every N scenes.")
    ] = 10,
    crop: CropOption = None,
    window: Annotated[
        str | None,
        typer.Option(metavar="WxH+X+Y", help="Another monitor's size and position, instead of the main one."),
    ] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="Timeout for each photo.")] = 120,
    force: Annotated[bool, typer.Option("--force", help="Continue if a rig check fails.")] = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Show each scene full-screen and photograph the wall, into DIR/walls and DIR/scenes.

    Esc stops, and the same command resumes.
    """
    from unveil import nlos
    from unveil.cli.console import track_progress

    result = nlos.capture(
        scenes,
        camera,
        output,
        settle=settle,
        black_every=black_every,
        crop=crop,
        window=window,
        timeout=timeout,
        force=force,
        overwrite=overwrite,
        progress=track_progress,
    )
    report_batch_result(result, output / "walls")
