"""Pretrained networks from Hugging Face or a folder, or a function in the place of one."""

import hashlib
import inspect
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.core.archive import stored
from mldcbp.core.messages import MissingWeightsError, Refusal

DEFAULT_NETWORK = "facebook/dinov2-small"
#: How the name of a function begins, which is all that a file holds of it.
FUNCTION = "function: "
#: The width of an object's picture and of a whole image's, in pixels for patches of 14.
OBJECT_SIDE, IMAGE_SIDE = 98, 224
_FILES = "config.json", "preprocessor_config.json", "*.safetensors", "*.safetensors.index.json"
# The last quarter of a transformer's layers adds a tenth of a point, and is left out.
_DEPTH = 0.75
#: Its tokens under an object are averaged at so many depths.
_LEVELS = 3
# Most networks were trained on these levels.
_IMAGENET_MEAN, _IMAGENET_DEVIATION = np.array(
    [(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)], np.float32
)
# torch has threads of its own, so ours take turns.
_turn = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class Network:
    """Identifies some weights. It holds none."""

    source: str = stored("network")
    #: The commit on Hugging Face, and the SHA-256 of the weights.
    revision: str = stored("revision", "")
    checksum: str = stored("checksum", "")
    function: Callable[[np.ndarray], Any] | None = None

    @staticmethod
    def of(wish: Any) -> "Network":
        """Find the weights that an option `network` means, or refuse."""
        if callable(wish):
            return Network(source=name_of(wish), function=wish)
        folder = _folder(name := name_of(wish), "")
        is_own = Path(name).is_dir()
        revision = "" if is_own else folder.name
        return Network(
            source=str(folder) if is_own else name, revision=revision, checksum=_checksum(folder)
        )

    def describe(self, pictures: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Turn (picture, row, column, 3) levels from 0 to 1 into (picture, part, number).

        `masks` weigh the pixels of each picture. A function gives one part, and sees no mask.
        """
        with _turn:
            if self.function is None:
                return _run(self._weights(), pictures, masks)
            vectors = np.asarray(self.function(pictures), np.float32)
        if vectors.ndim != 2 or len(vectors) != len(pictures) or not np.isfinite(vectors).all():
            raise Refusal(
                f"The network's {self.source} gave {vectors.shape} numbers for {len(pictures)} "
                "pictures. It must give a row of finite numbers for each."
            )
        return vectors[:, None]

    def check_ready(self) -> None:
        """Refuse if the weights are not on this computer, or are others."""
        if self.function is None:
            self._weights()

    def describe_time(self, count: int, *, by_region: bool) -> str:
        """Time a few pictures, and say how long so many objects or images will take."""
        side = OBJECT_SIDE if by_region else IMAGE_SIDE
        pictures = np.full((max(2000 // side, 1), side, side, 3), 0.5, np.float32)
        self.describe(pictures[:1], pictures[:1, ..., 0])
        start = time.perf_counter()
        self.describe(pictures, pictures[..., 0])
        seconds = count * (time.perf_counter() - start) / len(pictures)
        length = f"{seconds / 60:,.0f} minutes" if seconds > 90 else f"{math.ceil(seconds)} seconds"
        what = "objects, for each channel that is no colour" if by_region else "images"
        return f"The network takes about {length} here for {count:,} {what}."

    def _weights(self) -> Any:
        folder = _folder(self.source, self.revision)
        if _checksum(folder) != self.checksum:
            raise Refusal(
                f"The weights in {folder} are not those with which the model was trained. Bring "
                "those back, or train again."
            )
        return _load(folder, self.checksum)


def name_of(wish: Any) -> str:
    """Name the network that an option `network` means."""
    if callable(wish):
        function = getattr(wish, "func", wish)  # that of a partial
        return FUNCTION + getattr(function, "__name__", type(function).__name__)
    return DEFAULT_NETWORK if wish is True else Path(wish).expanduser().as_posix()


def download_question(name: str) -> str:
    """Ask whether to download a network."""
    size = " (88 MB)" if name == DEFAULT_NETWORK else ""
    return f"The network {name} is needed, once. Download it from huggingface.co{size}?"


def get_network(name: str = DEFAULT_NETWORK, revision: str | None = None) -> Path:
    """Download a pretrained network from Hugging Face, for the option `network`.

    Parameters
    ----------
    name : str
    revision : str, optional
        A commit. By default, the latest.

    Returns
    -------
    Path
        Its folder in Hugging Face's cache. Only settings and safetensors files are fetched.

    Examples
    --------
    >>> get_network()  # doctest: +SKIP
    """
    _check_installed()
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision or None, allow_patterns=list(_FILES)))
    except (OSError, ValueError) as error:
        raise OSError(
            f"The network {name} could not be downloaded ({type(error).__name__}). Check its name "
            "and the connection, or give a folder that holds it."
        ) from error


def _check_installed() -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise Refusal('A network needs PyTorch. Run: pip install "napari-mldcbp[network]"')


def _folder(name: str, revision: str) -> Path:
    """Find a network on this computer. Nothing is downloaded."""
    if name.startswith(FUNCTION):
        raise Refusal(f"No file holds the network's {name}. Give it again, as network=.")
    _check_installed()
    if (folder := Path(name)).is_dir():
        return folder.resolve()
    if folder.is_absolute() or name.count("/") > 1 or name.startswith("."):
        raise Refusal(f"The network's folder {name} is not there. Say where it is now.")
    from huggingface_hub import try_to_load_from_cache

    settings = try_to_load_from_cache(name, _FILES[0], revision=revision or None)
    if not isinstance(settings, str) or not any(Path(settings).parent.glob("*.safetensors")):
        call = ", ".join(map(repr, filter(None, [name, revision])))
        raise MissingWeightsError(
            f"The network {name} is not on this computer. Download it with `mldcbp weights "
            f"--network`, or with mldcbp.get_network({call})."
        )
    return Path(settings).parent


def _checksum(folder: Path) -> str:
    if not (files := sorted(folder.glob("*.safetensors"))):
        raise Refusal(
            f"{folder} holds no safetensors file. Other weights could run code, so convert them."
        )
    return _digest(tuple((file, file.stat().st_size, file.stat().st_mtime_ns) for file in files))


@lru_cache
def _digest(files: tuple[tuple[Path, int, int], ...]) -> str:
    digest = hashlib.sha256()
    for file, *_ in files:
        with file.open("rb") as content:
            hashlib.file_digest(content, lambda: digest)
    return digest.hexdigest()


@lru_cache(1)
def _load(folder: Path, checksum: str) -> Any:
    """Load a model for pictures, and put it on a GPU if there is one."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()  # it would list the layers that are left out
    transformers.logging.disable_progress_bar()
    safely = {"local_files_only": True, "trust_remote_code": False}
    try:
        settings = transformers.AutoConfig.from_pretrained(folder, **safely)
        if layers := settings.to_dict().get("num_hidden_layers"):
            settings.num_hidden_layers = math.ceil(_DEPTH * layers)
        model = transformers.AutoModel.from_pretrained(
            folder, config=settings, use_safetensors=True, **safely
        )
    except (OSError, ValueError, ImportError) as error:
        raise Refusal(f"{folder} holds no network that transformers can load: {error}") from error
    model = getattr(model, "vision_model", model)  # as of CLIP
    if "pixel_values" not in inspect.signature(model.forward).parameters:
        raise Refusal(f"The network in {folder} does not take pictures. Choose one that does.")
    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    return model.float().eval().to(device)


def _run(model: Any, pictures: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Give a network's first token at its end, and its mean under the masks at a few depths."""
    import torch
    from torch.nn import functional

    device = next(model.parameters()).device
    pixels = torch.from_numpy((pictures - _IMAGENET_MEAN) / _IMAGENET_DEVIATION)
    takes_any_size = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    options = {"interpolate_pos_encoding": True} if takes_any_size else {}
    with torch.inference_mode():
        states = model(
            pixel_values=pixels.permute(0, 3, 1, 2).to(device), output_hidden_states=True, **options
        ).hidden_states
        weights = torch.from_numpy(np.ascontiguousarray(masks, np.float32)).to(device)[:, None]
        parts = []
        for level in range(1, _LEVELS + 1):
            state = states[level * (len(states) - 1) // _LEVELS]
            tokens = state.flatten(2).transpose(1, 2) if state.ndim == 4 else state
            tokens = functional.layer_norm(tokens, tokens.shape[-1:])
            across = math.isqrt(tokens.shape[1])
            under = functional.interpolate(weights, across, mode="area").flatten(2) + 1e-6
            parts.append((under / under.sum(2, keepdim=True) @ tokens[:, -(across**2) :])[:, 0])
        parts.append(tokens[:, 0] if tokens.shape[1] > across**2 else tokens.mean(1))
        widest = max(part.shape[1] for part in parts)
        padded = [functional.pad(part, (0, widest - part.shape[1])) for part in parts]
        return np.asarray(torch.stack(padded, 1).cpu())
