"""What a feature family is, and what it is given to measure."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from mldcbp.core.archive import stored
from mldcbp.core.labels import relabel
from mldcbp.core.outlines import Box
from mldcbp.core.tiles import tile_at
from mldcbp.features.embedding import Embedding, Standardised

Value = TypeVar("Value")

#: Every family by the name under which model files store it.
REGISTRY: dict[str, type["FeatureFamily"]] = {}


def has_features(values: np.ndarray) -> np.ndarray:
    """Mark a family's rows that are not all zeros."""
    is_measured = values[:, 0] != 0  # which settles it for most families
    is_measured[~is_measured] = values[~is_measured, :128].any(axis=1)
    is_measured[~is_measured] = values[~is_measured].any(axis=1)
    return is_measured


@dataclass(frozen=True)
class FeatureSettings:
    """The user's choices, as they apply to the training images."""

    channels: int
    scales: tuple[int, ...]
    orientation: bool
    brightness: bool
    colour: bool
    #: Whether histograms of folded codes are cut to a few components.
    short_rows: bool = False
    #: Whether the channels' absolute levels are measured, in case they decide.
    levels: bool = False
    #: How far the cytoplasm reaches beyond an object, in pixels. With 0 there is none.
    cytoplasm: int = 0


@dataclass(eq=False)
class Patch:
    """Some regions of a plane, with the pixels and the neighbours within a margin of them."""

    #: (channel, row, column)
    pixels: np.ndarray
    #: The label of each pixel, with 0 between regions. None where the plane is the region.
    labels: np.ndarray | None
    #: The labels to measure, in rising order.
    ids: np.ndarray
    #: The part to measure. It holds the regions whole, unless only sums are asked for.
    core: Box
    #: The families that will measure it, so that they can share their work.
    families: Sequence["FeatureFamily"] = ()
    #: Each family's `plane_statistics`.
    statistics: dict["FeatureFamily", Any] = field(default_factory=dict)
    #: Where the regions are the cytoplasm of cells, the `Zones` of those.
    zones: Any = None
    _shared: dict[Hashable, Any] = field(default_factory=dict)
    _of_regions: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def owners(self) -> np.ndarray:
        """Give each pixel the place of its label in `ids`, or -1."""
        places = np.arange(len(self.ids), dtype=np.int32)
        return self.shared_by_channels("owners", lambda: relabel(self.labels, self.ids, places, -1))

    def shared(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Work that several families need, done once."""
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]

    def shared_by_channels(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Do work that does not depend on the pixels once for all channels."""
        if key not in self._of_regions:
            self._of_regions[key] = compute()
        return self._of_regions[key]

    def seen_by(
        self, families: Sequence["FeatureFamily"], channel: int | None, statistics: dict[Any, Any]
    ) -> "Patch":
        """Give the patch as some families see it, with one channel or with all."""
        pixels = self.pixels if channel is None else self.pixels[channel : channel + 1]
        return replace(self, pixels=pixels, families=families, statistics=statistics, _shared={})


@dataclass(frozen=True, kw_only=True)
class FeatureFamily(ABC):
    """One block of numbers that describes a region. A row of zeros says nothing.

    A subclass in `features/families` with a `stored_as` is found, offered, stored and tested
    with no other change. It is a frozen dataclass, whose `stored` fields are its parameters.
    """

    stored_as: ClassVar[str]
    #: What users switch on and off. Several blocks may share a name.
    name: ClassVar[str]
    #: Whether an object's row is the sum of those of its planes, or else their mean by area.
    adds_up: ClassVar[bool] = False
    #: Whether it says nothing of a region that was cut out without its surroundings.
    needs_surroundings: ClassVar[bool] = True
    #: Whether a region's surroundings change its row.
    looks_outside: ClassVar[bool] = False
    #: Whether it describes those surroundings, and so is nearly the same for neighbouring regions.
    describes_surroundings: ClassVar[bool] = False
    #: Its weight among blocks with equal evidence. A few measures carry over to other images
    #: less well than histograms of codes do.
    prior_weight: ClassVar[float] = 1.0
    #: Whether it also describes a whole image, whose patches have no labels, and a region that
    #: is larger than a tile. Both are added up tile by tile.
    describes_images: ClassVar[bool] = False
    #: Whether it takes so long that it is measured only on request, and Teach does without it.
    is_slow: ClassVar[bool] = False
    #: Whether each channel that is no colour gets a block of its own.
    is_by_channel: ClassVar[bool] = True
    #: Whether it has blocks for the object, for its cytoplasm, and by default in many channels.
    in_nucleus: ClassVar[bool] = True
    in_cytoplasm: ClassVar[bool] = False
    in_panels: ClassVar[bool] = False

    #: How many channels it measures, and if that is one out of several, which.
    channels: int = stored("channels", 1)
    channel: int | None = stored("channel", None)
    #: "nucleus" or "cytoplasm", or empty for the whole object.
    zone: str = stored("zone", "")
    #: For a block of the cytoplasm, how far that reaches, in pixels.
    cytoplasm: int = stored("cytoplasm", 0)

    def __init_subclass__(cls, stored_as: str = "") -> None:
        """Register a family that gives the name under which model files hold it."""
        if stored_as:
            cls.stored_as = stored_as
            REGISTRY[stored_as] = cls

    @classmethod
    def blocks(cls, settings: FeatureSettings) -> list[Self]:
        """List the instances that the default preset measures."""
        return [cls(channels=settings.channels)]

    @property
    def embedding(self) -> type[Embedding]:
        return Standardised

    @property
    @abstractmethod
    def width(self) -> int:
        """Count the numbers that it measures in one region."""

    @property
    def row_width(self) -> int:
        """Count the numbers that `shorten` leaves of a row."""
        return self.width

    @property
    @abstractmethod
    def margin(self) -> int:
        """Say how far beyond a region's bounding box it looks, in pixels."""

    @property
    def full_margin(self) -> int:
        """Widen the margin by the cytoplasm, and by the nuclei that could take some of that."""
        return self.margin + 2 * self.cytoplasm

    @property
    def reach(self) -> int:
        """Say how far its pattern reaches. An image must be over twice as wide."""
        return 0

    def plane_statistics(self, plane: Any) -> Any:
        """Measure what `measure` needs to know of the whole (channel, row, column) plane."""
        return None

    @abstractmethod
    def measure(self, patch: Patch) -> np.ndarray:
        """Measure a row of `width` numbers for each of `patch.ids`."""

    def finish(self, values: np.ndarray) -> np.ndarray:
        """Complete the rows of whole regions. They may no longer be added up."""
        return values

    def with_short_rows(self, copies: int) -> Self:
        """Make the block that shortens its rows, if it can. So many like it share the room."""
        return self

    def shorten(self, values: np.ndarray) -> np.ndarray:
        """Bring finished rows into the form in which they are kept and classified."""
        return values


@dataclass(frozen=True, kw_only=True)
class CodeHistograms(FeatureFamily):
    adds_up = describes_images = True
    needs_surroundings = False

    @abstractmethod
    def tally(
        self,
        window: np.ndarray,
        statistics: Any,
        core: Box,
        slots: np.ndarray,
        count: int,
        owners: np.ndarray | None = None,
    ) -> np.ndarray:
        """Count the core of a (channel, row, column) window into a (count, width) table.

        `slots` gives each pixel of the core its row, or -1. `owners` numbers the regions of
        the whole window, with -1 between them, for a family that keeps regions apart.
        """

    def total(self, window: np.ndarray, statistics: Any, core: Box) -> np.ndarray:
        """Sum the counts of the whole core."""
        slots = np.zeros(window[0][core].shape, np.int32)
        return self.tally(window, statistics, core, slots, 1)[0]

    def measure(self, patch: Patch) -> np.ndarray:
        statistics = patch.statistics[self]
        if patch.labels is None:
            return self.total(patch.pixels, statistics, patch.core)[None]
        # Other families may have asked for a much wider margin.
        tile = tile_at(patch.core, patch.owners.shape, self.margin)
        pixels = patch.pixels[:, *tile.window]
        owners = np.ascontiguousarray(patch.owners[tile.window])
        slots = owners[tile.core].copy()
        return self.tally(pixels, statistics, tile.core, slots, len(patch.ids), owners)
