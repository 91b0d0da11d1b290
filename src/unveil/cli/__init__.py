"""The `unveil` command. Its modules import heavy libraries only when a command runs."""

import gc
import sys
from typing import Annotated

import typer

from unveil.cli import compare, console, merge, nlos, plugin, reflection, remove, score, serve, watch
from unveil.files.errors import UnveilError, UsageError

app = typer.Typer(
    name="unveil",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Plain help starts faster, and keeps brackets such as ".[torch]".
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(remove.remove)
app.command()(merge.merge)
app.command()(score.score)
app.command()(compare.compare)
app.command()(serve.serve)
app.command()(watch.watch)
app.add_typer(plugin.app, name="plugin")
app.add_typer(reflection.app, name="reflection")
app.add_typer(nlos.app, name="nlos")


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"unveil {version('unveil')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Recover the scene that a photo hides: remove reflections, and see around corners."""


def main() -> None:
    """Run a command. An expected failure prints one line and exits with 1, or with 2 for bad usage."""
    console.configure_streams()
    try:
        app(prog_name="unveil")
    except (UnveilError, OSError) as error:
        from unveil.cli.console import print_message

        if isinstance(error, OSError) and error.filename is not None:
            print_message(f"{error.filename}: {error.strerror}")
        else:
            print_message(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        if "torch" not in sys.modules:  # Triton would report frozen objects as leaks.
            gc.freeze()  # Skips the garbage collection of all modules at exit.
