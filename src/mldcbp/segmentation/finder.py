"""Finding objects: the settings, and how they are applied."""

import threading
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from math import sqrt
from typing import Any

import numpy as np
from scipy import ndimage as ndi

from mldcbp.core.image import Image, as_array, as_image, check_size
from mldcbp.core.labels import empty_labels, runs_of
from mldcbp.core.messages import Option, Refusal
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Regions
from mldcbp.segmentation import estimating, pretrained, stored_finder
from mldcbp.segmentation.estimating import channel_number, mean_pixel_size
from mldcbp.segmentation.foreground import Size
from mldcbp.segmentation.outlining import grow_to_cells
from mldcbp.segmentation.signals import CONTRASTS, Contrast
from mldcbp.segmentation.tiling import (
    Planes,
    check_diameter,
    check_pixels,
    join_sections,
    label_in_tiles,
)
from mldcbp.segmentation.watershed import CLEAR, RECIPES, Standard, Watershed

#: One of the names below, or a function from an image to labels.
Segmenter = str | Callable[[np.ndarray], Any]
WATERSHED, INSTANSEG = "watershed", "instanseg"
#: The finders of stored models, which go on finding what they found in their releases.
WATERSHED_0_2, WATERSHED_0_3 = "watershed 0.2", "watershed 0.3"
WATERSHEDS = WATERSHED, WATERSHED_0_2, WATERSHED_0_3
_NAMED = *WATERSHEDS, INSTANSEG
#: A file holds this and a function's name in its place.
FUNCTION = "the function "
#: How `str` begins for a segmenter that is not ours.
OBJECTS_WITH = "objects with "

