import imageio.v3 as iio
import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from textures import cells, image_set, mosaic

from mldcbp import TextureClassifier, load_model, predict_files, read_labels
from mldcbp.batch import examples
from mldcbp.io.tables import read_table, write_table
from mldcbp.widgets.common import controls


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    iio.imwrite(path, pixels)


@pytest.fixture
def class_folders(dialogs):
    for number, (image, name) in enumerate(zip(*image_set(), strict=True)):
        save(dialogs / "set" / name / f"{number}.png", image)
    return dialogs / "set"


def applying(user, model, folder):
    widget = user.open("Folders")
    widget.tabs.setCurrentIndex(1)
    user.space.model = model
    widget.apply.folder.value = folder
    user.wait(widget)
    return widget, widget.apply


def test_from_class_folders_to_a_table(user, dialogs, class_folders):
    (class_folders / "notes.txt").touch()
    widget = user.open("Folders")
    learn, apply = widget.learn, widget.apply
    QTest.keyClicks(learn.folder.line_edit.native, f'"{class_folders}"')
    assert not widget.jobs.busy
    QTest.keyClick(learn.folder.line_edit.native, Qt.Key.Key_Return)
    learn.splits.setValue(2)
    user.wait(widget)
    assert learn.counts.text() == "12 images. Classes: coarse 4, fine 4, streaked 4."
    assert learn.files.role.currentText() == "Images: 12 (passed over: 1)"
    assert learn.files.view.frame.iloc[0].tolist() == ["coarse/4.png", "coarse"]
    user.press(widget, learn.evaluate_button)
    matrix = learn.score.matrix
    for name, cell in {"coarse": 0, "fine": 1}.items():
        at = matrix.visualItemRect(matrix.item(cell, cell)).center()
        QTest.mouseClick(matrix.viewport(), Qt.MouseButton.LeftButton, pos=at)
        user.wait(widget)
        assert {layer.name.split("/")[0] for layer in user.viewer.layers} == {name}

    user.press(widget, learn.train_button)
    user.pick(widget, learn.save_button, "Model")
    user.pick(widget, learn.save_button, "Report")
    assert load_model(dialogs / "saved.mldcbp").provenance_["score"] == 1
    assert "notes.txt" in (dialogs / "saved.html").read_text("utf-8")
    widget.tabs.setCurrentIndex(2)
    user.press(widget, widget.compare.run_button)
    assert "LBP" in widget.compare.results.frame["method"].tolist()

    widget.tabs.setCurrentIndex(0)
    user.press(widget, learn.sample_button)
    assert user.space.train().accuracy == 1

    (class_folders / "broken.tif").write_bytes(b"II")
    widget.tabs.setCurrentIndex(1)
    apply.model.value, apply.folder.value = dialogs / "saved.mldcbp", class_folders
    user.wait(widget)
    user.press(widget, apply.run_button)
    assert "broken.tif" in widget.jobs.message.text()
    user.pick(widget, apply.save_button, "Table")
    table = read_table(dialogs / "saved.csv")[:12]
    assert table["predicted"].tolist() == [file.split("/")[0] for file in table["file"]]


def test_a_refusal_stays_beside_the_list_of_files(user, class_folders):
    widget = user.open("Folders")
    widget.learn.folder.value = class_folders / "fine"
    user.wait(widget)
    assert "no class folders" in widget.learn.counts.text()
    assert len(widget.learn.files.view.frame) == 4
    assert not widget.learn.train_button.isEnabled()


def test_too_many_images_are_sampled_evenly(user, class_folders, monkeypatch):
    monkeypatch.setattr(examples, "MAX_EXAMPLES", 10)
    widget = user.open("Folders")
    widget.learn.folder.value = class_folders
    user.wait(widget)
    assert "a random sample of 9 is used" in widget.learn.counts.text()
    user.press(widget, widget.learn.train_button)
    assert user.space.model.provenance_["examples"] == 9


def test_a_model_of_cells_classifies_cells(user, dialogs):
    model = TextureClassifier(features=["texture"]).fit_regions(*cells())
    for n in range(2):
        save(dialogs / f"plate/{n}.png", cells(grid=(1, 3), seed=n)[0])
    widget, apply = applying(user, model, dialogs / "plate")
    user.press(widget, apply.run_button)
    assert "Advanced > One class per image" in widget.jobs.message.text()
    for n in range(2):
        save(dialogs / f"plate/{n}_cp_masks.png", cells(grid=(1, 3))[1].astype(np.uint16))
    user.press(widget, apply.run_button)
    user.pick(widget, apply.save_button, "Table")
    write_table(predict_files(model, dialogs / "plate"), dialogs / "expected.csv")
    assert (dialogs / "saved.csv").read_bytes() == (dialogs / "expected.csv").read_bytes()
    user.pick(widget, apply.save_button, "Summary")
    assert read_table(dialogs / "saved.csv").query("level == 'all'")["count"].tolist() == [2] * 3
    user.pick(widget, apply.save_button, "Report")
    assert "streaked" in (dialogs / "saved.html").read_text("utf-8")
    user.press(widget, apply.gallery_button)
    user.wait(user.open("Classifier"))
    assert (
        user.space.table()["predicted"].tolist() == apply.applied.results.rows["predicted"].tolist()
    )


def test_a_model_of_strokes_makes_maps(user, dialogs, monkeypatch):
    image, truth, strokes = mosaic()
    save(dialogs / "slides/a.png", image)
    widget, apply = applying(
        user, TextureClassifier().fit_scribbles(image, strokes), dialogs / "slides"
    )
    assert not apply.run_button.isEnabled()
    apply.output.value = dialogs / "maps"
    user.press(widget, apply.run_button)
    assert (read_labels(dialogs / "maps/a_map.tif") == truth).mean() > 0.9
    assert read_table(dialogs / "maps/areas.csv")["pixels"].sum() == truth.size
    user.press(widget, apply.run_button)
    assert "Found: 1 (3" in widget.jobs.message.text()

    (dialogs / "maps/areas.csv").write_text("mine")
    monkeypatch.setattr(controls, "confirm", lambda *_: False)
    user.press(widget, apply.run_button)
    assert (dialogs / "maps/areas.csv").read_text() == "mine"
    monkeypatch.setattr(controls, "confirm", lambda *_: True)
    user.press(widget, apply.run_button)
    assert len(read_table(dialogs / "maps/areas.csv")) == 3


def test_training_on_class_folders_leaves_a_project_of_cells_alone(user, class_folders):
    image, labels, classes = cells()
    user.space.annotate(user.viewer.add_image(image), user.viewer.add_labels(labels), classes)
    before = user.space.table()
    widget = user.open("Folders")
    widget.learn.folder.value = class_folders
    user.wait(widget)
    user.press(widget, widget.learn.train_button)
    assert "keeps its own model" in widget.jobs.message.text()
    assert user.space.table().equals(before)
