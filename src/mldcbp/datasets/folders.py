"""Finding images, and the files that go with them, among whatever else a folder holds."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePath, PurePosixPath

from mldcbp.core.atomic import PathLike
from mldcbp.io.images.reading import IMAGE_SUFFIXES, is_image_file
from mldcbp.io.images.zarr_stores import is_zarr_store
from mldcbp.io.refusals import existing
from mldcbp.io.regions.reading import ROI_SUFFIXES, is_roi_file

_SYSTEM_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir"}
_EXTENSIONS = re.compile(
    rf"(\.ome)?({'|'.join(map(re.escape, (*IMAGE_SUFFIXES, *ROI_SUFFIXES, '.zarr')))})$"
)
_RESULT_ENDINGS = ("_predicted", "_map", "_map_confidence")
_COMPANION_ENDING = re.compile(
    r"([-_. ](cp_masks|labels?|masks?|seg|segmentation|roiset|rois?|annotations?)"
    rf"|{'|'.join(_RESULT_ENDINGS)})$"
)


def composed(name: str) -> str:
    """macOS spells é as e and an accent; everything else, as one character."""
    return unicodedata.normalize("NFC", name)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def find_images(source: PathLike) -> list[Path]:
    """The file or zarr store itself, or the images anywhere in a folder, in natural order."""
    source = existing(source)
    if not source.is_dir() or is_zarr_store(source):
        return [source]
    images = list(filter(is_image_file, _walk(source)))
    if not images:
        raise ValueError(
            f"{source} holds no TIFF, PNG, JPEG, BMP or zarr images. Choose another folder, or "
            "convert the images to OME-TIFF."
        )
    return images


def without_companions(paths: Sequence[Path]) -> list[Path]:
    """Leave out label images, such as a_mask.png, whose image is in the same folder."""
    stems = {(path.parent, _stem(path)) for path in paths}

    def is_companion(path: Path) -> bool:
        owner = _owner_stem(path)
        return owner != _stem(path) and (path.parent, owner) in stems

    return [path for path in paths if not is_companion(path)]


def find_regions_file(image_path: PathLike, folder: PathLike, *, root: PathLike) -> Path:
    """The label image or ROI file in `folder` for an image that lies under `root`.

    It is looked for at the image's relative path first, and then by name alone.
    """
    image, folder, root = (existing(path).absolute() for path in (image_path, folder, root))
    root = root.parent if root == image else root
    if not folder.is_dir() or not image.is_relative_to(root):
        raise ValueError(f"{folder} must be a folder of regions, and {root} must hold {image}.")
    stem = _stem(image)
    # Among the images, a picture of the same name is another image and not its labels.
    shared = image.is_relative_to(folder)

    def belongs(path: Path) -> bool:
        if not _folded(path.name).startswith(stem) or path == image:
            return False
        if stem not in {_stem(path), _owner_stem(path)}:
            return False
        return is_roi_file(path) or (is_image_file(path) and not (shared and _stem(path) == stem))

    beside = image.parent if shared else folder / image.parent.relative_to(root)
    # Sifted as text first, because this runs for every image of a folder of thousands.
    names = os.listdir(beside) if beside.is_dir() else []  # noqa: PTH208
    found = list(filter(belongs, (beside / n for n in names if _folded(n).startswith(stem))))
    if not found and (found := list(filter(belongs, _walk(folder)))):
        for other in _walk(root):
            if _stem(other) == stem and other not in {image, *found} and is_image_file(other):
                raise ValueError(
                    f"{found[0]} may belong to {image} or to {other}. Give {folder} the same "
                    "subfolders as the images."
                )
    if not found:
        raise FileNotFoundError(
            f"{folder} has no label image or ROI file for {image}. Name one after the image, such "
            f"as {image.stem}_labels.tif or {image.stem}.geojson."
        )
    # Our own results serve as regions only where there are no others.
    found = [path for path in found if not _stem(path).endswith(_RESULT_ENDINGS)] or found
    if len(found) > 1:
        raise ValueError(
            f"Several files may hold the regions of {image}: {', '.join(map(str, found))}. Keep "
            "one of them in the folder."
        )
    return found[0]


def name_matcher(names: Sequence[str]) -> Callable[[str], int]:
    """A function that tells which of these relative paths a table means by a file.

    The table may give more or fewer folders, another letter case, or no extension.
    """
    by_last_part = defaultdict(list)
    for index, name in enumerate(names):
        *folders, last = _parts(name)
        for spelling in {last, _stem(PurePath(last))}:
            by_last_part[spelling].append((index, folders))

    def match(listed: str) -> int:
        *given, last = _parts(listed) or [""]
        fits = {
            index: (composed(listed) == composed(names[index]), folders == given, depth)
            for index, folders in by_last_part.get(last, [])
            for depth in [min(len(folders), len(given))]
            if folders[len(folders) - depth :] == given[len(given) - depth :]
        }
        if not fits:
            raise FileNotFoundError(
                f"The table lists {listed}, which is not among the images. Correct or remove "
                "that row."
            )
        best_fit = max(fits.values())
        best = [index for index, fit in fits.items() if fit == best_fit]
        if len(best) > 1:
            raise ValueError(
                f"The table lists {listed}, which may be {names[best[0]]} or {names[best[1]]}. "
                "Give its folder and extension too."
            )
        return best[0]

    return match


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _parts(name: str) -> tuple[str, ...]:
    return tuple(part for part in PurePosixPath(_folded(name)).parts if part != "..")


def _stem(path: PurePath) -> str:
    return _EXTENSIONS.sub("", _folded(path.name))


def _owner_stem(path: Path) -> str:
    """The stem of the image that a.tif_mask.png or a_mask.png would belong to."""
    return _EXTENSIONS.sub("", _COMPANION_ENDING.sub("", _stem(path)))


def _entries(folder: Path) -> Iterable[Path]:
    return (path for path in folder.iterdir() if not _is_hidden(path.name))


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    pieces = enumerate(re.split(r"(\d+)", _folded(path.name)))
    return [int(piece) if n % 2 else piece for n, piece in pieces], composed(path.name)


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Files and zarr stores. Links to folders are followed, unless they lead in a circle."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(_entries(folder), key=_natural_order):
        if path.is_dir() and not is_zarr_store(path):
            yield from _walk(path, (*above, real))
        else:
            yield path
