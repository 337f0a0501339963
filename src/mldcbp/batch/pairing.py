"""Telling images from the masks and by-products that lie among them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mldcbp.batch.names import (
    CELLPOSE_ENDING,
    IMAGE_FOLDERS,
    PREVIEW_ENDING,
    REGION_FOLDERS,
    REGIONS_ENDING,
    RESULT_ENDING,
    comparable,
    composed,
    drop_generic_folders,
    folded,
    stem_of,
    with_series,
)
from mldcbp.core.messages import Refusal
from mldcbp.io.images.reading import IMAGE_SUFFIXES, is_image_file
from mldcbp.io.images.zarr_stores import is_zarr_store
from mldcbp.io.rois.reading import is_roi_file

NO_IMAGE = "files of other kinds"
PREVIEWS = "thumbnails and photographs of slides"
_LABEL_PHOTOGRAPHS = "label.jpg", "label.jpeg"
_SEPARATOR = re.compile(r"[-_. ]")


class Roles(NamedTuple):
    images: list[Path]
    #: Each file of regions, with the folder of masks that it lies under, if any.
    regions: dict[Path, Path | None]
    #: With the reason.
    passed_over: dict[Path, str]


def assign_roles(
    paths: Sequence[Path], root: Path, known: set[str], *, all_regions: bool = False
) -> Roles:
    """Sort the files under `root` by their names. With `all_regions`, none is an image.

    An ending such as _mask, or a folder such as labels, counts only where at least one file that
    has it is named after another picture. So images may well be called cell_seg.tif. `known`
    are the stems of images that lie elsewhere.
    """
    stems = {path: folded(stem_of(path.name)) for path in paths if _is_picture(path)}
    mask_roots = {folder: _mask_folder(folder, root) for folder in {path.parent for path in paths}}
    owners = known | {stem for path, stem in stems.items() if not mask_roots[path.parent]}
    in_use: set[str] = set()
    for path, stem in stems.items():
        for ending in _endings(stem):
            if not owners.isdisjoint(_beginnings(stem[: ending.start()])):
                in_use.add(ending[0])
        if (mask_root := mask_roots[path.parent]) and not owners.isdisjoint(_beginnings(stem)):
            in_use.add(f"{mask_root.name}/")

    roles = Roles([], {}, {})
    for path in paths:
        mask_root = mask_roots[path.parent]
        stem = stems.get(path, "")
        kind = next((e.re for e in _endings(stem) if e[0] in in_use), None)
        if not stem and not (is_roi_file(path) or is_cellpose_pickle(path)):
            roles.passed_over[path] = NO_IMAGE
        elif kind is CELLPOSE_ENDING:
            roles.passed_over[path] = "by-products of Cellpose"
        elif kind is PREVIEW_ENDING or (kind and path.name.lower().endswith(_LABEL_PHOTOGRAPHS)):
            roles.passed_over[path] = PREVIEWS
        elif all_regions or not stem or kind or (mask_root and f"{mask_root.name}/" in in_use):
            roles.regions[path] = mask_root
        else:
            roles.images.append(path)
    return roles


def is_cellpose_pickle(path: Path) -> bool:
    return path.name.lower().endswith("_seg.npy")


def _is_picture(path: Path) -> bool:
    return path.name.lower().endswith(IMAGE_SUFFIXES) or is_zarr_store(path)


def _mask_folder(folder: Path, root: Path) -> Path | None:
    for part in folder.relative_to(root).parts:
        root /= part
        if part.lower() in REGION_FOLDERS:
            return root
    return None


def _endings(stem: str) -> Iterator[re.Match[str]]:
    for pattern in (CELLPOSE_ENDING, PREVIEW_ENDING, RESULT_ENDING, REGIONS_ENDING):
        # Among images, slide_ROI.tif is a crop.
        if (ending := pattern.search(stem)) and ending[1] != "roi":
            yield ending


def _beginnings(stem: str) -> list[str]:
    """List what a mask's name may begin with: the image's name, extension, series or a word."""
    return [stem, *(stem[: gap.start()] for gap in _SEPARATOR.finditer(stem))]


Folders = tuple[str, ...]
#: An image's file, and its series.
ImageId = tuple[Path, str]
#: An image's regions, or why it has none: ValueError if they are in doubt.
Pairing = Path | FileNotFoundError | ValueError

_LEVELS_ABOVE = 3


class Place(NamedTuple):
    """Where the images lie that a folder of regions serves."""

    #: They lie under these folders, counted from the top of the disk,
    under: Folders
    #: and their own path ends in these. None if it is `under` itself.
    ending: Folders | None


class _Claim(NamedTuple):
    image: ImageId
    regions: Path
    place: Place
    #: Whether the place accounts for every folder of the image.
    mirrors: bool


def place_of(folder: Path, mask_root: Path | None, image_root: Path | None = None) -> Place:
    """Find the images that a folder under `mask_root` mirrors: by default, those beside it."""
    if mask_root is None:
        return Place(comparable(folder.parts), None)
    below = comparable(folder.relative_to(mask_root).parts)
    return Place(comparable((image_root or mask_root).parts), below)


def mirrors_of(folder: Path, images: Sequence[Path]) -> Iterator[Path]:
    """Find other folders of masks that stand for `folder`, as masks/day1 for images/day1."""
    for above in [folder, *folder.parents][:_LEVELS_ABOVE]:
        with suppress(OSError):
            beside = [p for p in above.parent.iterdir() if p.name[0] != "." and p != above]
            mask_roots = sorted(p for p in beside if p.name.lower() in REGION_FOLDERS)
            others = [p for p in beside if p not in mask_roots and p.is_dir()] if mask_roots else []
            # Beside day1/a.tif and day2/a.tif, masks/a.tif may be of either.
            is_theirs = mask_roots and (
                above.name.lower() in IMAGE_FOLDERS or not _have_namesakes(images, above, others)
            )
            tops = [above.parent, above] if is_theirs else [above.parent]
            for mask_root in mask_roots:
                mirrors = [mask_root / folder.relative_to(top) for top in tops]
                yield from [mirror for mirror in mirrors if mirror.is_dir()][:1]


def _have_namesakes(images: Sequence[Path], top: Path, others: Sequence[Path]) -> bool:
    stems = defaultdict(set)
    for path in images:
        stems[path.parent].add(folded(stem_of(path.name)))
    return any(
        folded(stem_of(path.name)) in folder_stems and is_image_file(path)
        for folder, folder_stems in stems.items()
        for other in others
        for path in (other / folder.relative_to(top)).glob("*")
    )


def pair(
    images: Sequence[ImageId], regions: Mapping[Path, Place], root: Path
) -> dict[ImageId, Pairing]:
    """Give each image under `root` the one file of regions that is named after it, in its place."""
    stems = {image: folded(_stem(image)) for image in images}
    known = set(stems.values())
    named: dict[tuple[Place, str], list[Path]] = defaultdict(list)
    anywhere: dict[str, Path] = {}
    for path, place in regions.items():
        whole_stem = folded(stem_of(path.name))
        stem = whole_stem if whole_stem in known else folded(stem_of(_owner(path)))
        named[place, stem].append(path)
        anywhere.setdefault(stem, path)

    occupied = set(regions.values())
    depth = len(comparable(root.parts))
    places = cache(lambda folder: list(_places(comparable(folder.parts), occupied, depth)))
    claims = [
        _Claim(image, path, place, mirrors)
        for image, stem in stems.items()
        for place, mirrors in places(image[0].parent)
        for path in named.get((place, stem), ())
        if _suits(path, image)
    ]
    settled, doubts = _settle(claims)
    return {
        image: doubts.get(image) or _choose(image, settled.get(image, []), anywhere.get(stem))
        for image, stem in stems.items()
    }


def _places(folders: Folders, occupied: set[Place], depth: int) -> Iterator[tuple[Place, bool]]:
    """List where an image's mask may lie: beside it, or in the likeliest folder of masks."""
    yield Place(folders, None), True
    for top in reversed(range(len(folders) + 1)):
        for start in range(top, len(folders) + 1):
            if (place := Place(folders[:top], folders[start:])) in occupied:
                yield place, start <= max(top, depth)
                return


