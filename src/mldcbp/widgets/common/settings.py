"""The choice of method, with everything but the preset out of a newcomer's way."""

from typing import Any

from magicgui.widgets import CheckBox, ComboBox, Container, LineEdit, SpinBox
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QVBoxLayout, QWidget
from superqt import QCollapsible
from superqt.utils import signals_blocked

from mldcbp.classifier.texture import TextureClassifier
from mldcbp.descriptors import REGISTRY, Descriptor, get_descriptor
from mldcbp.features.cytoplasm import WIDEST_CYTOPLASM
from mldcbp.features.families.texture import Texture
from mldcbp.widgets.common.controls import Choice, column, form, note

PRESETS = (
    ("Default: any size, turn and exposure", "default"),
    ("Paper: 5×5 codes, exactly as published", "paper"),
)

_SCALES = (
    ("Fine to coarse (1–8 pixels)", (1, 2, 4, 8)),
    ("Finest only (1 pixel)", (1,)),
    ("Fine (1–2 pixels)", (1, 2)),
    ("Coarse (2–16 pixels)", (2, 4, 8, 16)),
    ("Very coarse (4–32 pixels)", (4, 8, 16, 32)),
)


def fold(title: str, content: QWidget) -> QCollapsible:
    folded = QCollapsible(title, expandedIcon="▼", collapsedIcon="▶")
    folded.setDuration(0)
    folded.toggleButton().setToolTip("Options that most images do not need.")
    folded.layout().setContentsMargins(0, 0, 0, 0)
    folded.content().layout().setContentsMargins(0, 0, 0, 0)
    folded.addWidget(content)
    return folded


class DescriptorPicker(QWidget):
    """MLD-CBP, or one of the rivals that the paper compares it with."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        kinds = sorted(REGISTRY.values(), key=lambda kind: kind.name != "MLD-CBP")
        named = [
            (kind.name + (" (reconstruction)" if kind.assumed else ""), kind) for kind in kinds
        ]
        self.kinds = Choice("The descriptor that turns pixels into codes.", named)
        self._parameters = Choice(
            "The descriptor's parameter, among the values that the paper tried."
        )
        self._about = note()
        self._form = form({"Descriptor": self.kinds, "Parameter": self._parameters})
        self._form.addRow(self._about)
        self.setLayout(self._form)
        self.kinds.currentIndexChanged.connect(self._on_kind)
        self._parameters.currentIndexChanged.connect(self.changed)
        self._on_kind()

    @property
    def value(self) -> Descriptor:
        return self._parameters.value

    def show_descriptor(self, descriptor: Descriptor) -> None:
        kind = type(descriptor)
        self.kinds.select(kind)
        options = {
            kind(**{name: value}): name
            for name, values in kind.candidates.items()
            for value in values
        }
        options.setdefault(descriptor, next(iter(kind.candidates), ""))
        self._parameters.offer(
            [(f"{name} = {getattr(d, name, '')}", d) for d, name in options.items()], descriptor
        )
        self._form.setRowVisible(self._parameters, bool(kind.candidates))
        self._about.setText(kind.citation + (f". Assumed: {kind.assumed}" if kind.assumed else ""))

    def _on_kind(self) -> None:
        self.show_descriptor(self.kinds.value())
        self.changed.emit()


def scale_choice() -> Choice:
    tip = "How far apart the 5×5 samples are. Choose about half the width of what you look for."
    return Choice(f"{tip} The paper's is 1.", [(f"Scale {n}", n) for n in Texture.scales])


class MethodForm(QWidget):
    """The parameters of a TextureClassifier, in plain words."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.preset = Choice(
            "The default is the more accurate. The paper's sees one scale and one direction, "
            "in grey.",
            PRESETS,
        )
        self._default = Container(
            widgets=[
                ComboBox(
                    name="scales",
                    label="Detail",
                    choices=_SCALES,
                    tooltip="The sizes of detail that count.",
                ),
                CheckBox(
                    name="orientation",
                    text="Direction matters",
                    tooltip="Tell a texture from the same texture turned.",
                ),
                ComboBox(
                    name="brightness",
                    label="Brightness counts",
                    choices=[("If it decides", None), ("Always", True), ("Never", False)],
                    tooltip="Absolute brightness needs the same exposure in every image. By "
                    "default it counts for the objects of images that are not RGB.",
                ),
                SpinBox(
                    name="cytoplasm",
                    label="Cytoplasm, px",
                    max=WIDEST_CYTOPLASM,
                    tooltip="Also measure each cell so far beyond its nucleus.",
                ),
                ComboBox(
                    name="colour",
                    label="Compare channels",
                    choices=[("In RGB images", None), ("Always", True), ("Never", False)],
                    tooltip="Use the differences between channels, which needs a steady balance "
                    "between them.",
                ),
            ]
        )
        self._shared = Container(
            widgets=[
                LineEdit(
                    name="channels",
                    label="Channels",
                    tooltip="The names of the channels to use, with commas. Empty for all.",
                ),
                ComboBox(
                    name="reduction",
                    label="Reduce first",
                    choices=[("No", None), ("By PCA", "pca"), ("By LDA", "lda")],
                    tooltip="Project the features before the SVM, as the paper proposes. It "
                    "seldom helps.",
                ),
            ]
        )
        self._default.cytoplasm.native.setKeyboardTracking(False)
        self._shared.channels.native.setPlaceholderText("all")
        self._shared.channels.native.editingFinished.connect(self.changed)
        self._descriptor = DescriptorPicker()
        for container in (self._default, self._shared):
            container.margins = 0, 0, 0, 0
        for control in (*self._default, self._shared.reduction):
            control.changed.connect(self._on_change)
        self._descriptor.changed.connect(self.changed)
        self.preset.currentIndexChanged.connect(self._on_change)
        self.advanced = column(self._default.native, self._descriptor, self._shared.native)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addLayout(form({"Method": self.preset}))
        layout.addWidget(fold("Advanced", self.advanced))
        self._on_change()

    def parameters(self) -> dict[str, Any]:
        words = (word.strip() for word in self._shared.channels.value.replace(";", ",").split(","))
        of_preset = (
            self._default.asdict() | {"cytoplasm": self._default.cytoplasm.value or None}
            if self.preset.value == "default"
            else {"descriptor": self._descriptor.value}
        )
        shared = {
            "channels": tuple(int(word) if word.isdecimal() else word for word in words if word)
            or None,
            "reduction": self._shared.reduction.value,
        }
        return TextureClassifier(self.preset.value, **of_preset, **shared).get_params()

    def show_settings(self, settings: TextureClassifier) -> None:
        with signals_blocked(self):
            self.preset.select(settings.preset)
            scales = tuple(settings.scales)
            if scales not in self._default.scales.choices:
                self._default.scales.set_choice(f"Steps {scales}", scales)
            self._default.scales.value = scales
            # By key, since a container has an `orientation` of its own.
            for name in ("orientation", "brightness", "colour"):
                self._default[name].value = getattr(settings, name)
            self._default.cytoplasm.value = settings.cytoplasm or 0
            self._shared.update(
                channels=", ".join(map(str, settings.channels or ())), reduction=settings.reduction
            )
            self._descriptor.show_descriptor(get_descriptor(settings.descriptor or "MLD-CBP"))
            self._on_change()

    def _on_change(self) -> None:
        self._default.native.setVisible(self.preset.value == "default")
        self._descriptor.setVisible(self.preset.value == "paper")
        self.changed.emit()
