"""Whole experiments without code: learn from class folders, and apply a model to a folder."""

from typing import Any

from qtpy.QtWidgets import QTabWidget

from mldcbp.widgets.common import controls
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.folders.apply_page import ApplyPage
from mldcbp.widgets.folders.compare_page import ComparePage
from mldcbp.widgets.folders.learn_page import LearnPage


class FoldersWidget(Dock):
    takes_clicks = False

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.learn = LearnPage(self)
        self.apply = ApplyPage(self)
        self.compare = ComparePage(self, self.learn.splits)
        self.compare.use(None)
        self.learn.listed.connect(self.compare.use)
        self.tabs = QTabWidget()
        for title, page in ("Learn", self.learn), ("Apply", self.apply), ("Compare", self.compare):
            self.tabs.addTab(controls.scrolling(page), title)
        self.fill(self.tabs, self.jobs, stretch=self.tabs)
