"""One image of an experiment: where it is, how it is read, and what divides it."""

import hashlib
import os
import uuid
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mldcbp.batch.identity import Signature, change_stamp
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.columns import FOUND
from mldcbp.core.image import UNNAMED, Image, PixelSize, PlaneIndex, as_array, check_pixel_size
from mldcbp.core.labels import empty_labels, label_objects, runs_of
from mldcbp.core.messages import Option, Refusal, numbered
from mldcbp.core.outlines import WORKING_AREA, Outline, split_parents
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Regions, is_outlines, plane_index
from mldcbp.io.images.reading import read_image, read_labels, read_objects
from mldcbp.io.images.stored import LARGE_BYTES, check_axes
from mldcbp.io.rois.reading import has_roi_suffix, read_rois
from mldcbp.segmentation.finder import ObjectFinder
from mldcbp.segmentation.tiling import join_sections


@dataclass(frozen=True)
class Reading:
    """What the user says about an image, in place of what its file says."""

    #: A letter for each axis of the file.
    axes: str | None = None
    #: In µm.
    pixel_size: float | PixelSize | None = None
    #: In the file's order.
    channel_names: Sequence[str] | None = None
    #: Along time, a label is one object.
    tracks: bool = False
    #: Each plane of a stack is classified on its own.
    by_plane: bool = False
    #: A letter for each slider of the image's layer. A "C" makes channels of that one.
    planes: str | None = None
    #: These three are fields of `Image`.
    calibrated: bool = True
    z_spacing: float | None = None
    downsample: float | None = None

    def __post_init__(self) -> None:
        """Refuse bad values now, instead of once for each file."""
        if self.axes:
            check_axes(self.axes)
        check_pixel_size(self.pixel_size)
        if self.z_spacing is not None and not 0 < self.z_spacing < np.inf:
            raise Refusal(Option("z_spacing"), f" is {self.z_spacing}. Give micrometres above 0.")
        names = self.channel_names or ()
        if isinstance(names, str) or "" in names or len({n.casefold() for n in names}) < len(names):
            cause = f" is {names!r}. Give a list with another name for each channel."
            raise Refusal(Option("channel_names"), cause)
        object.__setattr__(self, "channel_names", tuple(names) or None)

    @property
    def channel_axis(self) -> int | None:
        """Say which of `planes` holds channels."""
        return self.planes.index("C") if self.planes and "C" in self.planes else None

    def calibrate(self, image: Image) -> Image:
        """Give an image the user's pixel size, spacing and channel names."""
        names = tuple(self.channel_names or image.channel_names)
        if names and len(names) != image.channels:
            cause = f" gives {len(names)} name(s) for {image.channels} channel(s). "
            raise Refusal(Option("channel_names"), cause, "Give one for each.")
        stored_size = image.pixel_size if self.calibrated else None
        return replace(
            image,
            pixel_size=check_pixel_size(self.pixel_size) or stored_size,
            channel_names=names,
            calibrated=self.calibrated,
            z_spacing=self.z_spacing or image.z_spacing,
            downsample=self.downsample or 1.0,
        )

    def name_planes(self, image: Image) -> Image:
        """Give an image's leading axes the meaning that the user has chosen, if that fits."""
        if self.planes is None or len(self.planes) != len(image.shape) - 2:
            return image
        spacing = image.z_spacing if "Z" in self.planes else None
        image = replace(image, plane_axes=self.planes.replace("C", ""), z_spacing=spacing)
        if (axis := self.channel_axis) is None:
            return image

        def merged(level: Any) -> Any:
            level = np.moveaxis(level, axis, -3)
            return level.reshape(*level.shape[:-4], -1, *level.shape[-2:])

        levels = tuple(map(merged, image.coarser_levels))
        return replace(image, data=merged(image.data), coarser_levels=levels, channel_names=())


