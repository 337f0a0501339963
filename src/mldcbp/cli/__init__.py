"""The `mldcbp` command. Each command imports the library as it runs, so that help is instant."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from mldcbp.cli.applying import features, map_textures, predict
from mldcbp.cli.compare import compare
from mldcbp.cli.console import InUtf8, as_command, show
from mldcbp.cli.learning import evaluate, train
from mldcbp.cli.weights import weights

app = typer.Typer(
    cls=InUtf8,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"mldcbp {version('napari-mldcbp')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Classify images, regions and pixels by their texture.

    \b
    Examples:
      mldcbp evaluate cells/ --report report.html
      mldcbp train cells/ -o cells.mldcbp
      mldcbp predict cells.mldcbp new_cells/ -o predictions.csv
    """


def demo(
    output: Annotated[
        Path | None,
        typer.Option(help="Open no window, and write a picture and a table into this folder."),
    ] = None,
) -> None:
    """Open napari on the sample, trained and classified.

    With no display, do the same job and write a picture and a table into a new folder.
    """
    from mldcbp.layers import demo as job

    screen = sys.platform != "linux" or os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")
    if output is None and screen:
        job.show()
    else:
        show(job.write(output))


app.command()(as_command(evaluate))
app.command()(as_command(train))
app.command()(as_command(predict))
app.command("map")(as_command(map_textures))
app.command()(as_command(features))
app.command()(as_command(compare))
app.command()(as_command(weights))
app.command()(as_command(demo))
