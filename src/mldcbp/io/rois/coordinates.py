"""Between the coordinates of ImageJ and QuPath and those of an `Outline`."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from mldcbp.core.image import UNNAMED, Image
from mldcbp.core.messages import Refusal
from mldcbp.io.refusals import BadFileError

# They put a pixel's corner at whole numbers, and we its centre.
_CENTRE = 0.5
_FARTHEST = 1e9


def from_xy(points: ArrayLike) -> np.ndarray:
    """Make a ring of (row, column) vertices, without a closing copy of the first."""
    xy = np.asarray(points, float)[:, :2]
    if xy.shape[1] != 2 or not (np.abs(xy) < _FARTHEST).all():
        raise Refusal("a vertex is not a position in an image")
    closed = len(xy) > 1 and (xy[0] == xy[-1]).all()
    return (xy[:-1] if closed else xy)[:, ::-1] - _CENTRE


def to_xy(ring: np.ndarray) -> np.ndarray:
    return np.asarray(ring, float)[:, ::-1] + _CENTRE


def plane_lengths(image: Image | None) -> dict[str, int]:
    """List the name and length of each axis that a plane index runs over."""
    letters = enumerate(image.axes[:-2] if image else "")
    names = [f"axis {n}" if letter == UNNAMED else letter for n, letter in letters]
    return dict(zip(names, image.shape if image else (), strict=False))


def plane_at(
    position: Mapping[str, int], axes: Mapping[str, int], what: str
) -> tuple[int | None, ...]:
    """Index an outline's plane, in a stack with these axes, at a position such as {"Z": 2} from 0.

    A region stands on every index of an axis that its position leaves open.
    """
    if not axes or not position:
        return ()
    strays = [index for axis, index in position.items() if index and axis not in axes]
    if len(axes) == 1 and len(strays) == 1 and not any(map(position.get, axes)):
        # Programs disagree on whether a plain stack runs in depth or in time.
        position = dict.fromkeys(axes, strays[0])
        strays = []
    if strays or not all(0 <= position.get(axis, 0) < length for axis, length in axes.items()):
        raise BadFileError(
            f"{what} lies at {dict(position)}, counting from 0, outside a stack of {dict(axes)}. "
            "Choose the image that it was drawn on."
        )
    if len(axes) == 1 and not position.keys() & axes.keys():
        return (0,)
    return tuple(map(position.get, axes))
