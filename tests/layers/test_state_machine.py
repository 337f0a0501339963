"""Random sessions, held after every step against a plain record of what the user did.

MLDCBP_STEPS sets how many steps are taken in all.
"""

import os
import random

import numpy as np
import pandas as pd
import pytest
from napari.components import ViewerModel
from reopening import derived_anew
from textures import cells

import mldcbp

STEPS_PER_SEED = 50
IMAGES = [cells((2, 3), diameter=20, seed=seed)[0] for seed in range(3)]
#: Cell n is the disc around CENTRES[n], in every image and in every segmentation.
CENTRES = [(12 + 24 * row, 12 + 24 * column) for row in range(2) for column in range(3)]
ROWS, COLUMNS = np.indices(IMAGES[0].shape)


class Session:
    def __init__(self, seed, folder):
        self.random, self.file = random.Random(seed), folder / "saved"
        #: The class of each (image, cell), the class names, and what they were before each step.
        self.examples, self.classes, self.history = {}, [], []
        self.start()

    def start(self):
        self.viewer = ViewerModel()
        self.space = mldcbp.workspace(self.viewer)
        #: The Image and the Labels layer of each open image.
        self.open = {}
        self.open_image()

    def segmentation(self):
        ids, labels = self.random.sample(range(1, 40), 6), np.zeros(ROWS.shape, np.int32)
        for cell in self.random.sample(range(6), self.random.choice([4, 5, 6, 6])):
            row, column = (at + self.random.randint(-1, 1) for at in CENTRES[cell])
            labels[np.hypot(ROWS - row, COLUMNS - column) <= self.random.uniform(8, 10)] = ids[cell]
        return labels

    def some_image(self):
        number = self.random.choice(list(self.open))
        return number, *self.open[number]

    def use(self, number, image, labels):
        self.open[number] = image, labels
        self.space.choose(image, labels)

    def note_step(self):
        self.history.append((dict(self.examples), list(self.classes)))

    def annotate(self):
        number, image, labels = self.some_image()
        cell, name = self.random.randrange(6), self.random.choice([*"abcabc", None])
        if (label := labels.data[CENTRES[cell]]) and self.examples.get((number, cell)) != name:
            self.space.annotate(image, labels, {label: name})
            self.note_step()
            self.classes += {name} - {None, *self.classes}
            self.examples[number, cell] = name
            self.examples = {place: own for place, own in self.examples.items() if own}

    def renumber(self):
        labels = self.some_image()[2]
        labels.data = np.array([0, *self.random.sample(range(1, 40), 39)])[labels.data]

    def resegment(self):
        self.some_image()[2].data = self.segmentation()

    def segment_in_a_new_layer(self):
        number, image, old = self.some_image()
        self.use(number, image, self.viewer.add_labels(self.segmentation()))
        self.drop_unless_used(old)

    def paint(self):
        labels, (row, column) = self.some_image()[2], self.random.choice(CENTRES)
        if self.random.random() < 0.3 and np.count_nonzero(np.unique(labels.data)) > 1:
            labels.fill((row, column), 0)
        else:
            labels.brush_size = 3
            labels.paint((row + 7, column), 0)

    def replace_features(self):
        labels = self.some_image()[2]
        ids = np.unique(labels.data)[1:]
        labels.features = pd.DataFrame({self.random.choice(["label", "index"]): ids, "size": 1.0})

    def share_labels(self):
        (number, image, old), (*_, labels) = self.some_image(), self.some_image()
        self.use(number, image, labels)
        self.drop_unless_used(old)

    def drop_unless_used(self, labels):
        if all(own is not labels for _, own in self.open.values()):
            self.viewer.layers.remove(labels)

    def rename_class(self):
        if self.classes and (new := self.random.choice("abcde")) not in self.classes:
            self.space.rename_class(old := self.random.choice(self.classes), new)
            self.note_step()
            self.classes[self.classes.index(old)] = new
            self.examples = {at: new if own == old else own for at, own in self.examples.items()}

    def remove_class(self):
        if self.classes:
            self.space.remove_class(old := self.random.choice(self.classes))
            self.note_step()
            self.classes.remove(old)
            self.examples = {at: own for at, own in self.examples.items() if own != old}

    def undo(self):
        self.space.undo()
        if self.history:
            self.examples, self.classes = self.history.pop()

    def open_image(self):
        if (number := self.random.randrange(3)) not in self.open:
            image = self.viewer.add_image(IMAGES[number].copy(), name=str(number))
            self.use(number, image, self.viewer.add_labels(self.segmentation()))

    def close_image(self):
        if len(self.open) > 1:
            image, labels = self.open.pop(self.some_image()[0])
            self.viewer.layers.remove(image)
            self.drop_unless_used(labels)

    def save_and_restart(self):
        self.space.save_examples(self.file, overwrite=True)
        self.start()
        self.space.open_examples(self.file)
        self.history = []

    def quit_and_restore(self):
        self.space.recovery.close()
        copy = self.space.recovery.path
        if copy.exists():
            self.start()
            self.space.open_examples(copy)
            self.history = []

    def add_class(self):
        if (name := self.random.choice("abcde")) not in self.classes:
            self.space.add_class(name)
            self.note_step()
            self.classes.append(name)

    def train(self):
        if len(set(self.examples.values())) > 1:
            self.space.update()
            assert set(self.space.model.classes_) == set(self.examples.values())

    def step(self):
        rare = self.remove_class, self.save_and_restart, self.share_labels, self.close_image
        rare += self.quit_and_restore, self.add_class
        usual = self.renumber, self.resegment, self.segment_in_a_new_layer, self.paint, self.undo
        usual += self.replace_features, self.rename_class, self.open_image, self.train
        action = self.random.choice([*rare, *usual * 2, *[self.annotate] * 12])
        action()
        print(action.__name__, self.examples)

    def check_examples(self):
        project, found = self.space.project, []
        for entry in project.document.entries.values():
            held = project.snapshot.picture(entry.id)
            number = int(entry.name)
            assert (held is None) == (number not in self.open)
            assert held is None or (held.data[0] == IMAGES[number]).all()
            for example in project.cells.annotations(entry.id):
                (cell,) = [n for n, at in enumerate(CENTRES) if example.outline.contains(*at)]
                found.append(((number, cell), project.task.classes.names()[example.value]))
        assert sorted(found) == sorted(self.examples.items())
        assert list(project.task.classes.values()) == self.classes

    def given(self, number, labels):
        """The class of each label that is an example."""
        own = ((cell, name) for (n, cell), name in self.examples.items() if n == number)
        return {label: name for cell, name in own if (label := labels.data[CENTRES[cell]])}

    def check_export(self):
        number, image, labels = self.some_image()
        self.space.choose(image, labels)
        given = self.given(number, labels)
        if "class" in labels.features:
            shown = labels.features.set_index("index" if "index" in labels.features else "label")
            assert shown["class"][shown["class"] != ""].to_dict() == given
        if (model := self.space.model) is None:
            return
        table = self.space.table()
        assert set(table["predicted"].dropna()) <= set(model.classes_) <= set(self.classes)
        own, expected = (
            table[table["file"] == str(number)],
            model.predict_regions(image.data, labels.data),
        )
        assert own["label"].tolist() == expected["label"].tolist()
        np.testing.assert_allclose(
            own.filter(like="probab"), expected.filter(like="probab"), atol=1e-4
        )
        assert own["annotated"].tolist() == [given.get(label, "") for label in own["label"]]
        _viewer, fresh = derived_anew(self.space, self.file.with_name("copy"))
        anew = fresh.model.predict_regions(image.data, labels.data)
        pd.testing.assert_frame_equal(anew, expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(int(os.environ.get("MLDCBP_STEPS", 250)) // STEPS_PER_SEED))
def test_examples_stay_on_their_pixels_and_exports_are_of_the_present_model(seed, tmp_path):
    session = Session(seed, tmp_path)
    for _ in range(STEPS_PER_SEED):
        session.step()
        session.check_examples()
        session.check_export()
