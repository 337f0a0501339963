import numpy as np
import pytest
from qtpy.QtTest import QTest
from scipy.ndimage import center_of_mass
from skimage import data

from mldcbp.core import labels
from mldcbp.layers import result_layers
from mldcbp.layers.samples import make_cells
from mldcbp.segmentation import pretrained
from mldcbp.widgets.common import controls


def test_a_width_is_previewed_and_shapes_confine_the_search_and_its_density(
    user, monkeypatch, tmp_path
):
    monkeypatch.setattr(labels, "MOST_PLAIN_PIXELS", 1000)  # as on a slide
    monkeypatch.setattr(result_layers, "_LONGEST_SIDE", 400)
    picture, truth, _ = make_cells()
    layers = user.viewer.layers
    image = user.viewer.add_image(picture, name="a", scale=(0.5, 0.5), units="um")
    widget = user.open("Classifier")
    user.choose_job(widget, "Cells")
    layers.remove("a objects")
    user.space.project.use_finder(None)
    widget.opening.finding.diameter.setValue(40)
    user.wait(widget)
    assert np.asarray(layers["preview"].data[0]).max() > 20
    assert user.space.project.document.collection.finder is None

    corners = np.array([(0, 0), (199, 199)])
    user.viewer.add_shapes([corners], shape_type="rectangle", scale=(0.5, 0.5), units="um")
    user.wait(widget)
    assert widget.opening.finding.button.text() == "Find inside shapes"
    for _ in range(2):
        user.press(widget, widget.opening.finding.button)
    assert [layer.name for layer in layers] == ["a", "Shapes", "a objects"]
    found = np.asarray(layers["a objects"].data[0])
    assert found.max() == pytest.approx(len(np.unique(truth[20:180, 20:180])) - 1, abs=2)
    assert f"Found {found.max()} cells" in widget.opening.remark.text()

    user.space.annotate(image, "a objects", {1: "x", 2: "y"})
    user.press(widget, widget.steps["Open"])
    user.press(widget, widget.opening.finding.button)
    assert widget.opening.finding.button.text() == "Find inside shapes"
    assert np.asarray(layers["a objects predicted"].data[0]).any()
    layers["Shapes"].data = [2 * layers["Shapes"].data[0]]
    user.space.set_compartments(image, "Shapes")
    user.wait(widget)
    shares = user.space.shares()
    assert shares.loc[shares["compartment"] == "region 1", "per_mm2"].isna().all()
    whole = shares[(shares["compartment"] == "") & (shares["file"] == "a")]
    assert whole["per_mm2"].sum() == pytest.approx(found.max() / 0.01, rel=1e-4)
    user.space.save_examples(tmp_path / "a.mldcbp-examples")


def test_weights_are_asked_for_and_without_them_the_watershed_is_used(user, monkeypatch, tmp_path):
    questions = []
    monkeypatch.setattr(pretrained, "is_installed", lambda: True)
    monkeypatch.setenv("MLDCBP_WEIGHTS", str(tmp_path))
    monkeypatch.setattr(controls, "ask_which", lambda _, question, __: questions.append(question))
    user.viewer.add_image(data.immunohistochemistry()[:200, :200], name="a")
    widget = user.open("Classifier")
    user.choose_job(widget, "Cells")
    assert questions == [pretrained.QUESTION]
    assert user.space.project.document.collection.finder.segmenter == "watershed"
    assert (
        user.viewer.layers["a objects"].colormap.colors[1, :3].sum() == 0
    )  # black, on a light image


def test_outlines_are_mended_with_the_mouse_and_debris_has_a_key(user):
    image, labels, _ = make_cells()
    missed, one, other = (center_of_mass(labels == label) for label in (9, 17, 18))
    user.viewer.add_image(image)
    layer = user.viewer.add_labels(labels * (labels != 9))
    widget = user.open("Classifier")
    user.choose_job(widget, "Cells")
    widget.opening.mend.click()
    centre = user.viewer.scene.camera.center
    user.drag(missed)
    user.drag(one, np.mean([one, other], axis=0), other)
    assert layer.data[*np.int_(missed)]
    assert layer.data[*np.int_(other)] == 17
    assert user.viewer.scene.camera.center == centre
    user.press(widget, widget.opening.undo_button)
    assert layer.data[*np.int_(other)] == 18

    user.press(widget, widget.opening.next_button)
    teach = widget.questions
    QTest.keyClick(teach.view, "x")
    user.wait(teach)
    user.space.add_class("debris")
    menu = widget.on_image.classes.menu_of(user.space.project.cells.classes.find("not a cell*"))
    menu.actions()[-1].trigger()
    assert list(user.space.project.cells.classes.values()) == ["debris"]
    assert user.space.project.cells.lesson.counts == {2: 1}
    user.wait(widget)