_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class RunLengths:
    """A label image in about a tenth of the room."""

    shape: tuple[int, ...]
    lengths: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, labels: Any) -> "RunLengths":
        bands = [
            runs_of(np.asarray(labels[*plane, top : top + _ROWS_AT_ONCE]))[1:]
            for plane in np.ndindex(*labels.shape[:-2])
            for top in range(0, labels.shape[-2], _ROWS_AT_ONCE)
        ]
        lengths, ids = map(np.concatenate, zip(*bands, strict=True))
        dtype = labels.dtype if labels.dtype.kind in "iu" else ids.dtype
        return cls(labels.shape, lengths.astype(np.uint32), ids.astype(dtype))

    @property
    def nbytes(self) -> int:
        return self.lengths.nbytes + self.labels.nbytes

    def decode(self) -> Any:
        """Expand the runs into labels, which are lazy if they are large."""
        decoded = empty_labels(self.shape, self.labels.dtype)
        *stack, height, width = self.shape
        ends = self.lengths.cumsum(dtype=np.int64)
        for number, plane in enumerate(np.ndindex(*stack)):
            for top in range(0, height, _ROWS_AT_ONCE):
                bottom = min(top + _ROWS_AT_ONCE, height)
                # No run goes on into the next row.
                first, last = ends.searchsorted(
                    (number * height + np.r_[top, bottom]) * width, "right"
                )
                if self.labels[first:last].any():
                    band = np.repeat(self.labels[first:last], self.lengths[first:last])
                    decoded[*plane, top:bottom] = band.reshape(-1, width)
        return as_array(decoded)


@dataclass(frozen=True)
class OwnRegions:
    """Regions that no file holds, because they were drawn, edited or made in the viewer."""

    #: A list of outlines, run lengths, or a lazy label image.
    data: Any = field(compare=False, repr=False)
    #: As a table's column `origin` gives it.
    origin: str
    edited: bool = False
    #: The share of the image in which they were looked for.
    searched_share: float = 1.0
    #: The regions in which they were looked for.
    searched: "OwnRegions | None" = None
    #: Stands for `data` in comparisons.
    checksum: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "checksum", _checksum(self.data))

    @classmethod
    def of(cls, regions: Any, origin: str, **details: Any) -> "OwnRegions":
        """Keep labels or outlines. Labels that are in memory are compressed."""
        is_in_memory = isinstance(regions, np.ndarray)
        return cls(RunLengths.of(regions) if is_in_memory else regions, origin, **details)

    @cached_property
    def runs(self) -> RunLengths:
        """Give the labels as a file holds them. Lazy ones are read for that only once."""
        return (
            self.data if isinstance(self.data, RunLengths) else RunLengths.of(as_array(self.data))
        )

    def read(self) -> Any:
        """Give the labels or the outlines back."""
        return self.data.decode() if isinstance(self.data, RunLengths) else self.data


def _checksum(regions: Any) -> str:
    """Digest run lengths or outlines. A lazy array is too large to read, and equals no other."""
    if isinstance(regions, RunLengths):
        arrays = [regions.lengths, regions.labels]
        details: object = regions.shape
    elif isinstance(regions, list):
        arrays = [np.asarray(ring, float) for one in regions for ring in (*one.rings, *one.nucleus)]
        details = [(one.plane, one.name, one.class_name, len(one.rings)) for one in regions]
    else:
        return uuid.uuid4().hex
    checksum = hashlib.sha256(repr(details).encode())
    for array in arrays:
        checksum.update(array.tobytes())
    return checksum.hexdigest()


#: A plane and a label as a table gives them, with None for "every".
TableKey = tuple[int | PlaneIndex | None, int | None]
#: A label image or ROI file, what finds the objects, or the regions themselves.
RegionSource = Path | ObjectFinder | OwnRegions | None


class FilePlace(NamedTuple):
    """Where one file lies in the image that it is part of."""

    time: int
    plane: int
    channel: str


@dataclass(frozen=True, slots=True)
class Field:
    """What the names of an image's files say of it."""

    #: One for each of its paths.
    places: tuple[FilePlace, ...]
    #: Its well, after any folders or names that tell the plates apart.
    group: str = ""
    #: What the names themselves call its plate.
    plate: str = ""
    #: In µm, from the maker's index file.
    pixel_size: float | None = None
    #: If each plane has a mask of its own: their paths from the folder of the first.
    masks: tuple[str, ...] = ()
    #: The user's, if the names were read by that.
    pattern: str = ""

    @property
    def shape(self) -> tuple[int, int]:
        """Count its time points and its planes."""
        times, planes, _ = zip(*self.places, strict=True)
        return max(times) + 1, max(planes) + 1

    @property
    def channels(self) -> list[str]:
        """Name its channels."""
        return list(dict.fromkeys(place.channel for place in self.places))

    def stacked(self, planes: Sequence[Any]) -> Any:
        """Stack an array for each time and plane, along those of the two axes that it has."""
        stack = [length for length in self.shape if length > 1]
        return np.stack(planes).reshape(*stack, *planes[0].shape) if stack else planes[0]


@dataclass(frozen=True, eq=False)
class Content:
    """What has been read of a source, or what its layers hold. It is used in place of the files."""

    image: Image | None = None
    regions: Regions | None = None
    #: A remark on the regions.
    note: str = ""


