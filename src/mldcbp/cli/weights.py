"""Getting pretrained weights, which are never downloaded unasked."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, confirm

from mldcbp.cli.console import tell
from mldcbp.cli.options import NetworkModel
from mldcbp.core.messages import MissingWeightsError

if TYPE_CHECKING:
    from mldcbp.batch.listing import Listing
    from mldcbp.classifier.estimator import TextureClassifier


def offering(check: Callable[[], object], question: str, download: Callable[[], object]) -> None:
    """Refuse before the first image if weights are missing. At a terminal, offer to get them."""
    try:
        check()
    except MissingWeightsError:
        if not (sys.stdin.isatty() and confirm(question, err=True)):
            raise
        download()


def prepare_network(model: "TextureClassifier", listing: "Listing") -> None:
    """Make sure of a model's network, if it has one, and say how long that will take."""
    from mldcbp.features.networks import Network, download_question, get_network, name_of

    own = model.input_spec_.network if hasattr(model, "classes_") else None
    if not (own or (model.network and not hasattr(model, "classes_"))):
        return
    name, revision = (own.source, own.revision) if own else (name_of(model.network), None)
    check = own.check_ready if own else lambda: Network.of(name)
    offering(check, download_question(name), lambda: get_network(name, revision))
    examples = 0 if own else sum(len(image.classes) for image in listing.images)
    count = (examples or 1000) if listing.by_region else len(listing.images)
    tell((own or Network.of(name)).describe_time(count, by_region=listing.by_region))


def weights(
    folder: Annotated[
        Path | None, Argument(help="A folder with instanseg.pt, in place of the download.")
    ] = None,
    network: Annotated[bool, Option("--network", help="Get those for `train --network`.")] = False,
    network_model: NetworkModel = None,
) -> None:
    """Get the weights of InstanSeg, which finds nuclei in H&E, or of the network. Once is enough.

    \b
    Examples:
      mldcbp weights
      mldcbp weights brightfield_nuclei/
      mldcbp weights --network
    """
    from mldcbp.features.networks import DEFAULT_NETWORK, get_network
    from mldcbp.segmentation.pretrained import get_weights

    is_network = network or network_model
    place = get_network(network_model or DEFAULT_NETWORK) if is_network else get_weights(folder)
    tell(f"The weights are in {place}.")
