"""The network family, with a small function in the network's place."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile
from command_line import refusal
from napari.components import ViewerModel
from stored_jobs import STORED
from textures import cells, image_set, mosaic

import mldcbp

IMAGE, LABELS, _ = cells()
#: No other family can tell these apart, since each cell's class is only where it has a spot.
CLASSES = {label: "up" if label % 7 < 3 else "down" for label in range(1, LABELS.max() + 1)}


def spotted(image):
    image = image.astype(float)
    for label, name in CLASSES.items():
        row, column = np.argwhere(label == LABELS).mean(axis=0).round().astype(int)
        row += -8 if name == "up" else 3
        image[row : row + 5, column - 2 : column + 3] += 400
    return image


def halves(pictures):
    return pictures.mean(axis=3).reshape(len(pictures), 7, -1).mean(axis=2)


def fit(image, **options):
    few = {label: CLASSES[label] for label in range(1, 13)}
    return mldcbp.TextureClassifier(**options).fit_regions(image, LABELS, few)


def right(model, image):
    return np.mean(model.predict_regions(image, LABELS)["predicted"] == list(CLASSES.values()))


@pytest.mark.parametrize("channels", [1, 2, 8])
def test_it_is_weighed_like_the_others_and_gain_drops_out(channels):
    image = np.stack([spotted(IMAGE)] * channels)
    model = fit(image, network=halves, channel_axis=0, brightness=False)
    assert max(model.feature_weights_, key=model.feature_weights_.get) == "network"
    assert right(model, image) == 1 > right(fit(image, channel_axis=0), image)
    before, after = (model.predict_regions(one, LABELS) for one in (image, 0.37 * image + 11))
    assert after["confidence"].tolist() == pytest.approx(before["confidence"].tolist(), abs=0.01)


def test_whole_images_use_it_and_maps_do_not():
    model = mldcbp.TextureClassifier(network=halves).fit(*image_set())
    assert list(model.feature_weights_) == ["texture", "network"]
    image, _, strokes = mosaic()
    with_it, without = (
        mldcbp.TextureClassifier(network=network).fit_scribbles(image, strokes).predict_map(image)
        for network in (pytest.fail, False)
    )
    assert np.array_equal(with_it, without)


def test_a_file_names_the_function_and_takes_no_other(tmp_path):
    image = spotted(IMAGE)
    fit(image, network=halves).save(path := tmp_path / "m.mldcbp")
    assert right(mldcbp.load_model(path, network=halves), image) == 1
    with pytest.raises(ValueError, match="function: halves"):
        right(mldcbp.load_model(path), image)
    with pytest.raises(ValueError, match="trained with function: halves"):
        mldcbp.load_model(path, network=np.ravel)
    with pytest.raises(ValueError, match="a row of finite numbers for each"):
        fit(image, network=np.ravel)
    tifffile.imwrite(tmp_path / "a.tif", IMAGE)
    tifffile.imwrite(tmp_path / "a_mask.tif", LABELS)
    assert "halves" in refusal(f"predict {path} {tmp_path / 'a.tif'}")


def test_teach_measures_only_its_questions_and_a_table_each_object_once():
    def counting(pictures):
        seen.extend(picture.tobytes() for picture in pictures if np.ptp(picture))
        return halves(pictures)

    seen, viewer = [], ViewerModel()
    space = mldcbp.workspace(viewer)
    layers = viewer.add_image(spotted(IMAGE)), viewer.add_labels(LABELS)
    space.configure(network=counting)
    space.annotate(*layers, {label: CLASSES[label] for label in range(1, 7)})
    asked = space.suggest(4)
    assert len(seen) == 6 + 4
    table = space.table().set_index("label")
    assert asked["confidence"].tolist() == pytest.approx(
        table["confidence"][asked["label"]].tolist(), abs=1e-3
    )
    seen.clear()
    space.annotate(*layers, {20: CLASSES[20]})
    space.table()
    assert not seen


def test_torch_is_not_imported_unasked():
    code = (
        "import sys, mldcbp, mldcbp.cli; mldcbp.workspace, mldcbp.get_network; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "mldcbp.features.networks" in loaded
    assert not {"torch", "transformers", "huggingface_hub"} & set(loaded)


def test_a_stored_model_with_a_network_predicts_as_it_did():
    model = mldcbp.load_model(STORED / "network/network-4.mldcbp", network=halves)
    confidence = model.predict_regions(spotted(IMAGE), LABELS)["confidence"]
    assert confidence.mean() == pytest.approx(0.9906, abs=0.001)
    assert right(model, spotted(IMAGE)) == 1
