"""How microscopes name their files: patterns with named parts, and the fields that they make."""

import mmap
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from mldcbp.batch.names import composed, drop_generic_folders, natural_order, stem_of
from mldcbp.batch.source import Field, FilePlace
from mldcbp.core.messages import Option, Refusal
from mldcbp.core.wells import find_wells, parse_well, well_at

#: `row` and `column` may stand for `well`.
PARTS = "plate", "well", "row", "column", "field", "channel", "plane", "time", "cycle"
#: The files of one image differ in these. `other` is anything that goes with the channel.
_JOINED = "channel", "other", "cycle", "plane", "time"

#: A maker's index file, what finds the pixel size in it, and how many µm its unit is.
Index = tuple[str, bytes, float]

NO_FIELD = "files that fit no field"
PROJECTIONS = "projections of stacks"


class Layout(NamedTuple):
    """One way of naming files."""

    #: It is searched for in a file's path, with forward slashes and without the extension.
    pattern: re.Pattern[str]
    index_file: Index | None = None
    #: The plane that holds a projection of the others.
    projection: str | None = None


def _maker(pattern: str, index: Index | None = None, projection: str | None = None) -> Layout:
    return Layout(re.compile(pattern + "$", re.IGNORECASE), index, projection)


_WELL = r"(?:(?P<plate>[^/]*)_|(?<![^/]))(?P<well>[A-Z]{1,2}\d\d)"
# As InCellReader of Bio-Formats reads it.
_IN_CELL_INDEX = "*.xdce", rb'pixel_width="([^"]+)"', 1.0
LAYOUTS = {
    # r02c03f01p01-ch1sk1fk1fl1 or r02c03f01p01-ch01t01
    "Harmony": _maker(
        r"r(?P<row>\d\d)c(?P<column>\d\d)f(?P<field>\d+)p(?P<plane>\d+)\w*?-ch(?P<channel>\d+)"
        r"(?:sk|t)(?P<time>\d+)\w*",
        ("Index*.xml", rb'<ImageResolutionX Unit="m">([^<]+)', 1e6),
    ),
    # plate_B03_T0001F001L01A01Z01C01. The index is read as by CV7000Reader of Bio-Formats.
    "Yokogawa": _maker(
        _WELL
        + r"_T(?P<time>\d+)F(?P<field>\d+)L\d+(?P<other>A\d+)Z(?P<plane>\d+)C(?P<channel>\d+)",
        ("*.mrf", rb'HorizontalPixelDimension="([^"]+)"', 1.0),
    ),
    # TimePoint_1/ZStep_2/plate_B03_s1_w1, perhaps with an identifier. The TIFFs are calibrated.
    "ImageXpress": _maker(
        r"(?<![^/])(?:TimePoint_(?P<time>\d+)/)?(?:ZStep_(?P<plane>\d+)/)?"
        + _WELL
        + r"(?=_[sw]\d)(?:_s(?P<field>\d+))?(?:_w(?P<channel>\d))?(?P<other>[0-9A-F-]{36})?",
        projection="0",
    ),
    # B - 03(fld 1 wv 405 - DAPI z 2 time 1 - 0 ms)
    "IN Cell": _maker(
        r"(?:(?P<plate>[^/]*)_)?(?P<row>[A-Z]{1,2}) - (?P<column>\d+)\((?:fld (?P<field>\d+))? ?"
        r"(?:wv (?P<channel>.+?))?(?: z (?P<plane>\d+))?(?: time (?P<time>\d+)(?P<other>[^)]*))?\)",
        _IN_CELL_INDEX,
    ),
    # B_03_f1_c1_xUV_mDAPI_z1_t1
    "IN Cell, short": _maker(
        r"(?<![A-Z\d])(?P<row>[A-Z]{1,2})_(?P<column>\d+)_f(?P<field>\d+)_c(?P<channel>\d+)"
        r"(?P<other>_x[^/]*?)?(?:_z(?P<plane>\d+))?(?:_t(?P<time>\d+))?",
        _IN_CELL_INDEX,
    ),
    # The first four are the Human Protein Atlas's.
    "Colours": _maker(
        r"[-_ ](?P<channel>blue|green|red|yellow|dapi|hoechst|e?[bcgry]fp|mcherry|cy[357]|fitc"
        r"|tritc)"
    ),
}
_THUMBNAIL = re.compile(r"_[A-Z]{1,2}\d\d(_s\d+)?(_w\d)?_thumb([0-9A-F-]{36})?$", re.IGNORECASE)


