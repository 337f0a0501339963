"""How good a model is: its accuracy on the folder, and its score among the examples."""

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QAbstractItemView,
    QHeaderView,
    QSizePolicy,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from mldcbp.results.explaining import describe_levels
from mldcbp.results.scores import Report
from mldcbp.widgets.common.controls import note, stack
from mldcbp.widgets.common.dock import Dock, Panel

_RIGHT, _WRONG = (38, 166, 110), (229, 72, 77)


class ScoreView(QWidget):
    #: With the actual class, and the predicted one or None for the whole row.
    cell_clicked = Signal(object, object)

    def __init__(self, placeholder: str) -> None:
        super().__init__()
        self.headline = note(is_bold=True)
        self.details = note()
        self.matrix = QTableWidget()
        self.details.setToolTip(
            "The control leaves the codes out: for cells it has shape and intensity, and else\n"
            "brightness alone. If it scores as well, the classes may not differ in texture."
        )
        self.matrix.setToolTip(
            "Rows are the true classes; columns, the predicted ones in the same order.\n"
            "Click a cell to see its examples."
        )
        self.matrix.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.matrix.setSelectionMode(QAbstractItemView.SelectionMode.NoSelection)
        self.matrix.setStyleSheet(
            "QHeaderView::section { padding: 0 2px; } QTableView::item { padding: 0; }"
        )
        self.matrix.setMinimumHeight(84)
        self.matrix.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
        across = self.matrix.horizontalHeader()
        down = self.matrix.verticalHeader()
        across.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        across.setMinimumSectionSize(22)
        across.setTextElideMode(Qt.TextElideMode.ElideRight)
        down.setMinimumSectionSize(16)
        down.setDefaultSectionSize(19)
        down.setMaximumWidth(100)
        self.matrix.cellClicked.connect(self._on_cell)
        down.sectionClicked.connect(self._on_cell)
        self.setLayout(stack(self.headline, self.details, self.matrix, stretch=self.matrix))
        self._placeholder = placeholder
        self._classes: list[object] = []
        self._shown: object = None
        self.show_score("")

    def show_score(self, score: Report | str, gamma: float | None = None) -> None:
        """Show a score, or the reason why there is none."""
        if self._shown == (score, gamma):
            return
        self._shown = score, gamma
        learnt = "" if gamma is None else f" γ = {gamma:.3g}."
        self.matrix.setVisible(isinstance(score, Report))
        self.headline.setVisible(isinstance(score, Report))
        if isinstance(score, str):
            self.details.setText((score + learnt).strip() or self._placeholder)
            return
        self.headline.setText(f"{score.accuracy:.1%} right, balanced {score.balanced_accuracy:.1%}")
        control = f"{score.control_name.capitalize()}: {score.control_accuracy:.1%}."
        self.details.setText(f"{score.protocol} {control}{learnt}")
        self._fill_matrix(score)

    def _fill_matrix(self, report: Report) -> None:
        self._classes = report.classes.tolist()
        counts = report.confusion.to_numpy()
        count = len(self._classes)
        names = [str(name) for name in self._classes]
        numbers = [str(n + 1) for n in range(count)]
        self.matrix.setRowCount(count)
        self.matrix.setColumnCount(count + 1)
        few = count <= 5
        self.matrix.setVerticalHeaderLabels(
            names if few else [f"{n} {name}" for n, name in zip(numbers, names, strict=True)]
        )
        self.matrix.setHorizontalHeaderLabels([*(names if few else numbers), "recall"])
        self.matrix.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.matrix.horizontalHeader().setSectionResizeMode(
            count, QHeaderView.ResizeMode.ResizeToContents
        )
        as_shares = counts.max() > 99  # wider numbers would not fit
        for actual, recall in enumerate(report.recall):
            for predicted in range(count):
                share = counts[actual, predicted] / max(counts[actual].sum(), 1)
                percent = ("<1" if share < 0.005 else f"{100 * share:.0f}") + ("%" if few else "")
                text = percent if as_shares else str(counts[actual, predicted])
                item = self._put(actual, predicted, text if share else "")
                item.setBackground(
                    QColor(*(_RIGHT if actual == predicted else _WRONG), int(200 * share**0.5))
                )
                item.setToolTip(
                    f"{counts[actual, predicted]:,} predictions, {share:.1%} of the row"
                )
            self._put(actual, count, f"{recall:.0%}" if recall == recall else "")

    def _put(self, row: int, column: int, text: str) -> QTableWidgetItem:
        item = QTableWidgetItem(text)
        item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
        self.matrix.setItem(row, column, item)
        return item

    def _on_cell(self, row: int, column: int | None = None) -> None:
        whole_row = column is None or column == len(self._classes)
        self.cell_clicked.emit(
            self._classes[row], None if whole_row else self._classes[column or 0]
        )


class AccuracyView(Panel):
    def __init__(self, dock: Dock, *, with_levels: bool = False) -> None:
        super().__init__(dock)
        self._with_levels = with_levels
        self.headline = note(is_bold=True)
        self.headline.setToolTip(
            "Some of the questions are drawn at random, and predicted before you answer.\n"
            "This is how often those predictions were right, with its 95% interval."
        )
        self.advice = note()
        self.setLayout(stack(self.headline, self.advice))

    def refresh(self) -> None:
        task = self.project.task
        self.headline.setText(task.describe_accuracy())
        self.headline.setVisible(task.can_ask and not task.is_drawn)
        model = task.model if self._with_levels else None
        sentences = task.advise(self.project.question_log), describe_levels(model) if model else ""
        self.advice.setText(" ".join(filter(None, sentences)))
        self.advice.setVisible(bool(self.advice.text()))
