"""One way of finding objects for all the images of a listing."""

import numpy as np

from mldcbp.core.messages import naming
from mldcbp.datasets.listing import Listing
from mldcbp.segmentation.finder import WATERSHED, ObjectFinder, Segmenter, check_segmenter

_WANTED, _MOST_TRIED = 3, 9


def estimate_finder(
    listing: Listing,
    diameter: float | None = None,
    channel: int | str | None = None,
    segmenter: Segmenter | None = None,
) -> ObjectFinder:
    """The middle one of a few images' estimates, so that no odd or empty field decides."""
    check_segmenter(segmenter or WATERSHED)
    finders, refusals = [], []
    for number in np.random.default_rng(0).permutation(len(listing.images))[:_MOST_TRIED]:
        image = listing.images[number]
        try:
            with naming(image.name):
                found = ObjectFinder.estimate(image.read(), diameter, channel, segmenter=segmenter)
            finders.append(found)
        except (ValueError, OSError) as error:
            refusals.append(error)
        if len(finders) == _WANTED:
            break
    if not finders:
        raise refusals[0]
    finders.sort(key=lambda finder: (finder.contrast, finder.channel or 0, finder.diameter or 0))
    return finders[len(finders) // 2]
