import threading

import numpy as np
import pandas as pd
import pytest
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest

from mldcbp.widgets.common.pictures import Gallery

COLOURS = {"<b>a": "#ff0000", "b": "#0000ff"}
TABLE = pd.DataFrame(
    {"file": "x.tif", "annotated": "", "predicted": ["<b>a", "b"] * 50_000, "confidence": 0.75}
)


class Pictures:
    def __init__(self):
        self.rows, self.threads = [], set()

    def __call__(self, row):
        self.rows.append(row)
        self.threads.add(threading.current_thread())
        if row == 3:
            raise OSError("x.tif has moved")
        return np.full((30, 30, 3), (0, 255, 0), np.uint8)


@pytest.fixture
def gallery(qtbot):
    qtbot.addWidget(gallery := Gallery())
    gallery.resize(400, 400)
    gallery.show()
    qtbot.waitExposed(gallery)
    return gallery


def colours_on_screen(gallery, qtbot):
    gallery.viewport().grab()
    qtbot.waitUntil(lambda: not gallery.busy)
    shot = gallery.viewport().grab().toImage()
    return {shot.pixelColor(x, 50).name() for x in range(shot.width())}


def click(gallery, place, modifier=Qt.KeyboardModifier.NoModifier, how=QTest.mouseClick):
    point = gallery.visualRect(gallery.model().index(place)).center()
    how(gallery.viewport(), Qt.MouseButton.LeftButton, modifier, point)


def test_only_what_is_on_screen_is_made_and_not_on_the_gui_thread(gallery, qtbot, monkeypatch):
    monkeypatch.setattr("mldcbp.widgets.common.pictures.CACHE_SIZE", 40)
    gallery.show_rows(TABLE, pictures := Pictures(), COLOURS)
    assert colours_on_screen(gallery, qtbot) >= {"#ff0000", "#0000ff", "#00ff00"}
    assert sorted(pictures.rows) == list(range(len(pictures.rows))) and len(pictures.rows) < 30
    assert threading.main_thread() not in pictures.threads
    assert gallery.caption(0) == ("<b>a", "75%")
    assert "has moved" in gallery.tip(3)
    for place in 30_000, 60_000, 99_999, 0:
        gallery.scrollTo(gallery.model().index(place))
        colours_on_screen(gallery, qtbot)
    assert 99_999 in pictures.rows and len(pictures.rows) < 150
    assert pictures.rows.count(0) == 2  # it had left the cache


def test_keys_judge_the_selection_and_move_on_and_a_double_click_opens(gallery):
    keyed, opened = [], []
    gallery.keyed.connect(lambda *given: keyed.append(given))
    gallery.opened.connect(opened.append)
    gallery.show_rows(TABLE, Pictures(), COLOURS, [90, 70, 50, 30, 10])
    QTest.keyClick(gallery, Qt.Key.Key_2)
    click(gallery, 2, Qt.KeyboardModifier.ShiftModifier)
    QTest.keyClick(gallery, Qt.Key.Key_1)
    QTest.keyClick(gallery, Qt.Key.Key_Delete)
    assert keyed == [(2, [90]), (1, [70, 50]), (0, [30])]
    QTest.keyClick(gallery, Qt.Key.Key_Space)  # it skips only where the gallery asks
    assert len(keyed) == 3
    click(gallery, 1)
    click(gallery, 1, how=QTest.mouseDClick)
    assert opened == [70]


def test_a_blind_gallery_shows_the_judgements_alone(gallery, qtbot):
    gallery.show_rows(TABLE, Pictures(), COLOURS, [0, 2, -1, 4], judged=["b", "", "", ""])
    assert {"#ff0000", "#0000ff"} & colours_on_screen(gallery, qtbot) == {"#0000ff"}
    assert (gallery.caption(1), gallery.tip(1)) == (("", ""), "")
    assert gallery.selected_places() == [1]


def test_judging_goes_on_after_the_last_judgement(qtbot):
    qtbot.addWidget(view := Gallery())
    view.show_rows(pd.DataFrame({"label": range(5)}), None, {}, judged=["a", "", "b", "", ""])
    assert view.currentIndex().row() == 3
