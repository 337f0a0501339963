"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path
from unittest.mock import patch

import imageio.v3 as iio
import pytest
import tifffile
from napari.components import ViewerModel
from skimage.data import immunohistochemistry
from textures import image_set

from mldcbp.descriptors import REGISTRY

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
LANGUAGES = {"python", "sh", "text"}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, npe2pm):
    npe2pm.register("napari-mldcbp")
    monkeypatch.chdir(tmp_path)
    for number, (image, name) in enumerate(zip(*image_set(), strict=True)):
        for folder in (Path("cells", name), Path("new_cells")):
            folder.mkdir(parents=True, exist_ok=True)
            iio.imwrite(folder / f"{number}.png", image)
    tifffile.imwrite("slide.tif", immunohistochemistry()[:128, :128])
    with tifffile.TiffWriter("experiment.ome.tif") as writer:
        for side in (32, 48):
            writer.write(image[:side, :side])
    names = {"viewer": ViewerModel()}
    with patch.dict(REGISTRY):  # one example defines a descriptor
        for example in examples(page):
            exec(compile(example, page.name, "exec"), names)
    assert len(names) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_python_block_escapes_being_run(page):
    assert set(re.findall(r"^```(\w+)", page.read_text("utf-8"), re.MULTILINE)) <= LANGUAGES


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{page.name} links to {target}#{anchor}"
