"""The options that users set. Each is declared here, for the library, the forms and the commands.

This module imports nothing slow, since the command line's help is made from it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import TYPE_CHECKING, Any, Self

from mldcbp.core.messages import Option, Refusal

if TYPE_CHECKING:
    from mldcbp.descriptors import Descriptor

DEFAULT_WINDOW = 40
WINDOW_RANGE = 10, 400
WIDEST_CYTOPLASM = 200


@dataclass(frozen=True)
class Declaration:
    """How an option is offered to people."""

    #: In a form.
    label: str
    help: str
    _: KW_ONLY
    #: What is typed or ticked: str, int, float or bool.
    kind: type = str
    #: Stands for the value in a command's help.
    metavar: str | None = None
    #: Turns typed text into the value.
    parse: Callable[[str], Any] | None = None
    #: The values that a form offers, by their descriptions.
    choices: Mapping[str, Any] = field(default_factory=dict)
    limits: tuple[float | None, float | None] = None, None
    #: What an empty field of a form means.
    placeholder: str = ""


def option(default: Any, label: str, help: str, **details: Any) -> Any:
    """Declare a dataclass field as an option, with the `details` of a `Declaration`."""
    return field(default=default, metadata={"declaration": Declaration(label, help, **details)})


def parse_words(text: str) -> tuple[str, ...]:
    """Split a list that was typed with commas."""
    return tuple(word.strip() for word in text.replace(";", ",").split(","))


def parse_channels(text: str) -> tuple[int | str, ...]:
    """Split a typed list of channels into names and numbers."""
    return tuple(int(word) if word.isdecimal() else word for word in parse_words(text) if word)


def _parse_scales(text: str) -> tuple[int, ...]:
    if not all(word.isdecimal() for word in parse_words(text)):
        raise Refusal(Option("scales"), f" is {text!r}. Give numbers with commas, as in 1,2.")
    return tuple(map(int, parse_words(text)))


@dataclass(frozen=True)
class Options:
    """A group of options."""

    @classmethod
    def declarations(cls) -> dict[str, Declaration]:
        """List the options that are offered in forms and commands, by name."""
        return {one.name: one.metadata["declaration"] for one in fields(cls) if one.metadata}

    @classmethod
    def from_command(cls, **given: Any) -> Self:
        """Build the group from the options that a command line names."""
        return cls(**given)

    def as_dict(self) -> dict[str, Any]:
        """List the values by name."""
        return {one.name: getattr(self, one.name) for one in fields(self)}


@dataclass(frozen=True)
class ClassifierOptions(Options):
    """The parameters of `TextureClassifier`, which describes them."""

    preset: str = option(
        "default",
        "Method",
        "The default is the more accurate. The paper's sees one scale and one direction, in grey.",
        metavar="default|paper",
        choices={
            "Default: any size, turn and exposure": "default",
            "Paper: 5×5 codes, exactly as published": "paper",
        },
    )
    _: KW_ONLY
    features: Sequence[str] | None = option(
        None,
        "Features",
        "What describes a region, out of texture,edge,surroundings,shape,intensity.",
        metavar="LIST",
        parse=parse_words,
    )
    channel_axis: int | None = None
    channels: Sequence[int | str] | None = option(
        None,
        "Channels",
        "The channels to use, with commas: names, or numbers from 0.",
        metavar="LIST",
        parse=parse_channels,
        placeholder="all",
    )
    cytoplasm: int | None = option(
        None,
        "Cytoplasm, px",
        "Also measure each cell so far beyond its nucleus.",
        kind=int,
        metavar="PIXELS",
        limits=(0, WIDEST_CYTOPLASM),
    )
    scales: Sequence[int] = option(
        (1, 2, 4, 8),
        "Detail",
        "The sizes of detail that count, as steps out of 1,2,4,8,16,32.",
        metavar="LIST",
        parse=_parse_scales,
        choices={
            "Fine to coarse (1–8 pixels)": (1, 2, 4, 8),
            "Finest only (1 pixel)": (1,),
            "Fine (1–2 pixels)": (1, 2),
            "Coarse (2–16 pixels)": (2, 4, 8, 16),
            "Very coarse (4–32 pixels)": (4, 8, 16, 32),
        },
    )
    orientation: bool = option(
        False, "Direction matters", "Tell a texture from the same texture turned.", kind=bool
    )
    brightness: bool | None = option(
        None,
        "Brightness counts",
        "Absolute brightness needs the same exposure in every image. By default it counts for "
        "the objects of images that are not RGB, if it decides.",
        kind=bool,
        choices={"If it decides": None, "Always": True, "Never": False},
    )
    colour: bool | None = option(
        None,
        "Colour counts",
        "Colour is the differences between channels, and needs a steady balance between them. By "
        "default it counts in RGB images.",
        kind=bool,
        choices={"In colour photographs": None, "Always": True, "Never": False},
    )
    network: Any = option(
        False,
        "Add a pretrained network (slow)",
        "Also learn from what DINOv2 sees in each object or image. It is about a hundred times "
        "slower, and needs the extra `network`.",
        kind=bool,
    )
    descriptor: "str | Descriptor | None" = option(
        None,
        "Descriptor",
        "Another descriptor, such as LBP. It goes with the paper's method.",
        metavar="NAME",
    )
    gamma: str | None = option(
        None, "Rule for γ", "A rule for the SVM's γ in place of the preset's.", metavar="RULE"
    )
    reduction: str | None = option(
        None,
        "Reduce first",
        "Project the features before the SVM, as the paper proposes. It seldom helps.",
        metavar="pca|lda",
    )

    @classmethod
    def from_command(cls, **given: Any) -> Self:
        """Let a descriptor imply the preset that it needs."""
        implied: dict[str, Any] = {"preset": "paper"} if "descriptor" in given else {}
        return cls(**implied | given)


@dataclass(frozen=True)
class MapOptions(Options):
    """How a model of tissue maps."""

    window: int = option(
        DEFAULT_WINDOW,
        "Window",
        "The width of the patch that decides a pixel's class. Larger is steadier. By default it "
        f"is the model's, or else {DEFAULT_WINDOW}.",
        kind=int,
        metavar="PIXELS",
        limits=WINDOW_RANGE,
    )
    min_area: float = option(
        0.0,
        "Smallest patch",
        "Smaller patches take the class around them: in µm², or in pixels without a pixel size.",
        kind=float,
        metavar="AREA",
        limits=(0, None),
        placeholder="Keep all",
    )

    def __post_init__(self) -> None:
        """Refuse values that could not map."""
        least, most = WINDOW_RANGE
        if not least <= self.window <= most:
            raise Refusal(f"The window is {self.window} pixels. Choose from {least} to {most}.")
        if not 0 <= self.min_area < math.inf:
            raise Refusal(Option("min_area"), f" is {self.min_area}. Give an area of 0 or more.")


@dataclass(frozen=True)
class FolderOptions(Options):
    """What the files of a folder may not say themselves, as `list_folder` takes it."""

    pattern: str | None = option(
        None,
        "File names",
        "A regular expression for the files' names, with any of the named parts plate, well, "
        "field, channel, plane, time and cycle.",
        metavar="REGEX",
        placeholder=r"As makers write them; or (?P<well>\w\d\d)_c(?P<channel>\d)",
    )
    group_pattern: str | None = option(
        None,
        "Groups",
        "A regular expression that finds the slide or animal in each file's name or folders.",
        metavar="REGEX",
        placeholder=r"None; or such as slide(\d+)",
    )
    group_by_folder: bool = option(
        False,
        "Each folder is a group",
        "The images of one slide, well or animal lie in one folder.",
        kind=bool,
    )
    axes: str | None = option(
        None,
        "Axes",
        "The axes, in place of what the files say: C for channels, Z for depth and T for time, "
        "as in CYX.",
        metavar="LETTERS",
        parse=str.strip,
        placeholder="As the files say; or such as CYX",
    )
    channel_names: Sequence[str] | None = option(
        None,
        "Channel names",
        "A name for each channel, in the files' order, as in DAPI,GFP.",
        metavar="LIST",
        parse=parse_words,
        placeholder="As the files say; or such as DAPI, GFP",
    )
    pixel_size: float | None = option(
        None,
        "Pixel size",
        "µm per pixel, in place of what the files say.",
        kind=float,
        metavar="MICRONS",
    )
    z_spacing: float | None = option(
        None,
        "Z step",
        "µm between the planes of a stack, in place of what the files say.",
        kind=float,
        metavar="MICRONS",
    )
