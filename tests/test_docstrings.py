"""Every public name is described, and the examples in docstrings give what they show."""

import doctest
import importlib
import inspect
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from roifile import ImagejRoi
from textures import image_set

import mldcbp

SOURCE = Path(mldcbp.__file__).parent
WITH_EXAMPLES = [
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCE.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The files that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    images, classes = image_set()
    for number, (image, name) in enumerate(zip(images, classes, strict=True)):
        (folder / "cells" / name).mkdir(parents=True, exist_ok=True)
        iio.imwrite(folder / "cells" / name / f"{number}.png", image)
    (folder / "new_cells").mkdir()
    for number, image in enumerate(image_set(1, seed=1)[0]):
        iio.imwrite(folder / "new_cells" / f"{number}.png", image)
    mldcbp.TextureClassifier().fit(images, classes).save(folder / "cells.mldcbp")
    calibration = {"resolution": (2, 2), "metadata": {"axes": "ZYX", "unit": "um"}}
    tifffile.imwrite(folder / "stack.tif", np.stack(images[:3]), imagej=True, **calibration)
    ImagejRoi.frompoints([(2, 2), (9, 2), (9, 9)], name="nucleus", z=1).tofile(
        folder / "RoiSet.zip"
    )
    return folder


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_examples_give_what_they_show(module, folder, monkeypatch):
    monkeypatch.chdir(folder)
    public = {name: getattr(mldcbp, name) for name in mldcbp.__all__}
    results = doctest.testmod(importlib.import_module(module), extraglobs={"np": np, **public})
    assert not results.failed


@pytest.mark.parametrize("name", [name for name in mldcbp.__all__ if not name.isupper()])
def test_a_public_name_describes_its_parameters_and_has_an_example(name):
    public = getattr(mldcbp, name)
    text, signature = inspect.getdoc(public), inspect.signature(public)
    entries = [line.partition(" : ")[0] for line in text.splitlines() if not line.startswith(" ")]
    described = {word.lstrip("*") for entry in entries for word in entry.split(", ")}
    assert {*signature.parameters, "Examples"} <= described
    assert "Returns" in described or inspect.isclass(public) or signature.return_annotation is None
