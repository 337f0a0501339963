"""Getting pretrained weights, which are never downloaded unasked."""

import sys
from collections.abc import Callable
from functools import partial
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

    is_trained = hasattr(model, "classes_")
    if is_trained and (network := model.input_spec_.network):
        download = partial(get_network, network.source, network.revision)
        offering(network.check_ready, download_question(network.source), download)
        examples = 0
    elif not is_trained and model.network:
        name = name_of(model.network)
        offering(partial(Network.of, name), download_question(name), partial(get_network, name))
        network = Network.of(name)
        examples = sum(len(image.classes) for image in listing.images)
    else:
        return
    count = (examples or 1000) if listing.by_region else len(listing.images)
    tell(network.describe_time(count, by_region=listing.by_region))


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
