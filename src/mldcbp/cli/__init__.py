"""The `mldcbp` command. Each command imports the library as it runs, so that help is instant."""

from typing import Annotated

import typer

from mldcbp.cli.commands import InUtf8, as_command
from mldcbp.cli.compare import compare
from mldcbp.cli.demo import demo
from mldcbp.cli.evaluate import evaluate
from mldcbp.cli.features import features
from mldcbp.cli.finding import weights
from mldcbp.cli.map import map_textures
from mldcbp.cli.predict import predict
from mldcbp.cli.train import train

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


app.command()(as_command(evaluate))
app.command()(as_command(train))
app.command()(as_command(predict))
app.command("map")(as_command(map_textures))
app.command()(as_command(features))
app.command()(as_command(compare))
app.command()(as_command(weights))
app.command()(as_command(demo))
