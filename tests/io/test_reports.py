import re
from dataclasses import replace
from html import unescape

import dask.array
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_recall_fscore_support

import mldcbp
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import Image, as_image
from mldcbp.core.look import DisplaySettings
from mldcbp.layers.samples import make_cells
from mldcbp.results import methods
from mldcbp.results.figures import MOST_BARS, plot_overlay, plot_summary, to_svg
from mldcbp.results.methods import ReportContent
from mldcbp.results.report import write_report
from mldcbp.results.scores import cross_validate
from mldcbp.results.table import Results
from mldcbp.results.thumbnails import Overlay, Portrait

NAMES = {"banded": "<b>x</b>", "fibrous": r"$\no$", "granular": "_核"}


@pytest.fixture(scope="module")
def trained():
    image, labels, truth = make_cells()
    classes = {(None, label): NAMES[truth[label]] for label in range(2, 20)}
    classes[None, 1] = NAMES["granular"]  # a mistake
    annotated = AnnotatedImage.of(as_image(image, pixel_size=0.3), labels, classes, name="<i>.tif")
    model = mldcbp.TextureClassifier(features=["texture", "shape"], scales=(1, 2))
    examples = model.measure([annotated])
    model.fit_examples(examples).object_finder_ = mldcbp.ObjectFinder(44.0)
    return model, examples, annotated


def describe_methods(model):
    return methods.describe_methods(ReportContent(model, ""))


def test_the_page_has_every_section_and_text_stays_text(trained, tmp_path):
    model, examples, annotated = trained
    scores, table = cross_validate(model, examples), model.predict_table(annotated)
    check = mldcbp.SpotCheck.draw(table, 10, seed=0).judge(range(10), "<u>debris")
    content = ReportContent(
        model,
        "<s>",
        scores=scores,
        examples=examples,
        read={annotated.name: annotated}.get,
        results=Results.from_table(table.assign(origin=f"found: {model.object_finder_}")),
        spot_check=check,
    )
    write_report(tmp_path / "report.html", content)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert not re.search('<[bius]>|(src|href)="(?!data:|#)', page)
    assert 'alt="&lt;i&gt;.tif, label 1"' in page
    drawn = [unescape(text) for text in re.findall(">([^<]*)</text>", page)]
    assert [drawn.count(text) for text in (*NAMES.values(), "20 µm")] == [2, 2, 2, 1]
    rows = scores.predictions
    by_class = precision_recall_fscore_support(rows["actual"], rows["predicted"], average=None)
    for figures in np.transpose(by_class):
        assert "".join(f"<td>{share:.1%}" for share in figures[:3]) in page
    for words in (
        *("44 pixels across", "0.3 µm per pixel", "steps of 1 and 2 pixels", "19 examples"),
        f"shape ({model.feature_weights_['shape']:.0%})",
        "sample of 10 predictions",
    ):
        assert words in page.partition("<h2>Methods")[2]


def test_the_methods_are_those_of_the_saved_model(trained, tmp_path):
    model, _, annotated = trained
    model.save(tmp_path / "model.mldcbp")
    assert describe_methods(mldcbp.load_model(tmp_path / "model.mldcbp")) == describe_methods(model)
    rival = mldcbp.TextureClassifier("paper", descriptor="LBP")
    words = describe_methods(rival.fit_examples(rival.measure([annotated])))
    assert "LBP codes" in words and "Eq. 19" in words
    assert "MLD-CBP" not in words and "watershed" not in words


def test_the_overlay_outlines_each_object_in_its_class(trained):
    annotated, labels = trained[2], trained[2].regions.source
    table = pd.DataFrame({"plane": 0, "label": [9, 4, 7], "class": ["a", "b", None]})
    overlay = Overlay.of_objects(annotated, table, DisplaySettings())
    found = {name: set(labels[overlay.values == value]) for value, name in overlay.names.items()}
    assert found == {"a": {9}, "b": {4}}
    coarse = Overlay.of_map(
        replace(annotated.image, pixel_size=None), labels[::4, ::4], {1: "a"}, "", DisplaySettings()
    )
    assert ">100 pixels</text>" in to_svg(plot_overlay(coarse, {"a": "#ff0000"}))


@pytest.mark.parametrize("images", [0, 2, MOST_BARS + 1])
def test_the_plot_shows_the_shares(images):
    files = np.repeat(np.arange(images), 4)
    table = pd.DataFrame({"file": files, "label": 1, "predicted": list("abbb") * images})
    axes = plot_summary(mldcbp.summarise(table), {}).axes[0]
    dots = [x for points in axes.collections for x in points.get_offsets()[:, 0]]
    assert [bar.get_width() for bar in axes.patches] + dots == [0.25] * images + [0.75] * images


def test_a_thumbnail_shows_its_own_object_at_its_own_brightness():
    labels = np.zeros((2, 90, 200), int)
    labels[1, :20, :20], labels[1, 40:60, 140:160] = 7, 9
    image = as_image(dask.array.from_array(np.select([labels == 7, labels == 9], [1000, 500])))
    annotated = AnnotatedImage.of(image, labels)
    corner, dim = (Portrait.of_object(annotated, (1,), n).picture()[..., 0] for n in (7, 9))
    assert (corner[10, 10], corner[150, 150], dim[80, 80]) == (255, 0, 128)
    assert (dim[80] == 255).sum() == 2  # the outline, crossed twice
    with pytest.raises(ValueError, match="object 7 has no pixels"):
        Portrait.of_object(annotated, (0,), 7)


def test_a_whole_slide_is_pictured_from_its_pyramid():
    levels = (np.full((3, 500, 1000), 77, np.uint8),)
    slide = Image(dask.array.zeros((3, 50_000, 100_000), dtype=np.uint8), rgb=True)
    picture = Portrait(replace(slide, coarser_levels=levels)).picture()
    assert picture.shape == (80, 160, 3) and (picture == 77).all()