#: Each tile finds its own background and noise, so it is about as large as a camera's field.
TILE_SIDE = 1400
_TILE_SIDE_0_2 = 2048
_MOST_VOXELS_IN_TILE = 2**23
#: For the overlap of tiles, if the diameter is not given.
_ASSUMED_DIAMETER = 40.0
#: How many planes an object is taken to span, if their spacing is not known.
_ASSUMED_PLANES = 8.0
# Other people's functions may not be safe in threads, and networks have threads of their own.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class ObjectFinder:
    """Settings that find the same kind of object in every image of an experiment.

    Make one with `estimate`. Its fields are plain values, so `dataclasses.asdict` gives JSON
    from which ``ObjectFinder(**fields)`` makes it again.

    Parameters
    ----------
    diameter : float
        That of a typical object, in pixels. A function as the `segmenter` does without it.
    contrast : {"bright", "dark", "haematoxylin"}
        What sets the objects apart from their background.
    channel : int or None
        The channel that shows them, counted from 0, or None for all channels together.
    channel_name : str or None
        Its name. In an image whose channels have names, this decides.
    pixel_size : float or None
        The micrometres per pixel at which `diameter` holds. It is rescaled for other sizes.
    segmenter : str or callable
        As for `find_objects`. A saved model holds only the name of a function.
    whole_cells : bool
        As for `find_objects`.
    weights : tuple of float, optional
        What the watershed has learnt from recounted squares about which pieces are objects.

    Examples
    --------
    >>> from skimage import data
    >>> finder = ObjectFinder.estimate(data.coins(), diameter=45)
    >>> print(finder)
    bright objects about 45 pixels across
    >>> finder.find(data.coins()[:100]).shape
    (100, 384)
    """

    diameter: float | None = None
    contrast: Contrast = "bright"
    channel: int | None = None
    channel_name: str | None = None
    pixel_size: float | None = None
    _: KW_ONLY
    segmenter: Segmenter = WATERSHED
    whole_cells: bool = False
    weights: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if self.weights is not None:
            object.__setattr__(self, "weights", tuple(map(float, self.weights)))
            if len(self.weights) != len(RECIPES["bright"].weights):
                raise Refusal("These weights are not a finder's. Leave them out.")
        check_segmenter(self.segmenter)
        if self.diameter is not None:
            check_diameter(self.diameter)
        elif self.segmenter in _NAMED:
            raise Refusal("Give the objects' diameter, or use ObjectFinder.estimate(image).")
        if self.contrast not in CONTRASTS:
            raise Refusal(f"contrast is {self.contrast!r}. Use one of {', '.join(CONTRASTS)}.")

    @classmethod
    def estimate(
        cls,
        image: Any,
        diameter: float | None = None,
        channel: int | str | None = None,
        *,
        segmenter: Segmenter | None = None,
        whole_cells: bool = False,
    ) -> "ObjectFinder":
        """Decide from an `Image` or a grey array whatever is not given.

        Raises ValueError if it shows no objects to decide from.
        """
        if finder := _estimate(as_image(image), diameter, channel, segmenter, whole_cells):
            return finder
        raise Refusal(
            "No objects stand out from the background of this image. Try another image, ",
            *("or set ", Option("diameter"), " or ", Option("channel"), "."),
        )

    def find(self, image: Any, progress: Progress | None = None, *, within: Any = None) -> Any:
        """Find labels for an `Image` or a grey array, as `find_objects` gives them."""
        image = as_image(image)
        check_size(image, 2)
        self.check_ready()
        diameter = self.diameter_in(image)
        depth_axis = image.axes.index("Z") if "Z" in image.axes else None
        data = self.channels_of(image)
        in_tiles = partial(
            label_in_tiles,
            shape=image.shape,
            margin=int(3 * diameter),
            within=None if within is None else Regions.of(within, image),
            progress=progress,
        )
        side = max(TILE_SIDE, int(12 * diameter))
        if self.segmenter in (WATERSHED, WATERSHED_0_3):
            depth = 1 if depth_axis is None else image.shape[depth_axis]
            side = min(side, max(int(sqrt(_MOST_VOXELS_IN_TILE / depth)), int(8 * diameter)))
            survey = partial(self.survey, image) if self.segmenter == WATERSHED else None
            label = self.watershed(image).label
            labels = in_tiles(label, data, side=side, depth_axis=depth_axis, survey=survey)
        else:
            label_plane, side = self._plane_labeller(image, diameter, side)
            labels = in_tiles(label_plane, data, side=side)
            if depth_axis is not None:
                join_sections(labels, depth_axis)
        # Dark objects are whole cells already.
        if self.whole_cells and self.contrast != "dark":
            labels = grow_to_cells(labels, image, diameter, is_dark=self.contrast != "bright")
        return as_array(labels)

    def diameter_in(self, image: Image) -> float:
        """Give the diameter in an image's pixels."""
        size = mean_pixel_size(image)
        diameter = self.diameter or _ASSUMED_DIAMETER
        diameter *= self.pixel_size / size if self.pixel_size and size else 1
        check_diameter(diameter)
        return diameter

    def watershed(self, image: Image) -> Watershed:
        """Set up our own finder for an image."""
        diameter = self.diameter_in(image)
        is_deep = "Z" in image.axes and image.shape[image.axes.index("Z")] > 1
        size = Size(diameter, _planes_spanned(image, diameter) if is_deep else 1)
        recipe = (CLEAR if self.segmenter == WATERSHED_0_3 else RECIPES)[self.contrast]
        recipe = recipe._replace(weights=self.weights or recipe.weights)
        return Watershed(self.contrast, size, recipe, self.whole_cells)

    def survey(self, image: Image, planes: Planes = ()) -> Standard | None:
        """Take the standard for all tiles of some planes from the most detailed part."""
        _, box = estimating.most_detailed_square(image)
        sample = np.asanyarray(self.channels_of(image)[*planes, ..., *box])
        candidates = self.watershed(image).candidates(sample)
        return candidates and candidates.standard

    def check_ready(self) -> None:
        """Refuse if the segmenter cannot run on this computer."""
        if self.segmenter == INSTANSEG:
            pretrained.check_ready()
        elif isinstance(self.segmenter, str) and self.segmenter.startswith(FUNCTION):
            raise Refusal(
                f"The objects were found by {self.segmenter}, and files hold no code. Give masks, "
                "or in Python give the function again, as ObjectFinder(segmenter=function)."
            )

    def without_code(self) -> "ObjectFinder":
        """Drop any function of the user's, as a file holds the finder."""
        if isinstance(self.segmenter, str):
            return self
        function = getattr(self.segmenter, "func", self.segmenter)  # that of a partial
        name = getattr(function, "__name__", type(function).__name__)
        return replace(self, segmenter=FUNCTION + name)

    @property
    def advice(self) -> str:
        """Offer a better segmenter, if there is one to install."""
        is_section = self.segmenter == WATERSHED and self.contrast == "haematoxylin"
        return pretrained.OFFER if is_section and not pretrained.is_installed() else ""

    def __str__(self) -> str:
        if self.segmenter in WATERSHEDS:
            kind = {"haematoxylin": "haematoxylin-stained"}.get(self.contrast, self.contrast)
            text = f"{kind} objects about {self.diameter:.0f} pixels across"
        elif self.segmenter == INSTANSEG:
            text = f"{OBJECTS_WITH}InstanSeg's model {pretrained.MODEL} {pretrained.VERSION}"
        else:
            text = f"{OBJECTS_WITH}{self.without_code().segmenter}"
        if self.channel is not None:
            text += f" in {self.channel_name or f'channel {self.channel + 1}'}"
        if self.whole_cells and self.contrast != "dark":
            text += ", grown to whole cells"
        return text + (", fitted to recounted squares" if self.weights else "")

    def channels_of(self, image: Image) -> Any:
        """Give the pixels in which objects are looked for."""
        if self.channel is not None:
            named = self.channel_name if image.channel_names else None
            return image.pick_channels([channel_number(image, named or self.channel)]).data
        needs_colour = self.contrast == "haematoxylin" or self.segmenter == INSTANSEG
        fits = image.channels == 3 or (image.channels == 1 and not needs_colour)
        if not (fits or callable(self.segmenter)):
            raise Refusal(
                f"The settings for finding {self} were made for another kind of image: this one "
                f"has {image.channels} channel(s). Find the objects anew in an image like it."
            )
        return image.data

    def _plane_labeller(
        self, image: Image, diameter: float, side: int
    ) -> tuple[Callable[[np.ndarray], np.ndarray], int]:
        """Choose what labels a tile of one plane, and the side of its tiles."""
        if callable(self.segmenter):
            return partial(_label_with, self.segmenter), side
        if self.segmenter == WATERSHED_0_2:
            label = partial(stored_finder.label_plane, contrast=self.contrast, diameter=diameter)
            return label, _TILE_SIDE_0_2
        size = mean_pixel_size(image) if image.calibrated else None
        size = size or pretrained.NUCLEUS_DIAMETER / diameter
        network = partial(pretrained.label_picture, pixel_size=size)
        return partial(_label_with, network), min(side, int(pretrained.TILE_WIDTH / size))


