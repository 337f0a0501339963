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
        metavar="REGEX", help="Finds the slide or animal in each file's name, or in its folders."
    ),
]
GroupByFolder = Annotated[
    bool, Option("--group-by-folder", help="Each folder of images is one slide, well or animal.")
]
ByPlane = Annotated[
    bool, Option("--by-plane", help="In a z-stack, treat each plane of an object on its own.")
]
Axes = Annotated[
    str | None,
    Option(metavar="LETTERS", help="The axes, in place of what the files say: CYX, ZYX, TCYX, ..."),
]
PixelSize = Annotated[
    float | None, Option(metavar="MICRONS", help="µm per pixel, in place of what the files say.")
]
Sample = Annotated[
    int | None, Option(metavar="N", min=1, help="Use only N random examples of each class.")
]
Seed = Annotated[int, Option(min=0, metavar="N", help="For samples and splits.")]
Channels = Annotated[
    str | None, Option(metavar="LIST", help="The channels to use: names, or numbers from 0.")
]
Background = Annotated[
    list[str] | None,
    Option(metavar="CLASS", help="Leave this class out of a map's shares. It may be repeated."),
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
class Reading:
    """What the files may not say themselves, and which of them belong together."""

    axes: Axes = None
    pixel_size: PixelSize = None
    channel_names: Annotated[
        str | None,
        Option(metavar="LIST", help="The files' channels in their order, as in DAPI,GFP."),
    ] = None
    group_pattern: GroupPattern = None
    group_by_folder: GroupByFolder = False

    @property
    def settings(self) -> dict[str, Any]:
        """As `list_folder` takes them."""
        return asdict(self) | {"channel_names": words(self.channel_names)}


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


@dataclass(frozen=True)
class Classifier:
    """The parameters of `TextureClassifier`, which keeps the defaults."""

    preset: Annotated[
        str | None, Option(metavar="NAME", help='"default", or "paper" for the published method.')
    ] = None
    features: Annotated[
        str | None,
        Option(
            metavar="LIST",
            help="What describes a region, out of texture,edge,surroundings,shape,intensity.",
        ),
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
    cytoplasm: Annotated[
        int | None, Option(metavar="PIXELS", help="Also measure so far beyond each nucleus.")
    ] = None
    scales: Annotated[
        str | None, Option(metavar="LIST", help="The pattern's steps, out of 1,2,4,8,16,32.")
    ] = None
    orientation: Annotated[
        bool, Option("--orientation", help="Tell textures apart by their direction too.")
    ] = False
    brightness: Annotated[
        bool | None,
        Option(
            "--brightness/--no-brightness",
            help="Whether absolute brightness counts. By default, if it decides and is not RGB.",
        ),
    ] = None
    colour: Annotated[
        bool | None,
        Option("--colour/--no-colour", help="Compare channels with each other. On for RGB."),
    ] = None

    @property
    def settings(self) -> dict[str, Any]:
        """The preset, and whatever else was chosen."""
        chosen = asdict(self) | {
            "preset": self.preset or ("paper" if self.descriptor else "default"),
            "features": words(self.features),
            "channels": channel_list(self.channels),
            "scales": whole_numbers(self.scales, "--scales"),
            "orientation": self.orientation or None,
        }
        return {name: value for name, value in chosen.items() if value is not None}

    def build(self) -> "TextureClassifier":
        from mldcbp.classifier.texture import TextureClassifier

        return TextureClassifier(**self.settings)


def words(text: str | None) -> list[str] | None:
    return None if text is None else [word.strip() for word in text.split(",")]


def channel_list(text: str | None) -> tuple[int | str, ...] | None:
    return (
        None if text is None else tuple(int(w) if w.isdecimal() else w for w in words(text) or ())
    )


def whole_numbers(text: str | None, option: str) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(int(part) for part in text.split(","))
    except ValueError:
        raise ValueError(f"{option} is {text!r}. Give numbers with commas, as in 1,2.") from None


def check_file(path: Path | None, *, overwrite: bool) -> None:
    """Refuse a file that could not be written, before the work instead of after it."""
    from mldcbp.core.atomic import check_target

    if path is None:
        return
    if path.expanduser().is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file to write.")
    check_target(path, overwrite=overwrite)
