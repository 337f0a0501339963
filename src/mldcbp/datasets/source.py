"""One image of an experiment: where it is, how it is read, and what divides it."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import UNNAMED, Image, PlaneIndex
from mldcbp.core.outlines import WORKING_AREA, Outline, split_parents
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Regions, is_outlines, plane_index
from mldcbp.core.schema import FOUND
from mldcbp.datasets import channel_files
from mldcbp.datasets.own_regions import OwnRegions
from mldcbp.datasets.reading import Reading
from mldcbp.datasets.signature import Signature
from mldcbp.datasets.stamps import change_stamp
from mldcbp.io.images.reading import read_image, read_labels, read_objects
from mldcbp.io.regions.reading import has_roi_suffix, read_rois
from mldcbp.segmentation.finder import ObjectFinder

#: A plane and a label as a table gives them, with None for "every".
TableKey = tuple[int | PlaneIndex | None, int | None]
#: A label image or ROI file, what finds the objects, or the regions themselves.
RegionSource = Path | ObjectFinder | OwnRegions | None


@dataclass(frozen=True, eq=False)
class Content:
    """What has been read of a source, or what its layers hold. It is used in place of the files."""

    image: Image | None = None
    regions: Regions | None = None
    #: A remark on the regions.
    note: str = ""
    #: The `change_stamp` that each file had when it was read.
    stamps: Mapping[Path, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ImageSource:
    """All that a thread, another machine or another day needs to read an image and its regions."""

    #: Its path within the listed folder, with forward slashes, or else the name of its layer.
    file: str
    #: One file, or one for each channel. None for a layer that came from no file.
    paths: tuple[Path, ...] = ()
    series: str = ""
    reading: Reading = field(default_factory=Reading)
    regions: RegionSource = None
    #: Why it has no regions, if they were looked for. A ValueError says that they are in doubt.
    problem: FileNotFoundError | ValueError | None = None
    #: What a class table says of it.
    classes: Mapping[TableKey, str] = field(default_factory=dict)
    class_folder: str = ""
    #: The replicate, such as a well or an animal, and the treatment that it had.
    group: str = ""
    condition: str = ""
    #: If there is one, files with other pixels are refused.
    signature: Signature | None = None
    #: Stands for pixels that came from a layer, and so may differ from those of the files.
    revision: str = ""
    content: Content | None = None
    #: Further files that `paths` lead to, such as the other parts of an OME-TIFF.
    companions: tuple[Path, ...] = ()

    @property
    def name(self) -> str:
        """What tables call it."""
        return f"{self.file} [{self.series}]" if self.series else self.file

    @property
    def path(self) -> Path:
        return self.paths[0]

    @property
    def finder(self) -> ObjectFinder | None:
        return self.regions if isinstance(self.regions, ObjectFinder) else None

    @property
    def files(self) -> list[Path]:
        """Those of the image and of its regions."""
        return [*self.paths, *([self.regions] if isinstance(self.regions, Path) else [])]

    def stamps(self) -> dict[Path, str]:
        known = self.content.stamps if self.content else {}
        return {
            path: known.get(path) or change_stamp(path) for path in (*self.files, *self.companions)
        }

    def version(self) -> Hashable:
        """Equal for as long as `load` gives the same pixels and regions."""
        stamps = tuple(self.stamps().values())
        classes = tuple(self.classes.items())
        return self.paths, self.series, stamps, self.revision, self.reading, self.regions, classes

    def with_regions(self, regions: RegionSource) -> "ImageSource":
        if regions is not None and regions == self.regions:
            return self
        content = self.content and replace(self.content, regions=None, note="")
        return replace(self, regions=regions, problem=None, content=content)

    def read_files(self) -> Image:
        """The image with the axes that its layers have."""
        if not self.paths:
            raise ValueError("It is closed, and came from no file. Open it again.")
        options = {"axes": self.reading.axes, "series": self.series or None}
        image, *others = (read_image(path, **options).image for path in self.paths)  # type: ignore[arg-type]
        if any(other.shape != image.shape for other in others):
            names = ", ".join(path.name for path in self.paths)
            raise ValueError(f"The channels {names} differ in size. Export the field again.")
        if others:
            data = np.concatenate([channel.data for channel in (image, *others)], axis=-3)
            # By the files' numbers, so that a field that lacks one is not read with the next.
            named = list(filter(None, map(channel_files.parse, self.paths)))
            labels = tuple(f"channel {name.channel}" for name in named)
            labels = labels if len(labels) == data.shape[-3] else ()
            image = replace(image, data=data, rgb=False, channel_names=labels, coarser_levels=())
        return self.reading.calibrate(image)

    def read(self, stored: Image | None = None) -> Image:
        """The image as it is measured. `stored` spares a second call of `read_files`."""
        if self.content and self.content.image is not None:
            return self.content.image
        image = self.reading.name_planes(stored or self.read_files())
        if self.signature and not self.signature.matches(image):
            raise ValueError("Its file no longer holds the same pixels. Open the image again.")
        return image

    def load(self, *, strokes: bool = False, progress: Progress | None = None) -> AnnotatedImage:
        """The image with its regions. With `strokes`, the values of a label image are classes."""
        image = self.read()  # first, because an absent image also lacks its labels
        if self.problem:
            raise type(self.problem)(*self.problem.args)
        if self.content and self.content.regions:
            regions, note = self.content.regions, self.content.note
        else:
            labels, note = self.read_regions(image, strokes=strokes, progress=progress)
            regions = self.lay_on(image, labels)
        classes: dict[Any, str] = {
            (None if plane is None else plane_index(plane, image.shape), label): name
            for (plane, label), name in self.classes.items()
        }
        if not classes and is_outlines(regions.source):
            numbered = enumerate(regions.source, 1)
            classes = {(None, n): o.class_name for n, o in numbered if o.class_name}
        is_edited = isinstance(self.regions, OwnRegions) and self.regions.edited
        described = {"origin": origin_of(self.regions), "edited": is_edited, "note": note}
        return AnnotatedImage(image, regions, classes, self.name, self.group, **described)  # type: ignore[arg-type]

    def lay_on(self, image: Image, labels: Any) -> Regions:
        """Divide an image by labels or outlines, or with None leave it whole."""
        axis = self.reading.channel_axis
        if axis is not None and getattr(labels, "ndim", 0) > len(image.shape):
            labels = labels.max(axis=axis)  # drawn on any channel
        regions = Regions.of(labels, image, tracks=self.reading.tracks)
        return replace(regions, spanned_axes=()) if self.reading.by_plane else regions

    def read_regions(
        self, image: Image, *, strokes: bool, progress: Progress | None = None
    ) -> tuple[Any, str]:
        """Labels, outlines or None, and a note on them."""
        source, reading = self.regions, self.reading
        if isinstance(source, ObjectFinder):
            return source.find(image, progress), ""
        if not isinstance(source, Path):
            return source and source.read(), ""
        if has_roi_suffix(source):
            return _chosen(read_rois(source, image), strokes=strokes), ""
        if strokes:
            return read_labels(source), ""
        if reading.by_plane:
            image = replace(image, plane_axes=image.plane_axes.replace("Z", UNNAMED))
        return read_objects(source, like=image)


def _chosen(outlines: list[Outline], *, strokes: bool) -> list[Outline]:
    """Of a file with both, strokes are the annotations, and objects are the detections."""
    objects, parents = split_parents(outlines)
    painted = [outline for outline in parents if outline.class_name not in {"", WORKING_AREA}]
    return (painted if strokes else []) or objects or parents


def origin_of(regions: RegionSource) -> str:
    """As a table's column `origin` gives it."""
    if isinstance(regions, OwnRegions):
        return regions.origin
    if isinstance(regions, ObjectFinder):
        return f"{FOUND}{regions}"
    return "file" if regions else ""


def files_of(images: Iterable[ImageSource]) -> list[Path]:
    return [path for image in images for path in image.files]