def _settle(claims: list[_Claim]) -> tuple[dict[ImageId, list[Path]], dict[ImageId, ValueError]]:
    """Decide which image gets each file of regions.

    A folder of masks that mirrors a folder of images serves no other. One that mirrors none
    may serve several, but only if it names no image that two of them have."""
    mirrored = {claim.place for claim in claims if claim.mirrors}
    by_file = defaultdict(list)
    for claim in claims:
        if claim.mirrors or claim.place not in mirrored:
            by_file[claim.regions].append(claim)
    by_image = defaultdict(list)
    spoilt = {}
    doubts: dict[ImageId, ValueError] = {}
    for path, file_claims in by_file.items():
        if file_claims[0].mirrors and _rivals(file_claims):  # they differ in letter case alone
            file_claims[:] = [
                claim for claim in file_claims if _spelled_alike(path, claim)
            ] or file_claims
        if rivals := _rivals(file_claims):
            doubt = Refusal(
                f"{path} may belong to {rivals[0]} or to {rivals[1]}. Give the regions the same "
                "subfolders and names as the images."
            )
            doubts |= {claim.image: doubt for claim in file_claims}
            spoilt[file_claims[0].place] = doubt
    for file_claims in by_file.values():
        for claim in file_claims:
            by_image[claim.image].append(claim.regions)
            if not claim.mirrors and claim.place in spoilt:
                doubts.setdefault(claim.image, spoilt[claim.place])
    return by_image, doubts


