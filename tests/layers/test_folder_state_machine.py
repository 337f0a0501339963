"""Random sessions on a folder, held after every step against a plain record of what the user did.

MLDCBP_STEPS sets how many steps are taken in all.
"""

import os
import random
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
from napari.components import ViewerModel
from textures import cells

import mldcbp
from mldcbp.batch import cache
from mldcbp.project import closing

STEPS_PER_SEED = 50
FILES = ["A/0.tif", "A/1.tif", "B/0.tif", "B/1.tif"]
IMAGES = {file: cells((2, 3), diameter=20, seed=seed)[0] for seed, file in enumerate(FILES)}
LABELS = cells((2, 3), diameter=20)[1]
CENTRES = {
    label: (12 + 24 * ((label - 1) // 3), 12 + 24 * ((label - 1) % 3)) for label in range(1, 7)
}
OBJECT_CLASSES, TISSUE_CLASSES = ["a", "b", "c"], ["x", "y"]


class Session:
    def __init__(self, seed, folder):
        self.random, self.top, self.root = random.Random(seed), folder, folder / "place 0"
        for file, image in IMAGES.items():
            (self.root / "images" / file).parent.mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(self.root / "images" / file, image)
            tifffile.imwrite(self.root / "images" / file.replace(".tif", "_mask.tif"), LABELS)
        #: The class of each (file, label) and of each stroke, which lies on the cell of a label.
        self.examples, self.strokes = {}, {}
        self.erased, self.history = set(), []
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

    def cell_layers(self):
        return self.shown.source.layer, self.shown.regions

    def note_step(self):
        self.history.append((dict(self.examples), dict(self.strokes)))

    def pick(self, files):
        """A cell that is still there, and another class for it."""
        places = [(f, label) for f in files for label in CENTRES if (f, label) not in self.erased]
        place = self.random.choice(places)
        return place, self.random.choice(
            [n for n in [*"abc", None] if n != self.examples.get(place)]
        )

    def record(self, place, name):
        self.note_step()
        self.examples = {at: own for at, own in (self.examples | {place: name}).items() if own}

    def annotate(self):
        place, name = self.pick([self.shown.entry.name])
        self.space.annotate(*self.cell_layers(), {place[1]: name})
        self.record(place, name)

    def correct(self):
        place, name = self.pick(FILES)
        self.space.choose(*self.cell_layers())
        self.space.correct(row(*place), name)
        self.record(place, name)

    def erase_a_cell(self):
        place, _ = self.pick([self.shown.entry.name])
        if sum(file == place[0] for file, _ in self.erased) < 3:
            self.shown.regions.fill(CENTRES[place[1]], 0)
            self.erased.add(place)

    def paint(self):
        place = self.shown.entry.name, self.random.choice(list(CENTRES))
        if place not in self.strokes:
            layer, (y, x) = self.space.strokes(self.shown.source.layer), CENTRES[place[1]]
            name, painted = self.random.choice(TISSUE_CLASSES), layer.data.copy()
            painted[y - 1 : y + 2, x - 6 : x + 7] = self.space.project.classes.find(name).value
            layer.data = painted
            self.note_step()
            self.strokes[place] = name

    def undo(self):
        self.space.undo()
        if self.history:
            self.examples, self.strokes = self.history.pop()

    def next_image(self):
        self.space.next_image(self.random.choice([1, -1, 2]))

    def open_the_folder_again(self):
        self.space.open_folder(self.root / "images")

    def train_cells(self):
        if len(set(self.examples.values())) > 1:
            self.space.train(*self.cell_layers())
            assert set(self.space.model.classes_) == set(self.examples.values())
            assert self.space.model.provenance_["examples"] == len(self.examples)

    def train_tissue(self):
        if len(set(self.strokes.values())) > 1:
            image = self.shown.source.layer
            self.space.train(image, self.space.strokes(image))
            assert self.space.model.classes_.tolist() == TISSUE_CLASSES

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
        place, name = self.pick(FILES)
        if name and place not in self.examples:
            other.correct(row(*place), name)
            other.save_examples(self.file, overwrite=True)
            with pytest.raises(ValueError, match="Another window"):
                self.space.save_examples(self.file, overwrite=True)
            self.space.open_examples(self.file)
            self.examples[place], self.history = name, []

    def step(self):
        rare = self.restart, self.copy_everything, self.move_the_images, self.work_in_two_windows
        rare += (self.open_the_folder_again,)
        usual = self.erase_a_cell, self.undo, self.train_cells, self.train_tissue, self.annotate
        often = self.correct, self.paint, self.next_image
        action = self.random.choice([*rare, *usual * 2, *often * 4])
        print(action.__name__)
        action()

    def check_project(self):
        project, found = self.space.project, {"regions": [], "maps": []}
        for entry in project.entries:
            assert (entry.image is not None) == (entry is project.current)
            for example in entry.annotations:
                (label,) = [n for n, at in CENTRES.items() if example.outline.contains(*at)]
                name = project.job(example.kind).classes.names()[example.value]
                found[example.kind].append(((entry.name, label), name))
        assert sorted(found["regions"]) == sorted(self.examples.items())
        assert sorted(found["maps"]) == sorted(self.strokes.items())
        assert list(project.objects.classes.values()) == OBJECT_CLASSES
        assert list(project.tissue.classes.values()) == TISSUE_CLASSES

    def check_table(self):
        if (model := self.space.model) is None:
            return
        table, file = self.space.table(), self.random.choice(FILES)
        assert table["file"].unique().tolist() == FILES
        rows = table[table["file"] == file]
        assert set(rows["group"]) == {file[0]}
        if self.space.project.kind == "maps":
            expected = np.bincount(model.predict_map(IMAGES[file]).ravel(), minlength=3)[1:]
            assert rows["class"].tolist() == TISSUE_CLASSES
            assert rows["pixels"].tolist() == expected.tolist()
            return
        erased = [label for name, label in self.erased if name == file]
        expected = model.predict_regions(IMAGES[file], LABELS * ~np.isin(LABELS, erased))
        assert rows["label"].tolist() == expected["label"].tolist()
        shares = rows.filter(like="probab"), expected.filter(like="probab")
        np.testing.assert_allclose(*shares, atol=1e-4)
        given = [self.examples.get((file, label)) for label in rows["label"]]
        assert rows["class"].tolist() == [
            a or b for a, b in zip(given, rows["predicted"], strict=True)
        ]
        assert set(rows["edited"]) == {bool(erased)}


def row(file, label):

    return pd.DataFrame({"file": [file], "plane": 0, "label": label})


@pytest.mark.parametrize("seed", range(int(os.environ.get("MLDCBP_STEPS", 200)) // STEPS_PER_SEED))
def test_nothing_is_lost_and_each_table_is_of_its_own_job(seed, tmp_path, monkeypatch):
    # The features of about two images fit, and every crop goes to a file.
    monkeypatch.setattr(cache, "BUDGET", 600_000)
    monkeypatch.setattr(closing, "_MOST_CROP_BYTES", 0)
    session = Session(seed, tmp_path)
    for _ in range(STEPS_PER_SEED):
        session.step()
        session.check_project()
        session.check_table()
