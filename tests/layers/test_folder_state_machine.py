"""Random sessions on a folder, held after every step against a plain record of what the user did,
and against what a new workspace derives from the saved document.

MLDCBP_STEPS sets how many steps are taken in all.
"""

import os
import random
import shutil
from copy import copy

import numpy as np
import pandas as pd
import pytest
import tifffile
from napari.components import ViewerModel
from reopening import derived_anew
from textures import cells

import mldcbp
from mldcbp.project import crops, memo

STEPS_PER_SEED = 40
FILES = ["A/0.tif", "A/1.tif", "B/0.tif", "B/1.tif"]
LABELS = cells((2, 3), diameter=20)[1]
CENTRES = {
    label: (12 + 24 * ((label - 1) // 3), 12 + 24 * ((label - 1) % 3)) for label in range(1, 7)
}
ENDINGS = " predicted", " map", " examples"
OBJECT_CLASSES, TISSUE_CLASSES = ["a", "b", "c"], ["x", "y"]


class Session:
    def __init__(self, seed, folder):
        self.random, self.top, self.root = random.Random(seed), folder, folder / "place 0"
        self.images = {}
        for file in FILES:
            self.write_image(file)
        #: The class of each (file, label) and of each stroke, which lies on the cell of a label.
        self.examples, self.strokes = {}, {}
        #: The cells that were erased in the viewer, and those that were dropped from a file.
        self.erased, self.dropped = set(), set()
        self.classes, self.has_opened_model, self.history = list(OBJECT_CLASSES), False, []
        self.start()
        self.space.open_folder(self.root / "images")
        for name in OBJECT_CLASSES:
            self.space.add_class(name)
        self.space.annotate(*self.cell_layers(), {1: "a", 2: "b"})
        self.examples = {(FILES[0], 1): "a", (FILES[0], 2): "b"}
        self.space.strokes(self.shown.source.layer)
        for name in TISSUE_CLASSES:
            self.space.add_class(name)
        self.space.configure(window=16)
        self.restart()

    @property
    def file(self):
        return self.root / "saved"

    @property
    def shown(self):
        return self.space.images.current

    def start(self):
        self.viewer = ViewerModel()
        self.space = mldcbp.workspace(self.viewer)
        self.history = []

    def write_image(self, file):
        path = self.root / "images" / file
        path.parent.mkdir(parents=True, exist_ok=True)
        if file not in self.images:
            tifffile.imwrite(str(path).replace(".tif", "_mask.tif"), LABELS)
        self.images[file] = cells((2, 3), diameter=20, seed=self.random.randrange(1000))[0]
        tifffile.imwrite(path, self.images[file])

    def labels(self, file):
        gone = [label for name, label in self.erased | self.dropped if name == file]
        return LABELS * ~np.isin(LABELS, gone)

    def cell_layers(self):
        return self.shown.source.layer, self.shown.regions

    def note_step(self):
        said = self.examples, self.strokes, self.classes, self.has_opened_model
        self.history.append(tuple(map(copy, said)))

    def pick(self, files):
        """A cell that is still there, and another class for it."""
        places = [(f, label) for f in files for label in CENTRES if label in self.labels(f)]
        place = self.random.choice(places)
        return place, self.random.choice(
            [n for n in [*self.classes, None] if n != self.examples.get(place)]
        )

    def record(self, place, name):
        self.note_step()
        self.examples = {at: own for at, own in (self.examples | {place: name}).items() if own}

    def annotate(self):
        place, name = self.pick([self.shown.entry.name])
        self.space.annotate(*self.cell_layers(), {place[1]: name})
        self.record(place, name)

    def correct(self):
        place, name = self.pick(self.images)
        self.space.choose(*self.cell_layers())
        self.space.correct(row(*place), name)
        self.record(place, name)

    def erase_a_cell(self):
        place, _ = self.pick([self.shown.entry.name])
        if len(np.unique(self.labels(place[0]))) > 4:
            self.shown.regions.fill(CENTRES[place[1]], 0)
            self.erased.add(place)

    def paint(self):
        place = self.shown.entry.name, self.random.choice(list(CENTRES))
        if place not in self.strokes:
            layer, (y, x) = self.space.strokes(self.shown.source.layer), CENTRES[place[1]]
            name, painted = self.random.choice(TISSUE_CLASSES), layer.data.copy()
            painted[y - 1 : y + 2, x - 6 : x + 7] = self.space.project.task.classes.find(name).value
            layer.data = painted
            self.note_step()
            self.strokes[place] = name

    def undo(self):
        self.space.undo()
        if self.history:
            self.examples, self.strokes, self.classes, self.has_opened_model = self.history.pop()

    def next_image(self):
        self.space.next_image(self.random.choice([1, -1, 2]))

    def open_the_folder_again(self):
        self.space.open_folder(self.root / "images")

    def train_cells(self):
        if len(set(self.examples.values())) > 1:
            self.space.train(*self.cell_layers())
            if self.has_opened_model:
                self.note_step()
                self.has_opened_model = False
            assert set(self.space.model.classes_) == set(self.examples.values())
            assert self.space.model.provenance_["examples"] == len(self.examples)

    def train_tissue(self):
        if len(set(self.strokes.values())) > 1:
            image = self.shown.source.layer
            self.space.train(image, self.space.strokes(image))
            assert self.space.model.classes_.tolist() == TISSUE_CLASSES

    def add_an_image(self):
        self.write_image(f"B/{len(self.images)}.tif")
        self.open_the_folder_again()

    def change_an_image_on_disk(self):
        states = (self.examples, self.strokes), *(state[:2] for state in self.history)
        taught = {file for state in states for places in state for file, _ in places}
        if files := sorted(set(self.images) - taught - {file for file, _ in self.erased}):
            self.write_image(self.random.choice(files))

    def change_a_mask_on_disk(self):
        (file, label), _ = self.pick(self.images)
        if file not in dict(self.erased) and len(np.unique(self.labels(file))) > 4:
            self.dropped.add((file, label))
            path = self.root / "images" / file.replace(".tif", "_mask.tif")
            tifffile.imwrite(path, self.labels(file))

    def add_a_class(self):
        self.space.choose(*self.cell_layers())
        self.space.add_class(name := f"d{len(self.classes)}")
        self.note_step()
        self.classes.append(name)

    def add_another_project(self):
        if not (folder := self.top / "colleague").exists():
            folder.mkdir()
            tifffile.imwrite(folder / "hers.tif", cells((2, 3), diameter=20, seed=1000)[0])
            tifffile.imwrite(folder / "hers_mask.tif", LABELS)
            hers = mldcbp.workspace(_viewer := ViewerModel())
            hers.open_folder(folder)
            hers.annotate("hers", "hers objects", {1: "c", 2: "a"})
            hers.shares(without_border=True)
            hers.save_examples(folder / "saved")
        self.space.open_examples(folder / "saved")
        self.examples |= {("hers.tif", 1): "c", ("hers.tif", 2): "a"}
        self.history = []
        assert not self.space.project.document.without_border

    def open_a_model(self):
        image = self.images[FILES[0]]
        model = mldcbp.TextureClassifier().fit_regions(image, LABELS, {1: "b", 2: "c", 3: "a"})
        model.save(self.top / "model", overwrite=True)
        self.space.open_model(self.top / "model")
        self.note_step()
        self.has_opened_model = True

    def judge(self):
        self.space.choose(*self.cell_layers())
        if self.space.model is not None:
            self.space.start_spot_check(5)
            self.note_step()
            self.space.judge([0, 1], self.random.choice(self.classes))
            self.note_step()

    def quit_and_restore(self):
        self.space.recovery.close()
        path = self.space.recovery.path
        self.start()
        self.space.open_examples(path if path.exists() else self.file)

    def restart(self, move=lambda: None):
        self.space.save_examples(self.file, overwrite=True)
        folder = move()
        self.start()
        assert not self.space.open_examples(self.file, folder=folder)

    def copy_everything(self):
        def move():
            old, self.root = self.root, self.new_place()
            shutil.copytree(old, self.root)
            for path in old.rglob("*.tif"):  # a copy must not read from the original
                path.write_bytes(b"II")

        self.restart(move)

    def move_the_images(self):
        def move():
            old, self.root = self.root, self.new_place()
            shutil.move(old, self.root)
            shutil.copytree(self.root / "images/A", self.root / "images/0 namesakes")
            (self.root / "images").rename(self.root / "found")
            return self.root / "found"

        self.restart(move)
        self.restart(self.tidy)

    def tidy(self):
        shutil.rmtree(self.root / "found/0 namesakes")
        return (self.root / "found").rename(self.root / "images")

    def new_place(self):
        return self.top / f"place {len(list(self.top.iterdir()))} {self.random.random()}"

    def work_in_two_windows(self):
        self.space.save_examples(self.file, overwrite=True)
        other = mldcbp.workspace(viewer := ViewerModel())
        other.open_examples(self.file)
        other.choose(viewer.layers[0], other.images.current.regions)
        place, name = self.pick(self.images)
        if name and place not in self.examples:
            other.correct(row(*place), name)
            other.save_examples(self.file, overwrite=True)
            with pytest.raises(ValueError, match="Another window"):
                self.space.save_examples(self.file, overwrite=True)
            self.space.open_examples(self.file)
            self.examples[place], self.history = name, []

    def step(self):
        rare = self.restart, self.copy_everything, self.move_the_images, self.work_in_two_windows
        rare += self.open_the_folder_again, self.add_an_image, self.change_an_image_on_disk
        rare += self.change_a_mask_on_disk, self.add_a_class, self.add_another_project
        rare += self.open_a_model, self.judge, self.quit_and_restore
        usual = self.erase_a_cell, self.undo, self.train_cells, self.train_tissue, self.annotate
        often = self.correct, self.paint, self.next_image
        action = self.random.choice([*rare, *usual * 2, *often * 3])
        print(action.__name__)
        action()
        if self.space.model is not None:  # which is when files are looked at
            self.space.table()

    def check_project(self):
        project = self.space.project
        for task, expected in (project.cells, self.examples), (project.tissue, self.strokes):
            held = []
            for image, entry in project.document.entries.items():
                assert project.snapshot.is_open(image) == (image == project.current)
                for example in task.annotations(image):
                    (label,) = [n for n, at in CENTRES.items() if example.outline.contains(*at)]
                    held.append(((entry.name, label), task.classes.names()[example.value]))
            assert sorted(held) == sorted(expected.items())
        assert list(project.cells.classes.values()) == self.classes
        assert list(project.tissue.classes.values()) == TISSUE_CLASSES
        assert bool(project.cells.lesson.opened) == self.has_opened_model

    def check_against_a_new_workspace(self):
        _viewer, fresh = derived_anew(self.space, self.root / "copy")
        assert (fresh.model is None) == (self.space.model is None)
        if fresh.model is None:
            return
        for derive in ("table", "shares", "summary"):
            both = (getattr(space, derive)() for space in (self.space, fresh))
            pd.testing.assert_frame_equal(*both, atol=1e-3)
        np.testing.assert_equal(on_show(self.space), on_show(fresh))

    def check_table(self):
        if (model := self.space.model) is None:
            return
        table, file = self.space.table(), self.random.choice(list(self.images))
        assert table["file"].unique().tolist() == list(self.images)
        rows = table[table["file"] == file]
        assert set(rows["group"]) == {file[0]}
        if self.space.project.task.window:
            expected = np.bincount(model.predict_map(self.images[file]).ravel(), minlength=3)[1:]
            assert rows["class"].tolist() == TISSUE_CLASSES
            assert rows["pixels"].tolist() == expected.tolist()
            return
        erased = [label for name, label in self.erased if name == file]
        expected = model.predict_regions(self.images[file], self.labels(file))
        assert rows["label"].tolist() == expected["label"].tolist()
        shares = rows.filter(like="probab"), expected.filter(like="probab")
        np.testing.assert_allclose(*shares, atol=1e-4)
        given = [self.examples.get((file, label)) for label in rows["label"]]
        assert rows["class"].tolist() == [
            a or b for a, b in zip(given, rows["predicted"], strict=True)
        ]
        assert set(rows["edited"]) == {bool(erased)}


def on_show(space):
    task = space.project.task
    check = task.spot_check_of(space.results())
    results = [
        layer for layer in space.viewer.layers if layer.visible and layer.name.endswith(ENDINGS)
    ]
    return {
        "accuracy": task.describe_accuracy(),
        "score": str(space.score()),
        "judged": check and check.shares().to_csv(float_format="%.3f"),
        "layers": {
            layer.name: (layer.opacity, np.asarray(layer.data))
            for layer in results
            if np.any(layer.data)
        },
    }


def row(file, label):
    return pd.DataFrame({"file": [file], "plane": 0, "label": label})


@pytest.mark.parametrize("seed", range(int(os.environ.get("MLDCBP_STEPS", 120)) // STEPS_PER_SEED))
def test_nothing_is_lost_and_each_table_is_of_its_own_job(seed, tmp_path, monkeypatch):
    # The features of about two images fit, and every crop goes to a file.
    monkeypatch.setattr(memo, "BUDGET", 600_000)
    monkeypatch.setattr(crops, "_MOST_CROP_BYTES", 0)
    session = Session(seed, tmp_path)
    for _ in range(STEPS_PER_SEED):
        session.step()
        session.check_project()
        session.check_table()
        session.check_against_a_new_workspace()
