"""The document as it is now, its history, and what the user is working on."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from psygnal import Signal

from mldcbp.batch.identity import Signature
from mldcbp.batch.source import Content
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.core.image import PlaneIndex
from mldcbp.core.look import DisplaySettings
from mldcbp.core.messages import Refusal
from mldcbp.core.options import MapOptions
from mldcbp.core.outlines import Outline
from mldcbp.project.annotations import Annotation, ObjectKey
from mldcbp.project.cells import Cells, WholeImages
from mldcbp.project.document import Document, ImageEntry, ImageId, Lesson, ObjectClass
from mldcbp.project.jobs import Steps, Work
from mldcbp.project.memo import Memo
from mldcbp.project.task import Pixels, Snapshot, Task
from mldcbp.project.teach import QuestionLog
from mldcbp.project.tissue import Tissue
from mldcbp.segmentation.finder import ObjectFinder

AnyTask = TypeVar("AnyTask", bound=Task)

#: By the names that files hold.
TASKS: dict[str, type[Task]] = {task.name: task for task in (Cells, WholeImages, Tissue)}
#: The results that are of no use once no layer shows their image.
_ONLY_FOR_LAYERS = "map", "preview", "tiles", "frames"


class Project:
    """The only thing that changes. Layers and widgets show its tasks, and pass edits on to it."""

    #: Anything that a layer or a widget shows may have changed.
    changed = Signal()
    #: The document or some pixels have changed, so there may be something to work out.
    edited = Signal()
    #: Pictures of the images have to be made again.
    look_changed = Signal()

    def __init__(self) -> None:
        self._is_changing = False
        self._is_in_step = False
        self._has_news = False
        self._start()

    def reset(self) -> None:
        """Start an empty project."""
        with self.changing():
            self._start()

    def _start(self) -> None:
        memo = Memo()
        memo.updated.connect(self.notify)
        self._set(Snapshot(Document(), {}, memo))
        #: The documents that Undo goes back to, the latest last.
        self.history: list[Document] = []
        #: The file that the project was last opened from or saved to, and what that holds.
        self.path: Path | None = None
        self.saved = Document()
        #: The `content_stamp` that each project file had when it was last opened or saved here.
        self.file_stamps: dict[Path, str] = {}
        # The state of the session, which neither counts as unsaved work nor can be undone.
        self.task_type: type[Task] = Cells
        self.question_log = QuestionLog()
        self.look = DisplaySettings()
        #: By the name of the lesson, the value of the chosen class, or 0 for none.
        self._chosen_values: dict[str, int] = {}

    # The present state

    @property
    def document(self) -> Document:
        """Give all that the user has said."""
        return self.snapshot.document

    @property
    def current(self) -> ImageId | None:
        """Give the image that clicks, the summary and exports are about."""
        return self.snapshot.current

    @property
    def has_unsaved_work(self) -> bool:
        """Say whether closing the project would lose something."""
        return not self.document.is_blank and self.document.pruned != self.saved

    def view(self, task_type: type[AnyTask]) -> AnyTask:
        """Give one of the tasks, as of now."""
        if task_type not in self._tasks:
            self._tasks[task_type] = task_type(self.snapshot)
        return self._tasks[task_type]

    @property
    def task(self) -> Task:
        """Give the task that the user has chosen."""
        return self.view(self.task_type)

    @property
    def cells(self) -> Cells:
        """Give the task of cells, whichever is chosen."""
        return self.view(Cells)

    @property
    def tissue(self) -> Tissue:
        """Give the task of tissue, whichever is chosen."""
        return self.view(Tissue)

    @property
    def chosen_class(self) -> ObjectClass | None:
        """Give the class that a click or a stroke gives. A drawn shape may be given none."""
        classes = self.task.classes
        value = self._chosen_values.get(self.task.lesson_name)
        usual = None if value == 0 and self.task.is_drawn else next(iter(classes), None)
        return next((one for one in classes if one.value == value), usual)

    # Changing it

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Announce some changes once, when all are made."""
        if self._is_changing:
            yield
            return
        before = self.snapshot
        self._is_changing = True
        try:
            yield
        finally:
            self._is_changing = False
            now = self.snapshot
            if self._has_news or now is not before:
                self.notify()
            if now.document is not before.document or now.pixels is not before.pixels:
                self.edited.emit()

    def notify(self) -> None:
        """Announce something that the snapshot does not hold, such as a result or a choice."""
        self._has_news = self._is_changing
        if not self._is_changing:
            self.changed.emit()

    @contextmanager
    def step(self) -> Iterator[None]:
        """Make some edits one step, which Undo takes back, as does an error."""
        if self._is_in_step:
            yield
            return
        before = self.document
        with self.changing():
            self._is_in_step = True
            try:
                yield
            except BaseException:
                self._set(replace(self.snapshot, document=self.document.back_to(before)))
                raise
            finally:
                self._is_in_step = False
            if self.document.back_to(before) != self.document:
                self.history.append(before)

    def edit(self, document: Document) -> None:
        """Put another document in the place of this one."""
        if document != self.document:
            with self.step():
                self._set(replace(self.snapshot, document=document))

    def undo(self) -> None:
        """Take back the last step."""
        if self.history:
            with self.changing():
                earlier = self.document.back_to(self.history.pop())
                self._set(replace(self.snapshot, document=earlier))

    def see(self, changes: Mapping[ImageId, Pixels]) -> None:
        """Record what has been seen of some images."""
        if changes:
            with self.changing():
                self._set(replace(self.snapshot, pixels={**self.snapshot.pixels, **changes}))

    def update_pixels(self, image: ImageId, **changes: Any) -> None:
        """Change some fields of what has been seen of one image."""
        self.see({image: replace(self.snapshot.pixels_of(image), **changes)})

    def update_entry(self, image: ImageId, **changes: Any) -> None:
        """Change some fields of one image's entry."""
        self.edit(self.document.with_entries(replace(self.document.entries[image], **changes)))

    def update_source(self, image: ImageId, **changes: Any) -> None:
        """Change some fields of one image's source."""
        self.update_entry(image, source=replace(self.document.entries[image].source, **changes))

    def add_open(self, entry: ImageEntry) -> None:
        """Add an image that layers show. Nothing is made of it yet, so this is not announced."""
        seen = self.snapshot.pixels_of(entry.id)
        pixels = {
            **self.snapshot.pixels,
            entry.id: replace(seen, content=seen.content or Content()),
        }
        self._set(replace(self.snapshot, document=self.document.with_entries(entry), pixels=pixels))

    def enrol(self, image: ImageId, task: Task) -> None:
        """Put an image in the results of a task. Those of the folder are there anyway."""
        if not (entry := self.document.entries[image]).is_listed:
            self.update_entry(image, tasks=entry.tasks | {task.name})

    def close(self, image: ImageId) -> None:
        """Let go of an image's pixels, now that no layer shows it."""
        with self.step():
            self.see({image: pixels_when_closed(self.snapshot, image, self.history)})
            if self.current == image:
                self._set(replace(self.snapshot, current=None))
            if not self.document.uses(image):
                self.edit(self.document.without_entries([image]))
        self.snapshot.memo.release(lambda slot: slot[0] in _ONLY_FOR_LAYERS and slot[-1] == image)

    # Choosing

    def choose_image(self, image: ImageId | None) -> None:
        """Make an image the current one."""
        if image != self.current:
            with self.changing():
                self._set(replace(self.snapshot, current=image))

    def choose_task(self, task_type: type[Task]) -> None:
        """Choose what is classified. Classes that were named before that go to this task."""
        if task_type is self.task_type:
            return
        old = self.task
        new = self.view(task_type)
        self.task_type = task_type
        with self.changing():
            if old.classes and not (new.classes or old.lesson.examples or old.lesson.opened):
                self.edit(new.with_classes(old.classes))
                self.edit(self.view(type(old)).with_lesson(Lesson()))
                self.history.clear()
            self.notify()

    def choose_class(self, name: str | None) -> ObjectClass | None:
        """Choose the class of the next click. Another task's is copied, or if unused is moved."""
        if name is None:
            self._chosen_values[self.task.lesson_name] = 0
            self.notify()
            return self.chosen_class
        owner = self.task_with_class(name)
        wanted = owner.classes.find(name)
        if owner.lesson_name != self.task.lesson_name:
            opened = owner.lesson.opened
            with self.step():
                if wanted.value not in {*owner.lesson.counts, *(opened.values if opened else ())}:
                    self.edit(owner.with_lesson(owner.lesson.without_class(wanted.value)))
                classes = self.task.classes.adding(name, wanted.value, wanted.colour)
                self.edit(self.task.with_classes(classes))
        chosen = self.task.classes.find(name)
        self._chosen_values[self.task.lesson_name] = chosen.value
        self.notify()
        return chosen

    def task_with_class(self, name: str) -> Task:
        """Give the chosen task, unless only another has a class of this name."""
        tasks = self.task, self.cells, self.tissue
        return next((task for task in tasks if name in task.classes.values()), self.task)

    def set_look(self, look: DisplaySettings) -> None:
        """Say how pictures show the images."""
        if look != self.look:
            self.look = look
            self.look_changed.emit()

    def keep_apart(self, *, is_sample: bool) -> None:
        """Make room for a sample, or for the user's own images. They never share a project."""
        document = self.document
        entries = document.entries.values()
        others = [one for one in entries if one.is_sample != is_sample and document.uses(one.id)]
        if not others:
            return
        if is_sample and any(one.is_listed or document.has_work(one.id) for one in others):
            raise Refusal(
                "A sample would mix with your own images. Save the project, and choose "
                "More > Project > New to try the sample."
            )
        with self.step():
            left = document.without_examples(entry.id for entry in others)
            self.edit(left.with_entries(*(replace(one, tasks=frozenset()) for one in others)))
            for task_type, lesson in (Cells, document.cells), (Tissue, document.tissue):
                for value in lesson.counts:
                    task = self.view(task_type)
                    self.edit(task.with_lesson(task.lesson.without_class(value)))
        self.history.clear()

    # Edits that take more than a line

    def change_class(self, name: str, /, **changes: Any) -> None:
        """Give a class another name, colour or background."""
        task = self.task_with_class(name)
        old = task.classes.find(name)
        classes = task.classes.changing(old, **changes)
        with self.step():
            self.edit(task.with_classes(classes))
            self.edit(
                self.view(type(task)).renaming_in_checks(old.name, classes.names()[old.value])
            )

    def merge_classes(self, names: Sequence[str], new_name: str) -> None:
        """Make one class of several. It has the key and the colour of the first, or its own."""
        if isinstance(names, str) or not names:
            raise Refusal('Give a list of the classes to merge, as in ["a", "b"].')
        task_type = type(self.task_with_class(names[0]))
        classes = self.view(task_type).classes
        kept = classes.find(new_name if new_name in classes.values() else names[0]).name
        with self.step():
            for old in dict.fromkeys(map(classes.find, names)):
                if old.name != kept:
                    task = self.view(task_type)
                    self.edit(task.with_lesson(task.lesson.merging(old, task.classes.find(kept))))
                    self.edit(self.view(task_type).renaming_in_checks(old.name, kept))
            self.change_class(kept, name=new_name)

    def annotate(
        self, task_type: type[Cells], image: ImageId, names: Mapping[ObjectKey, str | None]
    ) -> None:
        """Give the objects at some (plane, label) of an open image a class, or with None none."""
        self._annotate(task_type, image, self.view(task_type).outline_objects(image, names))

    def exchange(
        self,
        task_type: type[Task],
        image: ImageId,
        old: Iterable[Annotation],
        new: Sequence[Annotation] = (),
    ) -> None:
        """Remove some examples of an image, and add others."""
        if new:
            self.keep_apart(is_sample=self.document.entries[image].is_sample)
        task = self.view(task_type)
        with self.step():
            self.edit(task.with_lesson(task.lesson.exchanging(image, old, new)))
            if new:
                self.enrol(image, task)

    def correct(self, rows: pd.DataFrame, name: str | None) -> Steps[None]:
        """Give rows a class. A closed image is read for their outlines and crops."""
        task = self.task
        history = [*self.history, self.document]
        if unknown := set(rows["file"]) - set(task.images):
            raise Refusal(f"{min(unknown)} is no longer among the results. Choose another row.")
        traced = {}
        for file, some in rows.groupby("file"):
            work = partial(_trace_rows, task, task.images[file], some, name, history)
            traced[task.images[file]] = yield Work("Reading", work)
        now = self.task
        is_overtaken = any(
            (now.annotations(image), now.snapshot.is_open(image))
            != (task.annotations(image), task.snapshot.is_open(image))
            for image in traced
        )
        if is_overtaken:  # the crops would lack the examples that have come meanwhile
            return (yield from self.correct(rows, name))
        with self.step():
            for image, (objects, pixels) in traced.items():
                self.see({image: pixels} if pixels else {})
                self._annotate(type(task), image, objects)
        return None

    def open_model(self, model: TextureClassifier, task_type: type[Task], note: str = "") -> None:
        """Use a model that was fitted elsewhere for a task, and choose that task."""
        self.choose_task(task_type)
        with self.step():
            self.edit(self.task.with_lesson(self.task.lesson.opening(model, note)))
            if self.task.window:
                options = MapOptions(model.window_ or self.task.window, model.min_area_)
                self.edit(replace(self.document, map_options=options))
            self.offer_finder(model.object_finder_)

    def task_for(self, model: TextureClassifier) -> type[Task]:
        """Choose the task that a model was trained for. The oldest files do not say."""
        return TASKS.get(model.job_) or (Cells if self.task.window else self.task_type)

    def offer_finder(self, finder: ObjectFinder | None) -> None:
        """Use a model's finder, unless the folder has masks. A batch decides in the same way."""
        listed = map(self.document.entries.__getitem__, self.document.collection.listed)
        if finder and not any(isinstance(entry.source.regions, Path) for entry in listed):
            self.use_finder(finder)

    def use_finder(self, finder: ObjectFinder | None) -> None:
        """Find the objects of the images that have none like this. Objects on show stay."""
        changed = [
            replace(entry, source=entry.source.with_regions(finder))
            for entry in self.document.entries.values()
            if finder and (entry.source.finder or not entry.has_regions)
            if self.cells.regions(entry.id) is None
            if entry.is_listed or not self.snapshot.is_open(entry.id)
        ]
        self.edit(self.document.with_collection(finder=finder).with_entries(*changed))

    def move_planes(
        self, image: ImageId, before: list[int], after: list[int], shown: PlaneIndex
    ) -> None:
        """Keep an image's examples in place when other axes of its layer become its planes."""
        with self.changing():
            self.edit(with_moved_planes(self.document, image, before, after, shown))
            self.update_pixels(image, crops={})
            self.history.clear()

    def _annotate(
        self,
        task_type: type[Task],
        image: ImageId,
        objects: Mapping[ObjectKey, tuple[Outline, str | None]],
    ) -> None:
        self.keep_apart(is_sample=self.document.entries[image].is_sample)
        task = self.view(task_type)
        with self.step():
            self.edit(task.annotating(image, objects, self.question_log))
            if any(name is not None for _, name in objects.values()):
                self.enrol(image, task)

    def _set(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._tasks: dict[type[Task], Any] = {}


def pixels_when_closed(
    snapshot: Snapshot, image: ImageId, history: Sequence[Document] = ()
) -> Pixels:
    """Keep what an image's examples need of it: its signature, and their crops.

    That includes the examples which only the `history` has, since Undo could bring them back.
    """
    closed = replace(snapshot.pixels_of(image), content=None)
    if (picture := snapshot.picture(image)) is None:
        return closed
    crops = {}
    outlines = []
    for task in (task_type(snapshot) for task_type in TASKS.values()):
        present = task.annotations(image)
        earlier = {one.id: one for then in history for one in task.annotations_in(then, image)}
        gone = [earlier[id_] for id_ in sorted(earlier.keys() - {one.id for one in present})]
        outlines += [one.outline for one in present]
        if present or gone:
            crops[task.name] = task.cut_crops(image, gone).spilled()
    entry = snapshot.document.entries[image]
    if entry.is_listed and not (crops or entry.has_edited_regions):  # its file may change freely
        return replace(closed, signature=None, revision="", crops={})
    return replace(closed, signature=Signature.of(picture, outlines), crops=crops)


def with_moved_planes(
    document: Document, image: ImageId, before: list[int], after: list[int], shown: PlaneIndex = ()
) -> Document:
    """Give an image's examples the planes that they have along other axes of its layer."""

    def moved(annotation: Annotation) -> Annotation:
        position = dict(zip(before, annotation.outline.plane or shown, strict=False))
        plane = tuple(position.get(axis, 0) for axis in after)
        return replace(annotation, outline=replace(annotation.outline, plane=plane))

    def in_lesson(lesson: Lesson) -> Lesson:
        old = lesson.examples.get(image, ())
        return lesson.exchanging(image, old).exchanging(image, (), map(moved, old))

    return replace(document, cells=in_lesson(document.cells), tissue=in_lesson(document.tissue))


def _trace_rows(
    task: Task,
    image: ImageId,
    rows: pd.DataFrame,
    name: str | None,
    history: Sequence[Document],
    _: object,
) -> tuple[dict[ObjectKey, tuple[Outline, str | None]], Pixels | None]:
    """Trace what some rows show, and of a closed image cut the crops that they will need."""
    opened = task.loaded(image)
    objects = opened.outline_rows(image, rows, name)
    is_closed = not task.snapshot.is_open(image)
    if is_closed and isinstance(opened, Cells) and not task.document.has_examples(image):
        objects = opened.outline_objects(image, _classes_in_file(opened, image)) | objects
    document = opened.annotating(image, objects, QuestionLog())
    after = replace(opened.snapshot, document=document)
    type(opened)(after).placements(image)  # now, while its regions are at hand
    return objects, pixels_when_closed(after, image, history) if is_closed else None


def _classes_in_file(task: Task, image: ImageId) -> dict[ObjectKey, str | None]:
    """Read the classes of a ROI file, which become examples as they do when it is opened."""
    annotated = task.source(image).load()
    names: dict[ObjectKey, str | None] = {}
    for frame in annotated.annotated_frames() if annotated.regions.are_drawn else ():
        objects = annotated.regions.objects(frame)
        columns = objects["label"].tolist(), objects["area"], annotated.classes_in(frame)
        for label, area, name in zip(*columns, strict=True):
            if area and name:
                names[frame[0], label] = task.classes.present_name(name)
    return names