@dataclass(frozen=True, slots=True)
class ImageSource:
    """All that a thread, another machine or another day needs to read an image and its regions."""

    #: Its path within the listed folder, with forward slashes, or else the name of its layer.
    file: str
    #: One file, or those of a `layout`. Empty for a layer that came from no file.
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
    #: The `change_stamp` that each of its files had when they were last looked at.
    stamps: Mapping[Path, str] = field(default_factory=dict)
    content: Content | None = None
    #: Further files that `paths` lead to, such as the other parts of an OME-TIFF.
    companions: tuple[Path, ...] = ()
    layout: Field | None = None

    @property
    def name(self) -> str:
        """Give the name by which tables call it."""
        return f"{self.file} [{self.series}]" if self.series else self.file

    @property
    def path(self) -> Path:
        return self.paths[0]

    @property
    def identity(self) -> Hashable:
        """Identify the image by its place on disk."""
        return self.paths[:1], self.series, bool(self.layout and self.layout.shape != (1, 1))

    @property
    def finder(self) -> ObjectFinder | None:
        return self.regions if isinstance(self.regions, ObjectFinder) else None

    @property
    def files(self) -> list[Path]:
        """List the files of the image and of its regions."""
        return [*self.paths, *self.region_files]

    @property
    def region_files(self) -> list[Path]:
        """List the file of its regions, or the mask of each plane."""
        if not isinstance(first := self.regions, Path):
            return []
        masks = self.layout.masks if self.layout else ()
        if masks[:1] != (first.name,):
            return [first]
        return [Path(os.path.normpath(first.parent / name)) for name in masks]

    def stamped(self) -> "ImageSource":
        """Look at its files, so that `version` tells whether they have changed since."""
        files = *self.files, *self.companions
        return replace(self, stamps={path: change_stamp(path, self.series) for path in files})

    def version(self) -> Hashable:
        """Identify what `load` gives, as far as the `stamps` tell."""
        files = *self.paths, *self.companions
        pixels = self.revision or tuple(map(self.stamps.get, files))
        mask = tuple(map(self.stamps.get, self.region_files))
        classes = tuple(self.classes.items())
        return self.paths, self.series, pixels, self.reading, self.regions, mask, classes

    def with_regions(self, regions: RegionSource) -> "ImageSource":
        """Divide the image by other regions."""
        if regions is not None and regions == self.regions:
            return self
        content = self.content and replace(self.content, regions=None, note="")
        return replace(self, regions=regions, problem=None, content=content)

    def with_paths(self, shown: tuple[Path, ...]) -> "ImageSource":
        """Keep the channels of which layers show a file, or take other files altogether."""
        if not (self.layout and shown and set(shown) <= set(self.paths)):
            return replace(self, paths=shown, layout=None)
        files = dict(zip(self.paths, self.layout.places, strict=True))
        channels = {files[path].channel for path in shown}
        kept = {path: place for path, place in files.items() if place.channel in channels}
        return replace(
            self, paths=tuple(kept), layout=replace(self.layout, places=tuple(kept.values()))
        )

    def read_files(self) -> Image:
        """Read the image with the axes that its layers have."""
        if not self.paths:
            raise Refusal("It is closed, and came from no file. Open it again.")
        image = read_image(self.path, axes=self.reading.axes, series=self.series or None).image
        if self.paths[1:]:
            image = self._joined(image)
        if self.layout and self.layout.pixel_size:
            image = replace(image, pixel_size=check_pixel_size(self.layout.pixel_size))
        return self.reading.calibrate(image)

    def _joined(self, first: Image) -> Image:
        """Join the files of a field into one image. A large one is read as it is needed."""
        layout = self.layout or Field(
            tuple(FilePlace(0, 0, f"channel {n}") for n, _ in enumerate(self.paths, 1))
        )
        lazy = first.data.nbytes * len(self.paths) > LARGE_BYTES or None
        parts = [
            first,
            *(read_image(path, axes=self.reading.axes, lazy=lazy).image for path in self.paths[1:]),
        ]
        by_place = dict(zip(layout.places, parts, strict=True))
        if len(by_place) < len(parts):
            raise Refusal("Several of its files have the same channel, plane and time. Keep one.")
        for path, one in zip(self.paths, parts, strict=True):
            if one.shape != first.shape:
                raise Refusal(
                    f"{path.name} and {self.path.name} differ in size. Export the field again."
                )

        def pixels(time: int, plane: int, channel: str) -> Any:
            if part := by_place.get(FilePlace(time, plane, channel)):
                return part.data
            # A channel that was taken at one depth, as brightfield often is, stands for all.
            own = [place for place in by_place if (place.time, place.channel) == (time, channel)]
            if len(own) != 1:
                raise Refusal(
                    f"Its files lack plane {plane + 1} of time point {time + 1} in "
                    f"{channel or 'the stack'}. Copy or export the field again."
                )
            return by_place[own[0]].data

        channels = layout.channels
        planes = [
            np.concatenate([pixels(time, plane, one) for one in channels], axis=-3)
            for time, plane in np.ndindex(layout.shape)
        ]
        names = [
            name
            for channel, part in zip(channels, parts, strict=False)
            for name in (part.channel_labels if part.channels > 1 else [channel])
        ]
        added = "".join(
            letter for letter, length in zip("TZ", layout.shape, strict=True) if length > 1
        )
        image = replace(
            first,
            data=layout.stacked(planes),
            plane_axes=added + first.axes[:-2],
            coarser_levels=(),
        )
        return replace(image, rgb=False, channel_names=numbered(names)) if channels[1:] else image

    def read(self, stored: Image | None = None) -> Image:
        """Read the image as it is measured. `stored` spares a second call of `read_files`."""
        if self.content and self.content.image is not None:
            return self.content.image
        image = self.reading.name_planes(stored or self.read_files())
        if self.signature and not self.signature.matches(image):
            raise Refusal("Its file no longer holds the same pixels. Open the image again.")
        return image

    def load(self, *, strokes: bool = False, progress: Progress | None = None) -> AnnotatedImage:
        """Read the image and its regions. With `strokes`, a label image holds classes."""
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
            outlines = enumerate(regions.source, 1)
            classes = {(None, n): o.class_name for n, o in outlines if o.class_name}
        annotated = AnnotatedImage(image, regions, classes, self.name, self.group, note=note)
        if isinstance(own := self.regions, OwnRegions):
            annotated = replace(annotated, edited=own.edited, searched_share=own.searched_share)
        return replace(annotated, origin=origin_of(self.regions))

    def lay_on(self, image: Image, labels: Any) -> Regions:
        """Divide an image by labels or outlines, or with None leave it whole."""
        axis = self.reading.channel_axis
        if axis is not None and getattr(labels, "ndim", 0) > len(image.shape):
            labels = labels.max(axis=axis)  # drawn on any channel
        in_nucleus = None
        if getattr(labels, "shape", None) == (2, *image.shape):  # cells, and their nuclei
            labels, in_nucleus = labels[0], labels[1] > 0
        regions = replace(
            Regions.of(labels, image, tracks=self.reading.tracks), in_nucleus=in_nucleus
        )
        return replace(regions, spanned_axes=()) if self.reading.by_plane else regions

    def read_regions(
        self, image: Image, *, strokes: bool, progress: Progress | None = None
    ) -> tuple[Any, str]:
        """Read or find the labels or outlines, and give a note on them."""
        source, reading = self.regions, self.reading
        if isinstance(source, ObjectFinder):
            return source.find(image, progress), ""
        if not isinstance(source, Path):
            return source and source.read(), ""
        if has_roi_suffix(source):
            return _chosen(read_rois(source, image), strokes=strokes), ""
        if self.layout and (files := self.region_files)[1:]:
            planes = [
                read_labels(one) if strokes else label_objects(read_labels(one))[0] for one in files
            ]
            labels = np.asarray(self.layout.stacked(planes))
            if "Z" in image.axes and not (strokes or reading.by_plane):
                labels = labels.astype(np.int32)
                join_sections(labels, image.axes.index("Z"))
            return labels, ""
        if strokes:
            return read_labels(source), ""
        if reading.by_plane:
            image = replace(image, plane_axes=image.plane_axes.replace("Z", UNNAMED))
        return read_objects(source, like=image)


def _chosen(outlines: list[Outline], *, strokes: bool) -> list[Outline]:
    """Choose from a file with both: its annotations as strokes, or else its detections."""
    objects, parents = split_parents(outlines)
    painted = [outline for outline in parents if outline.class_name not in {"", WORKING_AREA}]
    return (painted if strokes else []) or objects or parents


def origin_of(regions: RegionSource) -> str:
    """Say where regions came from, as a table's column `origin` does."""
    if isinstance(regions, OwnRegions):
        return regions.origin
    if isinstance(regions, ObjectFinder):
        return f"{FOUND}{regions}"
    return "file" if regions else ""


def files_of(images: Iterable[ImageSource]) -> list[Path]:
    return [path for image in images for path in image.files]