def find_objects(
    image: Any,
    diameter: float | None = None,
    channel_axis: int | None = None,
    *,
    channel: int | str | None = None,
    segmenter: Segmenter | None = None,
    whole_cells: bool = False,
    within: Any = None,
    progress: Progress | None = None,
) -> Any:
    """Find nuclei or other roundish objects.

    Whether they are bright (fluorescence), dark (brightfield) or stained with haematoxylin is
    decided from the image.

    Parameters
    ----------
    image : (..., rows, columns) array, or the `image` of what `read_image` returns
        Where the image says that an axis is depth, objects are found in 3D. Along other axes,
        each plane is searched by itself.
    diameter : float, optional
        That of a typical object, in pixels. By default it is estimated.
    channel_axis : int, optional
        The axis of an array that holds channels or colours.
    channel : int or str, optional
        The number (from 0) or the name of the channel that shows the objects. By default it is
        one named after a nuclear stain, or else the one with the clearest round objects.
    segmenter : "watershed", "instanseg" or callable, optional
        By default it is InstanSeg for H&E if that is installed, and otherwise the watershed. A
        function gets one tile of one plane at a time, as (rows, columns) or as (rows, columns,
        channels), and returns its labels.
    whole_cells : bool
        Outline whole cells in place of nuclei. In a smear, those are all that is stained. Elsewhere
        each nucleus grows through the stain around it, by up to its own diameter.
    within : mask, labels or list of Outline, optional
        Find only the objects that lie mostly in these regions.
    progress : callable, optional
        Called with (done, total). It may raise to stop the work.

    Returns
    -------
    labels : (..., rows, columns) array of int32
        0 for the background, and a number of its own for each object. For an image of more than
        268 million pixels, it is a dask array that is kept compressed.

    Examples
    --------
    >>> from skimage import data
    >>> labels = find_objects(data.coins())
    >>> int(labels.max())
    24
    """
    image = as_image(image, channel_axis=channel_axis)
    if finder := _estimate(image, diameter, channel, segmenter, whole_cells):
        return finder.find(image, progress, within=within)
    return as_array(empty_labels(image.shape))


