"""One image of a listing, and the way from its files to an annotated image."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import UNNAMED, Image, PlaneIndex, check_pixel_size
from mldcbp.core.messages import Message, Option
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import plane_index
from mldcbp.io.images.axes import check_axes
from mldcbp.io.images.reading import read_image, read_labels, read_objects
from mldcbp.io.regions.reading import ROI_SUFFIXES, read_rois
from mldcbp.segmentation.finder import ObjectFinder

#: A plane and a label as a table gives them, with None for "every".
TableKey = tuple[int | PlaneIndex | None, int | None]


@dataclass(frozen=True)
class Reading:
    """What the user says about all files of a listing."""

    #: For files that do not name their own.
    axes: str | None = None
    #: In µm, in place of what the files say.
    pixel_size: float | None = None
    #: In the files' order, in place of what they say.
    channel_names: Sequence[str] | None = None
    #: Along time, a label is one object.
    tracks: bool = False
    #: Along depth, each plane has objects of its own.
    by_plane: bool = False

    def __post_init__(self) -> None:
        """One refusal now, instead of one for each file."""
        if self.axes:
            check_axes(self.axes)
        check_pixel_size(self.pixel_size)
        names = self.channel_names or ()
        if isinstance(names, str) or "" in names or len({n.casefold() for n in names}) < len(names):
            cause = f" is {names!r}. Give a list with another name for each channel."
            raise ValueError(Message(Option("channel_names"), cause))


@dataclass(frozen=True, slots=True)
class ListedImage:
    """All that a thread or another machine needs to read one image and its regions."""

    #: The file's path within the source, with forward slashes.
    file: str
    path: Path
    series: str = ""
    reading: Reading = Reading()
    #: Its label image or ROI file.
    regions: Path | None = None
    #: Why it has none, if regions were looked for. A ValueError says that they are in doubt.
    problem: FileNotFoundError | ValueError | None = None
    #: What a class table says of it.
    classes: Mapping[TableKey, str] = field(default_factory=dict)
    class_folder: str = ""
    group: str = ""
    #: What finds its objects, in place of a file of regions.
    finder: ObjectFinder | None = None

    @property
    def name(self) -> str:
        """What tables call it."""
        return f"{self.file} [{self.series}]" if self.series else self.file

    def read(self) -> Image:
        reading = self.reading
        image = read_image(self.path, axes=reading.axes, series=self.series or None).image
        if reading.pixel_size is not None:
            image = replace(image, pixel_size=check_pixel_size(reading.pixel_size))
        if names := tuple(reading.channel_names or ()):
            if len(names) != image.channels:
                cause = f" gives {len(names)} name(s) for {image.channels} channel(s). "
                raise ValueError(Message(Option("channel_names"), cause, "Give one for each."))
            image = replace(image, channel_names=names)
        return image

    def load(self, *, strokes: bool = False) -> AnnotatedImage:
        return self.load_with_note(strokes=strokes)[0]

    def load_with_note(
        self, *, progress: Progress | None = None, strokes: bool = False
    ) -> tuple[AnnotatedImage, str]:
        if self.problem:
            raise type(self.problem)(*self.problem.args)
        image = self.read()
        regions, note = self._read_regions(image, strokes=strokes, progress=progress)
        return self._annotate(image, regions), note

    def _read_regions(
        self, image: Image, *, strokes: bool, progress: Progress | None
    ) -> tuple[Any, str]:
        """Labels, outlines or None, and a note on them. The values of `strokes` are classes."""
        if self.finder:
            return self.finder.find(image, progress), ""
        if self.regions is None:
            return None, ""
        if self.regions.name.lower().endswith(ROI_SUFFIXES):
            return read_rois(self.regions, image), ""
        if strokes:
            return read_labels(self.regions), ""
        if self.reading.by_plane:
            image = replace(image, plane_axes=image.plane_axes.replace("Z", UNNAMED))
        return read_objects(self.regions, like=image)

    def _annotate(self, image: Image, regions: Any) -> AnnotatedImage:
        classes = {
            (None if plane is None else plane_index(plane, image.shape), label): name
            for (plane, label), name in self.classes.items()
        }
        annotated = AnnotatedImage.of(
            image, regions, classes, tracks=self.reading.tracks, name=self.name, group=self.group
        )
        if self.reading.by_plane and regions is not None:
            return replace(annotated, regions=replace(annotated.regions, spanned_axes=()))
        return annotated


def files_of(images: Iterable[ListedImage]) -> list[Path]:
    return [path for image in images for path in (image.path, image.regions) if path]
