"""The header of a project's file. These names are the file's, so they must not change."""

import uuid
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
)

from mldcbp.batch.identity import Signature
from mldcbp.batch.source import Field as Layout
from mldcbp.batch.source import Reading
from mldcbp.core.archive import Damaged
from mldcbp.core.outlines import Outline
from mldcbp.results.checks import AreaCheck, SpotCheck
from mldcbp.results.counts import CountCheck
from mldcbp.segmentation.finder import ObjectFinder


def _as_path(text: Any) -> Path:
    """Read a path that any system wrote."""
    windows = PureWindowsPath(text)
    return Path(windows.as_posix() if windows.drive else text)


StoredPath = Annotated[Path, BeforeValidator(_as_path), PlainSerializer(Path.as_posix)]
TaskName = Literal["regions", "images", "maps"]


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, from_attributes=True)


class StoredClass(_Part):
    value: Annotated[int, Field(gt=0, lt=2**32)]
    name: Annotated[str, Field(pattern=r"\S")]
    colour: Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]
    background: bool = False
    former_names: frozenset[str] = frozenset()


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
    def of(cls, outline: Outline, **others: Any) -> Self:
        """Store an outline, with the `others` fields of a subclass."""
        return cls(
            plane=outline.plane,
            rings=list(map(_as_text, outline.rings)),
            name=outline.name,
            class_name=outline.class_name,
            nucleus=list(map(_as_text, outline.nucleus)),
            object_type=outline.object_type,
            id=outline.id,
            **others,
        )

    def outline(self) -> Outline:
        """Restore the outline."""
        rings = list(map(_as_ring, self.rings))
        nucleus = list(map(_as_ring, self.nucleus))
        names = self.name, self.class_name
        return Outline(rings, self.plane, *names, nucleus, self.object_type, self.id)


def _as_text(ring: np.ndarray) -> str:
    return " ".join(map(repr, np.ravel(ring).astype(float).tolist()))


def _as_ring(text: str) -> np.ndarray:
    ring = np.array(text.split(), float).reshape(-1, 2)
    if not np.isfinite(ring).all():
        raise Damaged("an outline has a vertex that is not a number")
    return ring


class StoredAnnotation(StoredOutline):
    kind: TaskName
    value: int
    #: The fields of a `Forecast`.
    forecast: tuple[int, int, int, int] | None = None


StoredFinder = Annotated[ObjectFinder, AfterValidator(ObjectFinder.without_code)]


class StoredRegions(_Part):
    """One of a file, a finder, outlines, or the shape of labels whose runs are among the arrays."""

    path: StoredPath | None = None
    finder: StoredFinder | None = None
    outlines: list[StoredOutline] | None = None
    shape: tuple[PositiveInt, ...] | None = None
    origin: str = ""
    edited: bool = False
    searched_share: Annotated[float, Field(ge=0, le=1)] = 1
    searched: "StoredRegions | None" = None


class CropImage(_Part):
    """What a crop keeps of the fields of its `Image`."""

    pixel_size: tuple[PositiveFloat, PositiveFloat] | None
    rgb: bool
    calibrated: bool = True
    plane_axes: str = ""
    channel_names: tuple[str, ...] = ()
    z_spacing: float | None = None


class StoredCrop(_Part):
    image: CropImage
    regions: StoredRegions | None
    #: Pairs of a label and the place of an annotation in its image's list.
    examples: list[tuple[int, NonNegativeInt]]
    cut_from: tuple[str, tuple[int, ...]]
    isolated: bool


class StoredImage(_Part):
    id: str
    file: str
    paths: tuple[StoredPath, ...]
    series: str
    reading: Reading
    layout: Layout | None = None
    group: str
    condition: str = ""
    #: A group and a condition that the user has given in their place.
    replicate: tuple[str, str] | None = None
    signature: Signature | None
    content_stamps: dict[StoredPath, str] = {}
    regions: StoredRegions | None
    within: StoredRegions | None
    is_listed: bool
    is_sample: bool = False
    folder_reading: dict[str, Any] = {}
    kinds: list[TaskName]
    annotations: list[StoredAnnotation]
    crops: list[StoredCrop]
    crop_margin: NonNegativeInt = 0
    map_downsample: Annotated[float, Field(ge=1)] = 1


class StoredModel(_Part):
    """A model that was opened."""

    #: That of its own file, whose arrays are among the project's.
    header: dict[str, Any]
    values: tuple[int, ...]
    note: str


class Header(_Part):
    #: Comes first, so that the start of the file tells one save from another.
    save_id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    object_classes: list[StoredClass]
    tissue_classes: list[StoredClass]
    parameters: dict[str, Any]
    window: int
    kind: TaskName = "regions"
    min_area: Annotated[float, Field(ge=0)] = 0
    without_border: bool = False
    reference: str = ""
    distance_to: str = ""
    finder: StoredFinder | None = None
    spot_check: SpotCheck | None = None
    area_check: AreaCheck | None = None
    count_check: CountCheck | None = None
    folder: StoredPath | None = None
    object_model: StoredModel | None = None
    tissue_model: StoredModel | None = None
    shown: list[str] = []
    images: list[StoredImage] = []
