"""The options by which objects are found in images that have no masks."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mldcbp.cli.console import tell

if TYPE_CHECKING:
    from mldcbp.datasets.listing import Listing
    from mldcbp.segmentation.finder import ObjectFinder


@dataclass(frozen=True)
class Finding:
    find_objects: Annotated[
        bool, Option("--find-objects", help="Find nuclei or cells, instead of reading masks.")
    ] = False
    diameter: Annotated[
        float | None,
        Option(metavar="PIXELS", help="Find objects of this size, which is otherwise estimated."),
    ] = None
    object_channel: Annotated[
        str | None,
        Option(metavar="NAME|N", help="Find objects in this channel, counted from 0."),
    ] = None

    @property
    def asked(self) -> bool:
        return self != Finding()

    def finder(self, listing: "Listing", known: "ObjectFinder | None" = None) -> "ObjectFinder":
        """A model's `known` settings, or else estimated ones, with what the options change."""
        from mldcbp.datasets.finding import estimate_finder

        channel = self.object_channel
        if known is None or channel is not None:
            chosen = int(channel) if channel and channel.isdecimal() else channel
            known = estimate_finder(listing, self.diameter, chosen)
        elif self.diameter is not None:
            known = replace(known, diameter=self.diameter, pixel_size=None)
        tell(f"Finding {known}.")
        return known
