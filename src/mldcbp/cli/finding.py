"""The options by which objects are found in images that have no masks."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mldcbp.cli.console import tell
from mldcbp.cli.weights import offering
from mldcbp.core.messages import Refusal

if TYPE_CHECKING:
    from mldcbp.batch.listing import Listing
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
    segmenter: Annotated[
        str | None,
        Option(metavar="watershed|instanseg", help="By default InstanSeg for H&E, if installed."),
    ] = None
    whole_cells: Annotated[
        bool, Option("--whole-cells", help="Find whole cells, in place of their nuclei.")
    ] = False

    @property
    def asked(self) -> bool:
        return self != Finding()

    def applied_to(self, listing: "Listing") -> "Listing":
        if self.asked and listing.by_region:
            raise Refusal("Objects are either given or found. Leave out --find-objects.")
        return listing.finding(self.finder(listing)) if self.asked else listing

    def finder(self, listing: "Listing", known: "ObjectFinder | None" = None) -> "ObjectFinder":
        """Take a model's `known` finder, or else estimate one, and apply the options to it."""
        from mldcbp.batch.listing import estimate_finder
        from mldcbp.segmentation import pretrained

        channel = self.object_channel
        if known is None or channel is not None or self.segmenter or self.whole_cells:
            chosen = int(channel) if channel and channel.isdecimal() else channel
            known = estimate_finder(
                listing.images,
                diameter=self.diameter,
                channel=chosen,
                segmenter=self.segmenter,
                whole_cells=self.whole_cells,
            )
        elif self.diameter is not None:
            known = replace(known, diameter=self.diameter, pixel_size=None)
        tell(f"Finding {known}. {known.advice}".strip())
        offering(known.check_ready, pretrained.QUESTION, pretrained.get_weights)
        return known
