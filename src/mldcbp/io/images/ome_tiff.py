"""OME-TIFF's XML, which may describe the images of many files at once."""

from pathlib import Path
from xml.etree.ElementTree import Element, fromstring, tostring

from tifffile import TiffFile, tiffcomment

from mldcbp.io.images.stored import NOTE_KEY, Calibration, calibrate, micrometres, seconds
from mldcbp.io.refusals import BadFileError

_FILE_REFERENCES = ".//{*}TiffData/{*}UUID"


def open_tiff(path: Path) -> TiffFile:
    """The file with only those images of its XML in which it has a part."""
    tiff = TiffFile(path)
    if not tiff.is_ome:
        return tiff
    with tiff:
        root = fromstring(tiff.ome_metadata or "")
        # By Micro-Manager's own index, tifffile would gather the positions of other files too.
        is_mmstack = tiff.is_mmstack and _holds_every_position(tiff)
    files = {uuid.text for uuid in root.iterfind(_FILE_REFERENCES)}
    stands_alone = len(files) <= 1 if is_mmstack else files <= {root.get("UUID")}
    if stands_alone and root.find("{*}BinaryOnly") is None:
        return TiffFile(path, is_mmstack=is_mmstack)
    root = _part_in_file(path, root)
    if root.find("{*}Image") is None:  # copied out without its description: its own pages
        return TiffFile(path, is_mmstack=False, is_ome=False)
    for name in _referenced(root):
        if not (path.parent / name).exists():
            raise BadFileError(
                f"{path} is only a part of an image, which goes on in {name}. Put that file "
                "beside it, under that name."
            )
    return TiffFile(path, is_mmstack=False, omexml=tostring(root, encoding="unicode"))


def other_files(path: Path, tiff: TiffFile) -> list[Path]:
    """Those that an OME-TIFF's images go on in, or that describe them."""
    if not tiff.is_ome:
        return []
    root = fromstring(tiff.ome_metadata or "")
    names = [pointer.attrib["MetadataFile"] for pointer in root.iterfind("{*}BinaryOnly")]
    return [path.parent / name for name in names + _referenced(_part_in_file(path, root))]


def ome_images(path: Path, tiff: TiffFile) -> list[Element]:
    """The description of each series of a file from `open_tiff`. None unless it is OME-TIFF."""
    if tiff.is_ome:
        root = fromstring(tiff.ome_metadata or "")
    elif tiff.pages.first.is_ome:
        root = _part_in_file(path, fromstring(tiff.pages.first.description))
    else:
        return []
    return [image for image in root.findall("{*}Image") if image.find(".//{*}TiffData") is not None]


def begins_elsewhere(tiff: TiffFile, image: Element) -> bool:
    """Whether the image's first plane is in another file, which stands for the whole of it."""
    first = min(
        image.findall(".//{*}TiffData"),
        key=lambda data: [int(data.get(f"First{axis}", 0)) for axis in "TZC"],
    )
    is_rewritten = tiff.is_ome and tiff.ome_metadata != tiff.pages.first.description
    return is_rewritten and first.find("{*}UUID") is not None


def ome_calibration(image: Element) -> Calibration:
    pixels, plane = (image.find(path) for path in ("{*}Pixels", "{*}Pixels/{*}Plane"))
    sizes, position = ({} if element is None else element.attrib for element in (pixels, plane))
    time_step = seconds(sizes.get("TimeIncrement", 0), sizes.get("TimeIncrementUnit", "s"))
    return calibrate(
        [_length(sizes, f"PhysicalSize{axis}", "um") for axis in "ZYX"],
        [_length(position, f"Position{axis}", "reference frame") for axis in "ZYX"],
    )._replace(time_step=time_step)


def ome_note(image: Element) -> str:
    """What `write_labels` noted, as JSON. Empty in the files of other programs."""
    key, _, note = image.findtext("{*}Description", "").partition("=")
    return note if key == NOTE_KEY else ""


def ome_channel_names(image: Element) -> tuple[str, ...]:
    channels = image.findall("{*}Pixels/{*}Channel")
    return tuple(channel.get("Name") or channel.get("Fluor", "") for channel in channels)


def _referenced(root: Element) -> list[str]:
    return sorted({uuid.attrib["FileName"] for uuid in root.iterfind(_FILE_REFERENCES)})


def _holds_every_position(tiff: TiffFile) -> bool:
    settings = tiff.micromanager_metadata or {}
    positions = {position for _, _, _, position, _ in settings.get("IndexMap", [])}
    return len(positions) >= int(settings.get("Summary", {}).get("Positions", 1))


def _length(attributes: dict[str, str], name: str, default_unit: str) -> float:
    return micrometres(attributes.get(name, 0), attributes.get(f"{name}Unit", default_unit))


def _part_in_file(path: Path, root: Element) -> Element:
    """The XML without the images of other files, and with references only to other files."""
    uuid = root.get("UUID")
    if (pointer := root.find("{*}BinaryOnly")) is not None:
        companion = path.parent / pointer.attrib["MetadataFile"]
        if companion.is_file():
            is_xml = companion.suffix.lower() in {".ome", ".xml"}
            root = fromstring(companion.read_bytes() if is_xml else tiffcomment(companion) or "")
    files = {uuid.text: uuid.get("FileName", "") for uuid in root.iterfind(_FILE_REFERENCES)}
    if uuid not in files:  # Micro-Manager knows its files by name alone
        named = (key for key, name in files.items() if name.lower() == path.name.lower())
        uuid = next(iter(files) if len(files) == 1 else named, None)

    foreign = set()
    for image in root.findall("{*}Image"):
        parts = image.findall(".//{*}TiffData")
        here = [data for data in parts if data.findtext("{*}UUID", uuid) == uuid]
        for data in here:
            del data[:]
        if not here:
            foreign.add(image)
    root[:] = [element for element in root if element not in foreign]
    return root
