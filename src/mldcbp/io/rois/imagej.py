"""ImageJ's .roi files and RoiSet archives."""

import math
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from mldcbp.core.image import Image
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Outline
from mldcbp.io.refusals import BadFileError, open_member
from mldcbp.io.rois.coordinates import from_xy, plane_at, plane_lengths

_MOST_BYTES = 128 * 2**20
_MOST_BYTES_EACH = 4 * 2**20
_MOST_VERTICES = 16_000_000
_POLYGONS = {ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED}
# How far, in pixels, the chords that stand in for an arc may stray from it.
_ARC_ERROR = 0.002
# Twice as far as a pixel's centre may lie outside an `Outline`.
_NUDGE = 0.002
_CURVE_STEPS = np.linspace(0, 1, 33)[1:]
# The steps of a java.awt.geom path; lines, quadratic and cubic curves are 1, 2 and 3.
_MOVE, _CLOSE = 0, 4
_CLASS_PROPERTY = re.compile(r"^\s*class(?:ification|_?name)?\s*:(.*)$", re.I | re.M)


def roi_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [
        member
        for member in archive.infolist()
        if member.filename.lower().endswith(".roi")
        and not PurePosixPath(member.filename).name.startswith("._")
    ]


def read_imagej(path: Path, image: Image | None) -> list[Outline]:
    outlines: list[Outline] = []
    vertices = 0
    axes = plane_lengths(image)
    for file_name, content in _contents(path):
        roi = ImagejRoi.frombytes(content)
        name = roi.name or PurePosixPath(file_name).stem
        rings = []
        for points in _paths(roi):
            rings.append(_off_pixel_centres(from_xy(points)))
            if (vertices := vertices + len(points)) > _MOST_VERTICES:
                raise _too_large(path)
        position = _position(roi, image) if image else {}
        plane = plane_at(position, axes, f"The ROI {name!r} in {path}")
        outlines.append(Outline(rings, plane, name, _class_name(roi)))
    return outlines


def _contents(path: Path) -> Iterator[tuple[str, bytes]]:
    if path.suffix.lower() != ".zip":
        if path.stat().st_size > _MOST_BYTES_EACH:
            raise _too_large(path)
        yield path.name, path.read_bytes()
        return
    with zipfile.ZipFile(path) as archive:
        members = roi_members(archive)
        if not members:
            raise BadFileError(f"{path} holds no .roi files. Save it from ImageJ's ROI Manager.")
        sizes = [member.file_size for member in members]
        if sum(sizes) > _MOST_BYTES or max(sizes) > _MOST_BYTES_EACH:
            raise _too_large(path)
        for member in members:
            with open_member(archive, member) as file:
                yield member.filename, file.read(member.file_size)


def _too_large(path: Path) -> BadFileError:
    return BadFileError(
        f"{path} unpacks to more than a set of ROIs plausibly holds. If it is sound, split it or "
        "save the regions as a label image."
    )


def _class_name(roi: ImagejRoi) -> str:
    # Not `roi.properties`, which would make a number of the class 007.
    if match := _CLASS_PROPERTY.search(roi.props):
        return match[1].strip()
    return f"Group {roi.group}" if roi.group else ""


def _position(roi: ImagejRoi, image: Image) -> dict[str, int]:
    """Read a ROI's position. ImageJ counts from 1, and 0 stands for all."""
    counted = {"Z": roi.z_position, "T": roi.t_position}
    if any(counted.values()) or roi.position <= 0:
        return {axis: number - 1 for axis, number in counted.items() if number > 0}
    # A place in the whole stack, through which channels run fastest, then depth, then time.
    lengths = plane_lengths(image)
    index = (roi.position - 1) // (1 if image.rgb else image.channels)
    position = {}
    axes = sorted(lengths, key=lambda axis: (axis != "Z", axis != "T"))
    for axis in axes[:-1]:
        index, position[axis] = divmod(index, lengths[axis])
    return position | dict.fromkeys(axes[-1:], index)


