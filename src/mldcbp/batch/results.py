"""From a batch's table back to the images and regions that its rows are about."""

from mldcbp.batch.journal import Journal
from mldcbp.batch.stamps import image_stamps
from mldcbp.core.atomic import PathLike
from mldcbp.datasets.listing import Listing, list_folder
from mldcbp.io.refusals import existing


def images_of(table: PathLike) -> Listing:
    """The listing that a table was made from, without images that have changed since.

    An image's `name` is what the table has under `file`.
    """
    journal = Journal(existing(table).resolve())
    journal.read()
    listing = list_folder(**journal.listing)
    stamps, finished = image_stamps(listing), journal.finished
    same = (
        i for i in listing.images if i.name in finished and finished[i.name].stamp == stamps[i.name]
    )
    return listing.keeping(same, "images that are new or have changed")
