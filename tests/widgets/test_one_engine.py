"""Random experiments give one table and summary in the Classifier, in Folders and by command."""

import random

import numpy as np
import pandas as pd
import pytest
import tifffile
from command_line import run
from textures import cells, image_set

import mldcbp
from mldcbp.batch.predict import Classify


def make_experiment(root, choose):
    """Wells in plates, whose images have the same names. One is empty and one is damaged."""
    plates = choose.choice([[""], ["plate 1", "plate 2"]])
    layout = choose.choice(["beside", "in each well", "apart"])
    axes = choose.choice(["YX", "ZYX", "TYX"])
    places = [(root / "images" / p / w, n) for p in plates for w in ("A01", "B10") for n in "ab"]
    empty, damaged = choose.sample(range(1, len(places)), 2)
    for number, (well, name) in enumerate(places):
        planes = [cells((2, choose.choice([2, 3])), 20, number + n) for n in range(3)]
        width = min(labels.shape[1] for _, labels, _ in planes)
        image, labels = (np.stack([plane[n][:, 3:width] for plane in planes]) for n in (0, 1))
        image, labels = (image[0], labels[0]) if axes == "YX" else (image, labels)
        image_path, mask_path = {
            "beside": (well / name, well / f"{name}_mask"),
            "in each well": (well / "images" / name, well / "masks" / name),
            "apart": (well / name, root / "masks" / well.relative_to(root / "images") / name),
        }[layout]
        for path, pixels in (
            (image_path, image),
            (mask_path, labels.astype("u2") * (number != empty)),
        ):
            path.parent.mkdir(parents=True, exist_ok=True)
            metadata = {"axes": axes, "unit": "um"}
            tifffile.imwrite(
                f"{path}.tif", pixels, imagej=True, resolution=(2, 2), metadata=metadata
            )
        if number == damaged:
            image_path.with_suffix(".tif").write_bytes(b"II")


@pytest.mark.parametrize("seed", range(3))
def test_the_classifier_folders_and_the_command_line_agree(user, dialogs, monkeypatch, seed):
    monkeypatch.chdir(dialogs)
    make_experiment(dialogs, random.Random(seed))
    model = mldcbp.TextureClassifier()
    (model.fit_regions(*cells(diameter=20)) if seed % 3 else model.fit(*image_set())).save(
        "m.mldcbp"
    )
    run("predict m.mldcbp images --group-by-folder -o table.csv --summary summary.csv", status=1)
    assert pd.read_csv("table.csv")["predicted"].notna().sum() >= 2

    def check(saved, expected):
        tables = (pd.read_csv(one).dropna(axis=1, how="all") for one in (saved, expected))
        pd.testing.assert_frame_equal(*tables, atol=1e-4)

    classifier = user.open("Classifier")
    user.more(classifier, "Model", "Open")
    user.press(classifier, classifier.opening.folder_button)
    for item, expected in ("Table (", "table.csv"), ("Shares", "summary.csv"):
        user.more(classifier, "Export", item)
        check("saved.csv", expected)
    user.more(classifier, "Project", "New")
    user.close(classifier)

    folders = user.open("Folders")
    page = folders.apply
    folders.tabs.setCurrentIndex(1)
    page.reading.controls["group_by_folder"].setChecked(True)
    page.model.value, page.folder.value = dialogs / "m.mldcbp", dialogs / "images"
    user.wait(folders)
    user.press(folders, page.run_button)
    for item, expected in ("Table", "table.csv"), ("Summary", "summary.csv"):
        user.pick(folders, page.save_button, item)
        check("saved.csv", expected)

    classified, classify = [], Classify.__call__
    monkeypatch.setattr(
        Classify,
        "__call__",
        lambda self, job: classified.append(job.source.name) or classify(self, job),
    )
    user.press(folders, page.gallery_button)
    results = user.viewer.window.dock_widgets["Classifier (MLD-CBP texture)"].results
    user.wait(results)
    user.press(results, results.table_button)
    check("saved.csv", "table.csv")
    assert not set(classified) & set(pd.read_csv("table.csv").dropna(subset="predicted")["file"])
