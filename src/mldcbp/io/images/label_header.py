"""What a label file of ours says about itself, so that it comes back as it was written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mldcbp.io.images.calibration import Calibration
from mldcbp.io.images.stored import StoredImage

#: ((*plane, rows, columns), pixels)
LabelTile = tuple[tuple[Any, ...], np.ndarray]


@dataclass(frozen=True)
class LabelHeader:
    shape: tuple[int, ...]
    dtype: np.dtype
    axes: str
    calibration: Calibration
    class_names: Mapping[int, str]
    #: Red, green and blue from 0 to 255, for each named class.
    colours: Mapping[int, tuple[int, int, int]]

    def note(self, order: Sequence[int]) -> dict[str, Any]:
        """For `restore`, from a file that keeps the plane axes in this order."""
        names = {str(int(value)): str(name) for value, name in self.class_names.items()}
        return {
            "axes": self.axes,
            "planes": self.shape[:-2],
            "order": list(order),
            "class_names": None if self.dtype.kind == "f" else names,
            **self.calibration._asdict(),
        }


def restore(stored: StoredImage) -> tuple[StoredImage, dict[int, str] | None]:
    """The image that was given to `write_labels`, and its class names."""
    note = stored.note or {}
    levels = stored.levels
    if order := note.get("order"):
        planes = [note["planes"][axis] for axis in order]
        levels = [level.reshape(*planes, *level.shape[-2:]) for level in levels]
        levels = [np.moveaxis(level, range(len(order)), order) for level in levels]
    size, names = note["pixel_size"], note["class_names"]
    z, y, x = note.get("origin", (0.0, 0.0, 0.0))
    size = size and (size[0], size[1])
    calibration = Calibration(size, note.get("z_spacing"), (z, y, x), note.get("time_step"))
    return (
        replace(stored, levels=levels, axes=note["axes"], calibration=calibration),
        names and {int(value): name for value, name in names.items()},
    )
