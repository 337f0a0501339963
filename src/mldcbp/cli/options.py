"""The arguments and options that several commands share."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from mldcbp.classifier.texture import TextureClassifier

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
GroupPattern = Annotated[
    str | None,
    Option(
        metavar="REGEX", help="Finds the slide or patient in a file name, to be held out whole."
    ),
]
Axes = Annotated[
    str | None,
    Option(metavar="LETTERS", help="For files that do not name their axes: CYX, ZYX, TCYX, ..."),
]
PixelSize = Annotated[
    float | None, Option(metavar="MICRONS", help="µm per pixel, in place of what the files say.")
]
Sample = Annotated[
    int | None, Option(metavar="N", min=1, help="Use only N random examples of each class.")
]
Seed = Annotated[int, Option(min=0, metavar="N", help="For samples and splits.")]
Channels = Annotated[
    str | None, Option(metavar="LIST", help="The channels to use, counted from 0, as in 0,2.")
]
Window = Annotated[
    int | None,
    Option(
        metavar="PIXELS",
        min=10,
        max=400,
        help="The width of the patch that decides a pixel's class: the model's, or else 40.",
    ),
]

Rows = Annotated[
    Path | None,
    Option("--output", "-o", help="The CSV file to write. Without it, rows go to stdout."),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that exist.")]
Resume = Annotated[
    bool, Option("--resume", help="Continue the table of a stopped run, and retry failed files.")
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Work on this dask cluster, whose workers see the same paths."),
]


@dataclass(frozen=True)
class Reading:
    """What the files may not say themselves."""

    axes: Axes = None
    pixel_size: PixelSize = None


@dataclass(frozen=True)
class Examples:
    """Which examples there are, and their classes and groups."""

    regions: Regions = None
    table: ClassTable = None
    group_pattern: GroupPattern = None
    sample: Sample = None
    seed: Seed = 0


@dataclass(frozen=True)
class Running:
    overwrite: Overwrite = False
    scheduler: Scheduler = None
    as_json: Json = False


@dataclass(frozen=True)
class Classifier:
    """The parameters of `TextureClassifier`, which keeps the defaults."""

    preset: Annotated[
        str | None, Option(metavar="NAME", help='"default", or "paper" for the published method.')
    ] = None
    descriptor: Annotated[
        str | None,
        Option(metavar="NAME", help="Another descriptor, such as LBP. Implies --preset paper."),
    ] = None
    reduction: Annotated[
        str | None, Option(metavar="pca|lda", help="Project the features before the SVM.")
    ] = None
    gamma: Annotated[
        str | None, Option(metavar="RULE", help="A rule for the SVM's γ in place of the preset's.")
    ] = None
    channels: Channels = None
    scales: Annotated[
        str | None, Option(metavar="LIST", help="The pattern's steps, out of 1,2,4,8,16,32.")
    ] = None
    orientation: Annotated[
        bool, Option("--orientation", help="Tell textures apart by their direction too.")
    ] = False
    brightness: Annotated[
        bool, Option("--brightness", help="Tell textures apart by their brightness too.")
    ] = False
    colour: Annotated[
        bool | None,
        Option("--colour/--no-colour", help="Compare channels with each other. On for RGB."),
    ] = None

    @property
    def settings(self) -> dict[str, Any]:
        """The preset, and whatever else was chosen."""
        chosen = asdict(self) | {
            "preset": self.preset or ("paper" if self.descriptor else "default"),
            "channels": whole_numbers(self.channels, "--channels"),
            "scales": whole_numbers(self.scales, "--scales"),
            "orientation": self.orientation or None,
            "brightness": self.brightness or None,
        }
        return {name: value for name, value in chosen.items() if value is not None}

    def build(self) -> "TextureClassifier":
        from mldcbp.classifier.texture import TextureClassifier

        return TextureClassifier(**self.settings)


def whole_numbers(text: str | None, option: str) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(int(part) for part in text.split(","))
    except ValueError:
        raise ValueError(f"{option} is {text!r}. Give numbers with commas, as in 1,2.") from None


def check_file(path: Path | None, *, overwrite: bool) -> None:
    """Refuse a file that could not be written, before the work instead of after it."""
    import tempfile

    from mldcbp.core.atomic import check_target

    if path is None:
        return
    if path.expanduser().is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file to write.")
    folder = check_target(path, overwrite=overwrite).parent
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(
            f"{folder} cannot be written to ({error.strerror}). Choose another."
        ) from None
