"""The header of an examples file, as it is checked and written. See CONTRIBUTING.md."""

import uuid
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from mldcbp.core.archive import Damaged
from mldcbp.core.image import Exposure
from mldcbp.core.outlines import Outline
from mldcbp.datasets.reading import Reading
from mldcbp.datasets.signature import Signature
from mldcbp.evaluation.spot_check import SpotCheck
from mldcbp.project.annotations import Forecast, Kind
from mldcbp.segmentation.finder import ObjectFinder


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, from_attributes=True)


class StoredClass(_Part):
    value: Annotated[int, Field(gt=0, lt=2**32)]
    name: Annotated[str, Field(pattern=r"\S")]
    colour: Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]
    background: bool = False


class StoredOutline(_Part):
    plane: tuple[int | None, ...]
    #: As text, since the header has a line for each number of a list.
    rings: list[str]
    name: str = ""
    class_name: str = ""
    nucleus: list[str] = []
    object_type: str = ""
    id: str = ""

    @classmethod
    def of(cls, outline: Outline, **fields: Any) -> Any:
        rings, nucleus = (
            list(map(_as_text, outline_rings)) for outline_rings in (outline.rings, outline.nucleus)
        )
        texts = {
            name: getattr(outline, name) for name in ("name", "class_name", "object_type", "id")
        }
        return cls(plane=outline.plane, rings=rings, nucleus=nucleus, **texts, **fields)

    def outline(self) -> Outline:
        rings, nucleus = (
            list(map(_as_ring, outline_rings)) for outline_rings in (self.rings, self.nucleus)
        )
        return Outline(
            rings, self.plane, self.name, self.class_name, nucleus, self.object_type, self.id
        )


def _as_text(ring: np.ndarray) -> str:
    return " ".join(map(repr, np.ravel(ring).astype(float).tolist()))


def _as_ring(text: str) -> np.ndarray:
    ring = np.array(text.split(), float).reshape(-1, 2)
    if not np.isfinite(ring).all():
        raise Damaged("an outline has a vertex that is not a number")
    return ring


class StoredAnnotation(StoredOutline):
    kind: Kind
    value: int
    forecast: Forecast | None = None


StoredFinder = Annotated[ObjectFinder, AfterValidator(ObjectFinder.without_code)]


class StoredRegions(_Part):
    """One of a file, a finder, outlines, or the shape of labels whose runs are among the arrays."""

    path: Path | None = None
    finder: StoredFinder | None = None
    outlines: list[StoredOutline] | None = None
    shape: tuple[PositiveInt, ...] | None = None
    origin: str = ""
    edited: bool = False


class CropImage(_Part):
    """What a crop keeps of the fields of its `Image`."""

    pixel_size: tuple[PositiveFloat, PositiveFloat] | None
    rgb: bool
    calibrated: bool = True
    plane_axes: str = ""
    channel_names: tuple[str, ...] = ()
    z_spacing: float | None = None
    exposure: Exposure = ()


class StoredCrop(_Part):
    image: CropImage
    regions: StoredRegions | None
    #: Pairs of a label and an annotation's id.
    examples: list[tuple[int, int]]
    cut_from: tuple[str, tuple[int, ...]]
    isolated: bool


class StoredImage(_Part):
    id: str
    file: str
    paths: tuple[Path, ...]
    series: str
    reading: Reading
    group: str
    condition: str = ""
    signature: Signature | None
    content_stamps: dict[Path, str] = {}
    regions: StoredRegions | None
    within: StoredRegions | None
    is_listed: bool
    kinds: list[Kind]
    annotations: list[StoredAnnotation]
    crops: list[StoredCrop]
    crop_margin: NonNegativeInt = 0
    map_downsample: Annotated[float, Field(ge=1)] = 1


class Header(_Part):
    #: Comes first, so that the start of the file tells one save from another.
    save_id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    object_classes: list[StoredClass]
    tissue_classes: list[StoredClass]
    parameters: dict[str, Any]
    window: int
    kind: Kind = Kind.REGION
    min_area: Annotated[float, Field(ge=0)] = 0
    without_border: bool = False
    reference: str = ""
    distance_to: str = ""
    finder: StoredFinder | None = None
    spot_check: SpotCheck | None = None
    folder: Path | None = None
    shown: list[str] = []
    images: list[StoredImage] = []