def is_thumbnail(path: Path) -> bool:
    """Say whether a file is the small copy that ImageXpress saves beside each image."""
    return "thumb" in path.name.lower() and bool(_THUMBNAIL.search(stem_of(path.name)))


def own_layout(pattern: str) -> Layout:
    """Make a layout of a user's regular expression, or refuse it."""
    example = r"(?P<well>[A-H]\d\d)_f(?P<field>\d+)_c(?P<channel>\d+)"
    try:
        expression = re.compile(composed(pattern))
    except re.error as error:
        raise Refusal(
            Option("pattern"), f" is no regular expression ({error}). One is {example}"
        ) from error
    if not expression.groupindex or expression.groupindex.keys() - {*PARTS, "other"}:
        raise Refusal(
            Option("pattern"),
            f" must name some of the parts {', '.join(PARTS)}, and no others, as in {example}",
        )
    return Layout(expression)


class NamedFile(NamedTuple):
    """What the name of one file says."""

    path: Path
    layout: Layout
    match: re.Match[str]
    parts: dict[str, str]
    well: str

    def without(self, parts: Iterable[str]) -> str:
        """Cut some parts from the path, each with the word that introduces it, as in -ch1."""
        text = self.match.string
        spans = (self.match.span(name) for name in parts if name in self.parts)
        for start, end in sorted(spans, reverse=True):
            lead_in = _BEFORE_NUMBER if text[start:end].isdecimal() else _BEFORE_WORD
            text = lead_in.sub("", text[:start], 1) + text[end:]
        return text

    @property
    def is_plane(self) -> bool:
        """Say whether it is one plane of a stack, and not a projection."""
        return self.parts.get("plane") not in {None, self.layout.projection}

    @property
    def field_key(self) -> tuple[str, ...]:
        """Give what the files of its image have in common."""
        common = (self.parts.get(name, "") for name in ("plate", "field"))
        return *common, self.well, self.without(_JOINED).replace("//", "/").lstrip("/")

    def mask_names(self) -> tuple[Path, Path]:
        """Name the paths that masks may be named after: that of its plane, and of its field."""
        text = self.match.string
        end = (
            max(self.match.end(name) for name in self.parts if name not in _JOINED)
            if self.well
            else 0
        )
        names = self.without(["channel", "other", "cycle"]), text[:end] or self.without(_JOINED)
        suffix = self.path.suffix.lower()
        steps = sum(name in self.parts and "/" in text[self.match.end(name) :] for name in _JOINED)
        folders = self.path.parts[:-1], self.path.parts[: -1 - steps]
        return _path_in(folders[0], names[0], suffix), _path_in(folders[1], names[1], suffix)


@lru_cache  # the files of a field share these, and a path is slow to make
def _path_in(folder: tuple[str, ...], name: str, suffix: str) -> Path:
    return Path(*folder, stem_of(name.rpartition("/")[2]) + suffix)


_BEFORE_NUMBER = re.compile(r"[-_. ]*[A-Za-z]*[_ ]?$")
_BEFORE_WORD = re.compile(r"[-_. ]*$")


def read_name(path: Path, name: str, layouts: Iterable[Layout]) -> NamedFile | None:
    """Read a file's `name` within the source by the first layout that fits."""
    stem = stem_of(name)
    for layout in layouts:
        has_extension = "\\." in layout.pattern.pattern  # a user's may spell that out
        if match := layout.pattern.search(stem) or (has_extension and layout.pattern.search(name)):
            parts = {part: value for part, value in match.groupdict().items() if value}
            if "row" in parts and "column" in parts:
                well = well_at(parts["row"], parts["column"])
            else:
                well = parse_well(parts.get("well", ""))
            return NamedFile(path, layout, match, parts, str(well or parts.get("well", "")))
    return None


class FieldFiles(NamedTuple):
    """The files of one image, beginning with one of each channel."""

    files: list[NamedFile]
    field: Field


