"""The arguments and options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mldcbp.core.options import MapOptions, Options


def declared(group: type[Options], name: str) -> Any:
    """Offer one of a group's options on the command line. It is None unless it is given."""
    declaration = group.declarations()[name]
    flag = name.replace("_", "-")
    least, most = declaration.limits
    is_undecided = declaration.kind is bool and getattr(group, name) is None
    flags = f"--{flag}/--no-{flag}" if is_undecided else f"--{flag}"
    return Option(flags, help=declaration.help, metavar=declaration.metavar, min=least, max=most)


Window = Annotated[int | None, declared(MapOptions, "window")]
Model = Annotated[Path, Argument(help="A model file, from `mldcbp train` or from napari.")]
Images = Annotated[Path, Argument(help="An image, a folder of images, or its zip or tar archive.")]
Source = Annotated[
    Path,
    Argument(help="A folder of class folders or its archive; or images, given their classes."),
]

Regions = Annotated[
    Path | None,
    Option(help="A label image or ROI file, or a folder with one named after each image."),
]
ClassTable = Annotated[
    Path | None,
    Option("--table", help="A CSV file of file and class, and perhaps label, plane and group."),
]
ByPlane = Annotated[
    bool, Option("--by-plane", help="In a z-stack, treat each plane of an object on its own.")
]
Sample = Annotated[
    int | None, Option(metavar="N", min=1, help="Use only N random examples of each class.")
]
Seed = Annotated[int, Option(min=0, metavar="N", help="For samples and splits.")]
Background = Annotated[
    list[str] | None,
    Option(metavar="CLASS", help="Leave this class out of a map's shares. It may be repeated."),
]

NetworkModel = Annotated[
    str | None,
    Option(metavar="NAME|FOLDER", help="Take the network from here, on Hugging Face or on disk."),
]

Rows = Annotated[
    Path | None,
    Option("--output", "-o", help="The table's file. Without it, rows go to stdout."),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that exist.")]
Resume = Annotated[
    bool, Option("--resume", help="Continue a table: do only new, changed and failed files.")
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Work on this dask cluster, whose workers see the same paths."),
]


@dataclass(frozen=True)
class Examples:
    """Which examples there are, and their classes."""

    regions: Regions = None
    table: ClassTable = None
    by_plane: ByPlane = False
    sample: Sample = None
    seed: Seed = 0


@dataclass(frozen=True)
class Running:
    dry_run: Annotated[
        bool, Option("--dry-run", help="List what each file would be used for, and do nothing.")
    ] = False
    overwrite: Overwrite = False
    scheduler: Scheduler = None
    as_json: Json = False


def check_file(path: Path | None, *, overwrite: bool) -> None:
    """Refuse a file that could not be written, before the work instead of after it."""
    from mldcbp.core.atomic import check_target

    if path is None:
        return
    if path.expanduser().is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file to write.")
    check_target(path, overwrite=overwrite)
