import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from textures import cells, image_set, mosaic

import mldcbp

IMAGES, CLASSES = image_set(2)
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.mldcbp"
    mldcbp.TextureClassifier(scales=(1,)).fit(IMAGES, CLASSES).save(path)
    return path


def altered(saved, name, change, compression=zipfile.ZIP_STORED):
    path = saved.with_name("altered.mldcbp")
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path, "w", compression) as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return path


def header(**changes):
    return lambda text: json.dumps(json.loads(text) | changes)


def channels(count):
    return lambda text: text.replace(b'"channels": 1,', b'"channels": %d,' % count)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return lambda _: file.getvalue()


@pytest.mark.parametrize("path", sorted(STORED.glob("*.mldcbp")), ids=lambda path: path.stem)
def test_stored_models_give_the_predictions_that_they_gave(path, tmp_path):
    then = json.loads((STORED / "predictions.json").read_text())[path.stem]
    mldcbp.load_model(path).save(tmp_path / "again")
    for model in map(mldcbp.load_model, (path, tmp_path / "again")):
        images = model.predict_images(image_set(1, seed=5)[0])
        regions = model.predict_regions(*cells((1, 6), seed=5)[:2])
        for table, kind in (images, "image"), (regions, "region"):
            assert table["predicted"].tolist() == then[f"{kind}s"]
            assert table["confidence"].tolist() == pytest.approx(
                then[f"{kind}_confidence"], abs=0.01
            )
        areas = np.bincount(model.predict_map(mosaic(96, seed=5)[0]).ravel())
        assert areas.tolist() == pytest.approx(then["map_areas"], abs=40)


@pytest.mark.parametrize(
    "names", [["=SUM(A1)", "<b>x</b>", "NA"], ["007", "7", "β-tubulin"], [7, 0, 3]]
)
def test_class_names_come_back_as_they_were(names, tmp_path):
    classes = [name for name in names for _ in range(2)]
    mldcbp.TextureClassifier().fit(IMAGES, classes).save(tmp_path / "m")
    assert mldcbp.load_model(tmp_path / "m").predict(IMAGES).tolist() == classes


def test_the_old_file_survives(saved, monkeypatch):
    before, model = saved.read_bytes(), mldcbp.TextureClassifier("paper").fit(IMAGES, CLASSES)
    with pytest.raises(FileExistsError):
        model.save(saved)

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.save(saved, overwrite=True)
    assert saved.read_bytes() == before
    assert not list(saved.parent.glob(".*"))


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("header.json", header(version=5), "Upgrade"),
        ("header.json", header(format="mldcbp examples file"), "not an MLD-CBP model"),
        ("header.json", header(classes=["a"]), "damaged"),
        ("header.json", channels(10**12), "channels"),
        ("header.json", channels(1024), "damaged"),
        ("lone_svm/weights.npy", npy(np.array([print], object)), "damaged"),
        ("blocks/0/embedding/mean.npy", npy(np.ones((1, 3, 5), "f4")), "damaged"),
        ("blocks/0/metric/vectors.npy", npy(np.full((6, 306), np.nan)), "finite"),
        (
            "blocks/0/metric/centre.npy",
            lambda b: b.replace(b"(306,), }" + b" " * 9, b"(306000000000,), }"),
            "declares",
        ),
    ],
)
def test_altered_files_are_refused(saved, name, change, cause):
    with pytest.raises(ValueError, match=cause):
        mldcbp.load_model(altered(saved, name, change))


def test_a_file_that_unpacks_to_more_than_it_holds_is_refused(saved):
    with pytest.raises(ValueError, match="declares"):
        mldcbp.load_model(
            altered(saved, "lone_svm/weights.npy", npy(np.zeros(10**6)), zipfile.ZIP_DEFLATED)
        )


def test_a_pickle_is_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "m").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(ValueError, match="not an MLD-CBP model"):
        mldcbp.load_model(tmp_path / "m")
    assert not (tmp_path / "ran").exists()


@given(st.floats(0, 0.999), st.booleans())
def test_damage_anywhere_is_refused_or_harmless(saved, place, truncate):
    content, path = bytearray(saved.read_bytes()), saved.with_name("damaged.mldcbp")
    at = int(place * len(content))
    content[at] ^= 0xFF
    path.write_bytes(content[:at] if truncate else content)
    try:
        outcome = mldcbp.load_model(path).predict(IMAGES).tolist() == CLASSES
    except ValueError as error:
        outcome = "damaged.mldcbp" in str(error)
    assert outcome