def find_fields(
    named: Sequence[NamedFile], pattern: str = ""
) -> tuple[list[FieldFiles], dict[Path, str]]:
    """Sort named files into fields. Also gives the files that are passed over, with the reason."""
    by_field = defaultdict(list)
    for file in named:
        by_field[file.field_key, file.path.suffix.lower()].append(file)
    plates = defaultdict(set)
    for file, *_ in by_field.values():
        plates[_folders(file)].add(file.parts.get("plate"))
    pixel_size = cache(_pixel_size)
    fields = []
    passed_over: dict[Path, str] = {}
    for files in by_field.values():
        first = files[0]
        if planes := [file for file in files if file.is_plane]:
            passed_over |= {file.path: PROJECTIONS for file in files if not file.is_plane}
        files, places = _arranged(planes or files)
        if first.well or files[1:]:
            folders = _folders(first)
            plate = first.parts.get("plate", "")
            is_needed = len(plates[folders]) > 1 and plate not in folders
            group = "/".join([*folders, *[plate] * is_needed, first.well]) if first.well else ""
            size = pixel_size(first.path.parent, first.layout.index_file)
            fields.append(FieldFiles(files, Field(places, group, plate, size, pattern=pattern)))
    return fields, passed_over


def _folders(file: NamedFile) -> tuple[str, ...]:
    """List the folders that tell a file's plate or condition: none that names another part."""
    text = file.match.string
    starts = [file.match.start(name) for name in file.parts if name != "plate"]
    spoken_for = {text.count("/", 0, start) for start in starts}
    others = (name for n, name in enumerate(text.split("/")[:-1]) if n not in spoken_for)
    return tuple(
        name
        for name in drop_generic_folders(others)
        if file.well not in [str(well) for _, well in find_wells(name)]
    )


def _arranged(files: list[NamedFile]) -> tuple[list[NamedFile], tuple[FilePlace, ...]]:
    """Number the times and planes of a field's files, and name their channels."""

    def numbers(*names: str) -> list[int]:
        values = [" ".join(file.parts.get(name, "") for name in names) for file in files]
        ranks = {value: n for n, value in enumerate(sorted(set(values), key=natural_order))}
        return [ranks[value] for value in values]

    def channel(file: NamedFile) -> str:
        words = ((name, file.parts[name]) for name in ("cycle", "channel") if name in file.parts)
        return " ".join(f"{name} {int(text)}" if text.isdecimal() else text for name, text in words)

    places = list(map(FilePlace, numbers("time"), numbers("plane"), map(channel, files)))
    # The first file of every channel comes first, then the second of every channel, and so on.
    seen: Counter[str] = Counter()
    keys = {}
    for place, number, n in sorted(
        zip(places, numbers("cycle", "channel"), range(len(files)), strict=True)
    ):
        keys[n] = seen[place.channel], number
        seen[place.channel] += 1
    order = sorted(keys, key=keys.__getitem__)
    return [files[n] for n in order], tuple(places[n] for n in order)


def _pixel_size(folder: Path, index: Index | None) -> float | None:
    """Read the pixel size from a maker's index file, which may be far too large to parse."""
    if index is None:
        return None
    name, expression, unit = index
    for path in sorted(folder.glob(name)):
        with suppress(OSError, ValueError), path.open("rb") as file:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
                size = (match := re.search(expression, text)) and float(match[1]) * unit
            if size and size > 0:
                return float(f"{size:.12g}")
    return None


_NUMBERED = {
    "channels": r"ch|channel|c|w",
    "planes": r"z|zstep|plane|slice",
    "time points": r"t|time|timepoint",
    "staining cycles": r"cyc|cycle|round",
}


def suspect_layout(names: Sequence[str]) -> str:
    """Warn if most of some images, which no layout has joined, seem to be parts of others."""
    for kind, words in _NUMBERED.items():
        number = re.compile(rf"(?<![A-Za-z])(?i:{words})[-_ ]?\d+")
        # A few hundred neighbours tell as much as all.
        rests = Counter(number.sub("", name) for name in names[:500])
        if sum(count for count in rests.values() if count > 1) > rests.total() / 2:
            example = next(name for name in names if rests[number.sub("", name)] > 1)
            return (
                f"Names such as {example} suggest {kind} of one field, but each file is taken as "
                "an image of its own. If they belong together, give a pattern for the names."
            )
    return ""