def _rivals(claims: list[_Claim]) -> list[Path]:
    """List the images that claim a file, if they are not just one image in several formats."""
    if len(claims) < 2:
        return []
    distinct = {(c.image[0].parent, _stem(c.image)): c.image[0] for c in claims}
    return list(distinct.values()) if len(distinct) > 1 else []


def _spelled_alike(path: Path, claim: _Claim) -> bool:
    ours, theirs = (
        drop_generic_folders(file.parent.parts)[::-1] for file in (path, claim.image[0])
    )
    return composed(path.name).startswith(_stem(claim.image)) and not any(
        a != b and folded(a) == folded(b) for a, b in zip(ours, theirs, strict=False)
    )


def _suits(path: Path, image: ImageId) -> bool:
    """Say whether a mask's name fits an image's extension: a.tif_mask.png is not for a.png."""
    owner = _owner(path)
    return owner == stem_of(owner) or folded(owner) == folded(image[0].name)


def _choose(image: ImageId, files: list[Path], namesake: Path | None) -> Pairing:
    path = image[0]
    stem = _stem(image)
    usable = [file for file in files if not is_cellpose_pickle(file)]
    if files and not usable:
        return FileNotFoundError(
            f"{files[0]} is a Python pickle, which could run code and is never opened. In "
            "Cellpose, save the masks as PNG or TIFF (--save_png or --save_tif)."
        )
    if not files:
        elsewhere = f" {namesake} is not taken, as it may be another image's." if namesake else ""
        return FileNotFoundError(
            f"There is no label image or ROI file for {path}.{elsewhere} Name one after the image, "
            f"such as {stem}_labels.tif or {stem}.geojson, and give it the same subfolders."
        )
    usable = [file for file in usable if not is_result(file)] or usable
    if len(usable) > 1:  # Cellpose saves one mask in up to three forms
        name = {file: folded(file.name).rpartition("_")[2] for file in usable}
        forms = [f for form in ("masks.tif", "masks.png") for f in usable if name[f] == form]
        if len({file.with_suffix("") for file in forms}) == 1:
            usable = [forms[0], *(f for f in usable if f not in forms and name[f] != "rois.zip")]
    if len(usable) > 1:
        return Refusal(
            f"Several files may hold the regions of {path}: {', '.join(map(str, usable))}. Keep "
            "one of them, or give a folder that holds only one."
        )
    return usable[0]


def is_result(path: Path) -> bool:
    return bool(RESULT_ENDING.search(stem_of(path.name)))


def _stem(image: ImageId) -> str:
    return with_series(stem_of(image[0].name), image[1])


def _owner(path: Path) -> str:
    stem = stem_of(path.name)
    ending = RESULT_ENDING.search(stem) or REGIONS_ENDING.search(stem)
    # Cellpose takes only the last extension off a.ome.tif.
    return re.sub(r"\.ome$", "", stem[: ending.start()], flags=re.I) if ending else stem
