"""Histograms in a few bytes."""

from dataclasses import replace

import numpy as np
import pytest
from make_histogram_axes import histograms
from textures import cells

from mldcbp import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import as_image
from mldcbp.features import short_rows
from mldcbp.features.families.texture import Texture


@pytest.mark.parametrize(("channels", "colour"), [(1, 0), (2, 0), (3, 0), (3, 1), (4, 0)])
def test_an_object_takes_under_two_kilobytes(channels, colour):
    image, labels, classes = cells((1, 3))
    picture = as_image(np.dstack([image + n for n in range(channels)]), channel_axis=-1)
    annotated = AnnotatedImage.of(picture, labels, {(None, n): c for n, c in classes.items()})
    examples = TextureClassifier(colour=bool(colour)).measure([annotated])
    assert sum(values[0].nbytes for values in examples.features) < 2000


def test_the_axes_hold_most_of_how_other_textures_differ():
    roots = np.sqrt(histograms(30, seed=1))
    roots -= roots.mean(axis=0)
    axes = short_rows.mean_and_axes(32)[1]
    np.testing.assert_allclose(axes.T @ axes, np.eye(32), atol=1e-5)
    assert np.sum((roots @ axes[:, :14]) ** 2) > 0.8 * np.sum(roots**2)


def test_a_short_row_is_the_projected_root_of_the_histogram_drawn_to_the_mean():
    family = replace(Texture(scales=(1, 2)), components=10)
    mean, axes = short_rows.mean_and_axes(10)
    random = np.random.default_rng(0)
    totals = np.array([[5000, 40], [3, 0]])
    counts = random.multinomial(totals[..., None].repeat(3, axis=2), random.dirichlet(300 * mean))
    belief, found = short_rows._decode(family.shorten(counts.reshape(2, -1)), (2, 3, 10))
    priors, totals = np.array([300, 600])[:, None, None], totals[..., None, None]
    expected = (np.sqrt((counts + priors * mean) / (totals + priors)) - np.sqrt(mean)) @ axes
    np.testing.assert_allclose(belief, (totals / (totals + priors))[..., 0, 0], atol=0.01)
    np.testing.assert_allclose(found * belief[..., None, None], expected, atol=0.005)
