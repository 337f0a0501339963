"""Short texts that change when a file or a model does."""

import hashlib
import json
from functools import cache, partial
from pathlib import Path

from mldcbp.classifier import model_file
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.datasets.listing import Listing
from mldcbp.datasets.source import ImageSource
from mldcbp.datasets.stamps import change_stamp, digest, files_in

#: Up to this size a result is known by its bytes, and so also as a copy or on a coarse clock.
_MOST_BYTES_READ = 2**26


def model_stamp(model: TextureClassifier) -> str:
    """The same for a model and its reloaded file, and different for any other model."""
    header, arrays = model_file.contents(model)
    checksum = hashlib.sha256(json.dumps(header | {"provenance": None}, sort_keys=True).encode())
    for name in sorted(arrays):
        checksum.update(arrays[name].astype(float).tobytes())
    return checksum.hexdigest()


def image_stamps(listing: Listing) -> dict[str, str]:
    """For each image's name, a stamp of all that its rows depend on."""
    stamp = cache(partial(change_stamp, pattern="**/*"))
    source = listing.source

    def of(path: Path, series: str) -> object:
        if listing.archive and path.is_relative_to(listing.root):  # unpacked just now
            return str(path.relative_to(listing.root)), stamp(source)
        return path.parts[-2:], stamp(path / series if (path / series).is_dir() else path)

    def stamp_of(image: ImageSource) -> str:
        files = [of(path, image.series) for path in (*image.files, *image.companions)]
        return digest(
            [*files, image.reading, image.classes, image.group, image.condition, image.finder]
        )

    return {image.name: stamp_of(image) for image in listing.images}


def result_stamp(path: Path) -> str:
    """The same after it is moved into place."""
    if path.is_file() and path.stat().st_size <= _MOST_BYTES_READ:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return digest([(s.st_size, s.st_mtime_ns) for s in map(Path.stat, files_in(path, "**/*"))])
