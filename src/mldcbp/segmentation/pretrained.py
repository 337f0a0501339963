"""InstanSeg's pretrained network for nuclei in stained sections (Goldsborough et al. 2024)."""

import os
import shutil
import tempfile
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from platformdirs import user_cache_path

from mldcbp.core.atomic import PathLike
from mldcbp.core.messages import MissingWeightsError, Refusal
from mldcbp.segmentation.signals import FAINTEST_STAIN, filled, signal

MODEL, VERSION = "brightfield_nuclei", "0.1.1"
INSTALL = 'pip install "napari-mldcbp[instanseg]"'
OFFER = f"For H&E, the InstanSeg network is likely to do better: {INSTALL}"
QUESTION = "InstanSeg needs its weights, once. Download them from github.com/instanseg?"
#: In µm. Without a pixel size, the objects' diameter is taken to be that of such a nucleus.
NUCLEUS_DIAMETER = 7.0
#: In µm. The network enlarges a tile to pixels of 0.5 µm, and needs 1 kB for each of those.
TILE_WIDTH = 500
_FILE_NAME = "instanseg.pt"


def is_installed() -> bool:
    return find_spec("instanseg") is not None


def get_weights(folder: PathLike | None = None) -> Path:
    """Put InstanSeg's weights where `find_objects` looks for them. This is needed only once.

    Parameters
    ----------
    folder : path, optional
        A folder with InstanSeg's file ``instanseg.pt``, which is copied. Take it only from a
        source that you trust, because such a file is a program. By default the weights are
        downloaded from InstanSeg's releases on GitHub.

    Returns
    -------
    Path
        The file, in your cache folder or in the one that ``MLDCBP_WEIGHTS`` names.

    Examples
    --------
    >>> get_weights()  # doctest: +SKIP
    """
    _check_installed()
    target = _weights_file()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        source = Path(folder).expanduser() if folder else _download(Path(scratch))
        if len(files := sorted(source.rglob(_FILE_NAME))) != 1:
            raise Refusal(
                f"{source} holds {len(files)} files named {_FILE_NAME}. Choose the folder of "
                f"InstanSeg's model {MODEL}, unzipped."
            )
        _load(files[0])  # a damaged file must not take the place of a good one
        Path(shutil.copy(files[0], Path(scratch, "checked"))).replace(target)
    _network.cache_clear()
    return target


def check_ready() -> None:
    _check_installed()
    if not _weights_file().exists():
        raise MissingWeightsError(
            "InstanSeg's weights are not on this computer yet. Download them with `mldcbp "
            'weights` or mldcbp.get_weights(), or use the built-in segmenter, "watershed".'
        )


def label_picture(picture: np.ndarray, pixel_size: float) -> np.ndarray:
    """Label (row, column, colour) pixels of a size in µm."""
    rgb = np.moveaxis(picture, -1, 0)
    stain = signal(rgb[:, ::4, ::4], "haematoxylin")
    # The network stretches each tile's contrast, which would make nuclei of the noise on glass.
    span = np.fmax.reduce(stain, None) - np.fmin.reduce(stain, None)
    if np.isnan(span) or span <= 3 * FAINTEST_STAIN:
        return np.zeros(rgb.shape[1:], np.int32)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*CUDA is not available")
        labels = _network(_weights_file()).eval_small_image(
            filled(rgb), pixel_size, return_image_tensor=False, target="nuclei"
        )
    return np.asarray(labels[0, 0].cpu(), np.int32)


def _check_installed() -> None:
    if not is_installed():
        raise Refusal(f"These objects are found by InstanSeg. Install it with: {INSTALL}")


def _weights_file() -> Path:
    chosen_folder = os.environ.get("MLDCBP_WEIGHTS")
    return Path(
        chosen_folder or user_cache_path("napari-mldcbp") / f"{MODEL}-{VERSION}", _FILE_NAME
    )


def _download(folder: Path) -> Path:
    from instanseg.utils.utils import download_model

    try:
        # Otherwise it writes into its own package.
        with patch.dict(os.environ, INSTANSEG_BIOIMAGEIO_PATH=str(folder)):
            download_model(MODEL, VERSION, verbose=False)
    except OSError as error:
        raise OSError(
            f"InstanSeg's weights could not be downloaded ({type(error).__name__}). Try again, or "
            f"unzip its {MODEL}.zip from another computer and give that folder."
        ) from error
    return folder


@cache
def _network(file: Path) -> Any:
    from instanseg import InstanSeg

    return InstanSeg(_load(file), image_reader="skimage.io", verbosity=0)


def _load(file: Path) -> Any:
    import torch

    try:
        return torch.jit.load(file, map_location="cpu")
    except RuntimeError as error:
        raise Refusal(f"{file} is damaged, or holds no InstanSeg model. Get it again.") from error
