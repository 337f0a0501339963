"""Forms for the options, which are made from their declarations."""

from collections.abc import Iterable
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QLineEdit, QSpinBox, QWidget
from superqt import QCollapsible
from superqt.utils import signals_blocked

from mldcbp.classifier.presets import DEFAULT_ONLY
from mldcbp.core.messages import MissingWeightsError
from mldcbp.core.options import ClassifierOptions, Declaration, Options
from mldcbp.descriptors import MLDCBP, REGISTRY, get_descriptor
from mldcbp.features.networks import DEFAULT_NETWORK, Network, download_question, get_network
from mldcbp.project.cells import Cells
from mldcbp.project.jobs import Steps, Work
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Choice, check_box, column, form, spin_box, stack
from mldcbp.widgets.common.dock import Dock, Panel

#: The most that a form's number may be, where its option has no limit.
_LARGEST = 10**9


def fold(title: str, content: QWidget) -> QCollapsible:
    folded = QCollapsible(title, expandedIcon="▼", collapsedIcon="▶")
    folded.setDuration(0)
    folded.toggleButton().setToolTip("Options that most images do not need.")
    folded.layout().setContentsMargins(0, 0, 0, 0)
    folded.content().layout().setContentsMargins(0, 0, 0, 0)
    folded.addWidget(content)
    return folded


def scale_choice() -> Choice:
    tip = "How far apart the 5×5 samples are. Choose about half the width of what you look for."
    return Choice(f"{tip} The paper's is 1.", [(f"Scale {n}", n) for n in ClassifierOptions.scales])


class OptionsForm(QWidget):
    """Rows for some options of a group."""

    #: With the option's name and its new value.
    changed = Signal(str, object)

    def __init__(self, group: type[Options], names: Iterable[str]) -> None:
        super().__init__()
        self._defaults = group()
        self._declarations = group.declarations()
        self.controls: dict[str, Any] = {}
        self.setLayout(form({}))
        for name in names:
            declaration = self._declarations[name]
            control = self.controls[name] = self._make_control(name, declaration)
            self.layout().addRow(
                "" if isinstance(control, QCheckBox) else declaration.label, control
            )
        self.show_options(self._defaults)

    def values(self) -> dict[str, Any]:
        """Read the options that the form has, by name."""
        return {name: self._read(name) for name in self.controls}

    def show_options(self, options: Options) -> None:
        """Show some values, without announcing a change."""
        for name, control in self.controls.items():
            value = getattr(options, name)
            with signals_blocked(control):
                if isinstance(control, Choice):
                    choices = dict(self._declarations[name].choices)
                    extra = {} if value in choices.values() else {str(value): value}
                    control.offer((choices | extra).items(), value)
                elif isinstance(control, QCheckBox):
                    control.setChecked(bool(value))
                elif isinstance(control, QSpinBox):
                    control.setValue(round(value or 0))
                elif not control.isModified():  # the user is typing in it
                    control.setText(", ".join(map(str, value or ())))

    def _make_control(self, name: str, declaration: Declaration) -> QWidget:
        if declaration.choices:
            control: Any = Choice(declaration.help, declaration.choices.items())
            signal = control.currentIndexChanged
        elif declaration.kind is bool:
            control = check_box(declaration.label, declaration.help)
            signal = control.toggled
        elif declaration.kind is str:
            control = QLineEdit()
            control.setToolTip(declaration.help)
            control.setPlaceholderText(declaration.placeholder)
            signal = control.editingFinished
        else:
            least, most = declaration.limits
            control = spin_box(declaration.help, int(least or 0), int(most or _LARGEST))
            control.setSpecialValueText(declaration.placeholder)
            signal = control.valueChanged
        control.setObjectName(name)
        signal.connect(self._on_control)
        return control

    def _read(self, name: str) -> Any:
        control = self.controls[name]
        default = getattr(self._defaults, name)
        if isinstance(control, Choice):
            return control.value
        if isinstance(control, QCheckBox):
            return control.isChecked()
        if isinstance(control, QSpinBox):
            return control.value() or default
        parse = self._declarations[name].parse or str
        return parse(control.text()) if control.text().strip() else default

    def _on_control(self, *_: object) -> None:
        control = self.sender()
        if isinstance(control, QLineEdit):
            if not control.isModified():
                return
            control.setModified(False)
        self.changed.emit(control.objectName(), self._read(control.objectName()))


class MethodForm(Panel):
    """The options of the project's classifier."""

    def __init__(self, dock: Dock, *, is_folded: bool = False) -> None:
        super().__init__(dock)
        self.preset = OptionsForm(ClassifierOptions, ["preset"])
        self.of_default = OptionsForm(
            ClassifierOptions, ["network", "scales", "orientation", "brightness", "colour"]
        )
        self.channels = OptionsForm(ClassifierOptions, ["channels"])
        self.descriptor = Choice("The descriptor that turns pixels into codes.")
        self.advanced = column(self.of_default, self.descriptor, self.channels)
        self.setLayout(
            stack(self.preset, fold("Advanced", self.advanced) if is_folded else self.advanced)
        )
        self._shown: ClassifierOptions | None = None
        for part in (self.preset, self.of_default, self.channels):
            part.changed.connect(self._configure)
        self.descriptor.currentIndexChanged.connect(self._on_descriptor)
        dock.signals.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        if (options := self.project.document.options) is self._shown:
            return
        self._shown = options
        for part in (self.preset, self.of_default, self.channels):
            part.show_options(options)
        chosen = get_descriptor(options.descriptor or MLDCBP())
        kinds = {MLDCBP.name: MLDCBP()} | {kind.name: kind() for kind in REGISTRY.values()}
        offers = (kinds | {chosen.name: chosen}).items()
        self.descriptor.offer(
            [(name + " (reconstruction)" * bool(one.assumed), one) for name, one in offers], chosen
        )
        self.of_default.setVisible(options.preset == "default")
        self.descriptor.setVisible(options.preset == "paper")

    def _on_descriptor(self) -> None:
        descriptor = self.descriptor.value
        self._configure("descriptor", None if descriptor == MLDCBP() else descriptor)

    def _adding_network(self) -> Steps[None]:
        """Get the network and say how long it takes, before anything is measured."""
        task = self.project.task
        regions = self.project.cells.regions(self.project.current or "")
        by_region = self.project.task_type is Cells and regions is not None

        def estimate(_: object) -> str:
            frames = regions.frames() if regions and by_region else ()
            each = sum(len(regions.objects(frame)["label"]) for frame in frames) if regions else 0
            count = max(each, 1) * len(task.images) or 1000
            return Network.of(True).describe_time(count, by_region=by_region)

        try:
            try:
                time = yield Work("Loading the network", estimate)
            except MissingWeightsError:
                if not controls.confirm(self, download_question(DEFAULT_NETWORK)):
                    return
                yield Work("Downloading", lambda _: get_network())
                time = yield Work("Loading the network", estimate)
            if controls.confirm(self, f"{time} Teach needs little of that. Use it?"):
                self.workspace.configure(network=True)
        finally:
            self.of_default.show_options(self.project.document.options)

    def _configure(self, name: str, value: Any) -> None:
        if name == "network" and value:
            self.jobs.start("network", self._adding_network())
            return
        changes = {name: value}
        if name == "preset":  # each has options that the other refuses
            changes |= {
                one: getattr(ClassifierOptions, one) for one in (*DEFAULT_ONLY, "descriptor")
            }
        with self.jobs.reporting("method"):
            self.workspace.configure(**changes)