def _paths(roi: ImagejRoi) -> Iterator[np.ndarray]:
    """List the closed (x, y) paths of a ROI that has an area."""
    if roi.subtype in {ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE}:
        return
    if roi.multi_coordinates is not None:
        yield from _composite(roi.multi_coordinates.astype(float))
    elif roi.roitype in _POLYGONS and roi.n_coordinates >= 3:
        points = np.asarray(roi.coordinates(), float)
        yield _spline(points) if roi.options & ROI_OPTIONS.SPLINE_FIT else points
    elif roi.roitype in {ROI_TYPE.RECT, ROI_TYPE.OVAL}:
        whole = [(roi.left, roi.top), (roi.right - roi.left, roi.bottom - roi.top)]
        # ImageJ draws a box with sub-pixel sides, but measures it on whole pixels.
        snapped = [np.trunc([roi.xd, roi.yd]), np.ceil([roi.widthd, roi.heightd])]
        corner, size = np.array(snapped if roi.subpixelrect else whole, float)
        rounding = size if roi.roitype == ROI_TYPE.OVAL else max(0, roi.rounded_rect_arc_size)
        yield _rounded_box(corner, size, np.minimum(size, rounding) / 2)


def _off_pixel_centres(ring: np.ndarray) -> np.ndarray:
    """Nudge a path, since ImageJ counts pixel centres on an edge to the right and below.

    An `Outline` counts them all, so a ring that can meet centres is moved a hair that way.
    """
    down, across = np.abs(np.roll(ring, -1, axis=0) - ring).T
    follows_pixel_edges = not (down * across).any() and (ring % 1).all()
    if follows_pixel_edges or (ring * 64 % 1).any():  # only round coordinates meet centres
        return ring
    # Moving a vertex down also moves its slanted edges sideways, which must not undo the rest.
    slopes = np.divide(across, down, out=np.zeros(len(ring)), where=down > 0)
    on_a_row = ring[:, 0] % 1 == 0
    sideways = 1 + on_a_row * np.maximum(slopes, np.roll(slopes, 1))
    return ring + _NUDGE * np.column_stack([on_a_row, sideways])


def _rounded_box(corner: np.ndarray, size: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Outline a rectangle if the radii are 0, and an ellipse if they are half of the size."""
    steps = min(256, math.ceil(math.pi / 4 * math.sqrt(max(*radii, 0) / (2 * _ARC_ERROR))))
    quarters = []
    for quarter, side in enumerate([(1, 1), (0, 1), (0, 0), (1, 0)]):
        angles = (quarter + np.linspace(0, 1, steps + 1)) * math.pi / 2
        centre = corner + radii + (size - 2 * radii) * side
        quarters.append(centre + radii * np.column_stack([np.cos(angles), np.sin(angles)]))
    return np.vstack(quarters).round(6)


def _spline(knots: np.ndarray) -> np.ndarray:
    """Interpolate a file's knots, spaced by the root of their distance as in ImageJ."""
    from scipy.interpolate import CubicSpline

    closed = np.vstack([knots, knots[:1]])
    gaps = np.sqrt(np.linalg.norm(np.diff(closed, axis=0), axis=1)).clip(min=1e-3)
    along = np.concatenate([[0], gaps.cumsum()])
    count = max(len(knots), min(16 * len(knots), 4096))
    samples = np.linspace(0, along[-1], count, endpoint=False)
    return CubicSpline(along, closed, bc_type="periodic")(samples)


def _composite(steps: np.ndarray) -> Iterator[np.ndarray]:
    """Parse a composite. roifile's own parser stops at the curves that ovals leave."""
    points: list[np.ndarray] = []
    at = 0
    while at < len(steps):
        step = int(steps[at])
        if not _MOVE <= step <= _CLOSE:
            raise Refusal(f"a composite ROI has the unknown step {step}")
        count = {_MOVE: 1, _CLOSE: 0}.get(step, step)
        given = steps[at + 1 : at + 1 + 2 * count].reshape(count, 2)
        at += 1 + 2 * count
        if points and step == _MOVE:
            yield np.vstack(points)
            points = []
        points.append(_bezier(np.vstack([points[-1][-1], given])) if count > 1 else given)
    if points:
        yield np.vstack(points)


def _bezier(controls: np.ndarray) -> np.ndarray:
    degree = len(controls) - 1
    t = _CURVE_STEPS[:, None]
    weights = [math.comb(degree, n) * t**n * (1 - t) ** (degree - n) for n in range(degree + 1)]
    return np.hstack(weights) @ controls
