"""The examples that `train` and `evaluate` are given."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from mldcbp.cli import options
from mldcbp.cli.finding import Finding

if TYPE_CHECKING:
    from mldcbp.datasets.listing import Listing
    from mldcbp.datasets.training import ListedExamples


def list_source(
    source: Path,
    chosen: options.Examples,
    finding: Finding,
    reading: options.Reading,
    result: Path | None,
) -> "Listing":
    from mldcbp.datasets.listing import list_folder

    listing = list_folder(
        source,
        regions=chosen.regions,
        table=chosen.table,
        class_folders=True,
        by_plane=chosen.by_plane,
        **reading.settings,
    )
    listing.check_results([result] if result else [])
    return finding.applied_to(listing)


def choose_examples(
    listing: "Listing", chosen: options.Examples, progress: Callable[[int, int], None]
) -> "ListedExamples":
    from mldcbp.classifier.examples import check_count
    from mldcbp.datasets.training import list_examples

    if not chosen.sample:  # before every mask is read
        check_count(sum(len(image.classes) for image in listing.images))
    listed = list_examples(listing, progress)
    return listed.sample(chosen.sample, chosen.seed) if chosen.sample else listed