def _estimate(
    image: Image,
    diameter: float | None,
    channel: int | str | None,
    segmenter: Segmenter | None,
    whole_cells: bool,
) -> ObjectFinder | None:
    check_size(image, 2)
    check_pixels(image.shape)
    check_segmenter(WATERSHED if segmenter is None else segmenter)
    if diameter is not None:
        check_diameter(diameter)
    contrast: Contrast = "bright"
    if callable(segmenter):
        number = None if channel is None else channel_number(image, channel)
    elif settings := estimating.estimate(image, diameter, channel, whole_cells=whole_cells):
        diameter, contrast, number = settings
    else:
        return None
    if segmenter == INSTANSEG and (number is not None or image.channels != 3):
        raise Refusal('InstanSeg is for colour pictures of stained tissue. Use "watershed".')
    if segmenter is None:
        is_section = contrast == "haematoxylin"
        segmenter = INSTANSEG if is_section and pretrained.is_installed() else WATERSHED
    name = image.channel_names[number] if image.channel_names and number is not None else None
    size = mean_pixel_size(image)
    return ObjectFinder(
        diameter,
        contrast,
        number,
        name,
        size,
        segmenter=segmenter,
        whole_cells=whole_cells,
    )


def check_segmenter(segmenter: Segmenter) -> None:
    if callable(segmenter):
        return
    if not isinstance(segmenter, str):
        raise TypeError(
            f"segmenter must be a function or a name, not a {type(segmenter).__name__}."
        )
    if segmenter not in _NAMED and not segmenter.startswith(FUNCTION):
        raise Refusal(
            Option("segmenter"), f' is {segmenter!r}. Use "{WATERSHED}" or "{INSTANSEG}".'
        )


def _planes_spanned(image: Image, diameter: float) -> float:
    size = mean_pixel_size(image)
    return diameter * size / image.z_spacing if size and image.z_spacing else _ASSUMED_PLANES


def _label_with(function: Callable[[np.ndarray], Any], channels: np.ndarray) -> np.ndarray:
    """Give a function its own copy in scikit-image's order, and number its labels from 1."""
    picture = channels[0] if len(channels) == 1 else np.moveaxis(channels, 0, -1)
    with _ONE_AT_A_TIME:
        labels = function(np.ma.filled(picture, 0).copy())
    if not isinstance(labels, np.ndarray) or labels.shape != channels.shape[1:]:
        given = getattr(labels, "shape", f"a {type(labels).__name__}")
        raise Refusal(
            f"The segmenter must return one array of labels with the shape {channels.shape[1:]}, "
            f"but it returned {given}."
        )
    _, lengths, ids = runs_of(labels)
    ids = ids.clip(min=0)
    values = np.union1d(ids, [0])
    if len(values) == 2:  # a mask, of 1 or 255
        return np.asarray(ndi.label(labels > 0)[0])
    return np.repeat(values.searchsorted(ids), lengths).reshape(labels.shape)
