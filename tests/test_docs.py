"""The manual's examples run, and its links lead somewhere."""

import json
import re
import runpy
import shlex
import shutil
from contextlib import chdir
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import imageio.v3 as iio
import pytest
import tifffile
from command_line import run
from napari.components import ViewerModel
from shapely import box
from textures import image_set

import mldcbp
from mldcbp.descriptors import REGISTRY
from mldcbp.layers.samples import make_cells, make_tissue

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "tests/benchmarks/README.md",
    *sorted(ROOT.glob("docs/*.md")),
]
LANGUAGES = {"python", "sh", "text"}


def examples(page, language="python"):
    pattern = rf"^```{language}\n(.*?)^```"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def shell_examples(page):
    return examples(page, "sh")


@pytest.fixture(scope="module")
def manual_files(tmp_path_factory):
    """A folder with every input that the manual names."""
    with chdir(root := tmp_path_factory.mktemp("manual")):
        for number, (image, name) in enumerate(zip(*image_set(per_class=20), strict=True)):
            for folder in (Path("cells", name), Path("new_cells")):
                folder.mkdir(parents=True, exist_ok=True)
                iio.imwrite(folder / f"{number}.png", image)
        shutil.make_archive("hela", "gztar", base_dir="cells")
        with tifffile.TiffWriter("experiment.ome.tif") as writer:
            for side in (32, 48):
                writer.write(image[:side, :side])

        wells = {"A01": "DMSO", "A02": "DMSO", "B01": "drug", "B02": "drug"}
        Path("wells.csv").write_text(
            "\n".join(map(",".join, [("well", "condition"), *wells.items()]))
        )
        for seed, (well, condition) in enumerate(wells.items()):
            image, labels, classes = make_cells(seed)
            for folder in (f"images/{well}", f"plate/{well}", f"treatments/{condition}"):
                Path(folder).mkdir(parents=True, exist_ok=True)
                iio.imwrite(f"{folder}/field{seed}.png", image[:224, :224])
                if "treatments" not in folder:
                    iio.imwrite(f"{folder}/field{seed}_mask.png", labels[:224, :224])
        mldcbp.TextureClassifier().fit_regions(image, labels, classes).save("nuclei.mldcbp")

        colours, strokes = (array[200:400, :200] for array in make_tissue())
        Path("slides").mkdir()
        for name in ("slide.tif", "slide.svs", "slides/slide.tif"):
            tifffile.imwrite(name, colours)
        tifffile.imwrite("strokes.tif", strokes)
        mldcbp.TextureClassifier().fit_scribbles(colours[..., 0], strokes).save("tissue.mldcbp")
        annotations = [
            {
                "type": "Feature",
                "geometry": box(20, top, 180, top + 10).__geo_interface__,
                "properties": {"objectType": "annotation", "classification": {"name": name}},
            }
            for top, name in ((20, "Glass"), (150, "Tumour"))
        ]
        Path("slide.geojson").write_text(json.dumps(annotations))
    return root


@pytest.fixture
def in_manual_files(manual_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(manual_files, tmp_path / "manual"))


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, in_manual_files, npe2pm):
    npe2pm.register("napari-mldcbp")
    names = {"viewer": ViewerModel()}
    with patch.dict(REGISTRY):  # one example defines a descriptor
        for example in examples(page):
            exec(compile(example, page.name, "exec"), names)
    assert len(names) > 2


@pytest.mark.parametrize("page", list(filter(shell_examples, PAGES)), ids=lambda page: page.name)
def test_commands_run(page, in_manual_files):
    for block in shell_examples(page):
        for line in block.splitlines():
            program, *words = shlex.split(line, comments=True)
            if program == "mldcbp" and words != ["weights"]:  # which downloads
                outputs = [Path(b) for a, b in pairwise(words) if a in {"-o", "--summary"}]
                # Each block is a job of its own, which may reuse a name.
                is_taken = any(path.exists() for path in outputs)
                run(shlex.join(words + ["--overwrite"] * is_taken))
                assert all(path.exists() for path in outputs), line
            elif program not in {"mldcbp", "pip", "curl"}:
                script = next(word for word in [program, *words] if "/" in word)
                assert (ROOT / script).exists(), line


def test_the_site_gets_the_help_of_every_command():
    hook = runpy.run_path(str(ROOT / "docs/commands.py"))["on_page_markdown"]
    page = hook((ROOT / "docs/command-line.md").read_text("utf-8"))
    assert "### predict" in page and "--plate-map" in page and "### demo" in page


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
