"""What each file of a folder is for, shown before any work starts."""

import pandas as pd
from qtpy.QtWidgets import QVBoxLayout, QWidget

from mldcbp.datasets.listing import Listing
from mldcbp.project.jobs import Steps, Task
from mldcbp.widgets.common.controls import Choice
from mldcbp.widgets.common.tables import FrameView

_ROLES = {"image": "Images", "regions": "Files of regions", "passed over": "Passed over"}


class ListingView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.role = Choice("Every file in the folder is of one of these kinds.")
        self.view = FrameView("Check each image's class, group and regions before you start.")
        self.view.setMinimumHeight(80)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 2, 0, 0)
        layout.setSpacing(2)
        layout.addWidget(self.role)
        layout.addWidget(self.view)
        self._tables: dict[str, pd.DataFrame] = {}
        self.role.currentIndexChanged.connect(self._show)

    def showing(self, listing: Listing) -> Steps[None]:
        self.show_table((yield Task("Listing", lambda _: listing.table())))

    def show_table(self, table: pd.DataFrame | None) -> None:
        roles = [] if table is None else table.groupby("role", sort=False)
        self._tables = {
            role: files.loc[:, (files != "").any()].drop(columns="role") for role, files in roles
        }
        counts = [(f"{_ROLES[role]}: {len(files):,}", role) for role, files in self._tables.items()]
        everything = ", ".join(text.lower() for text, _ in counts[1:])
        if everything:  # so that nobody has to open the list to learn of them
            counts[0] = f"{counts[0][0]} ({everything})", counts[0][1]
        self.role.offer(counts)
        self.role.setVisible(bool(counts))
        self._show()

    def _show(self) -> None:
        self.view.show_frame(self._tables.get(self.role.value, pd.DataFrame()))
