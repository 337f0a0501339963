"""A family is one class, which is then offered, weighted and stored with no other change."""

from dataclasses import dataclass

import numpy as np
import pytest
from textures import cells

import mldcbp
from mldcbp.features.families import family_names
from mldcbp.features.family import REGISTRY, FeatureFamily


@pytest.fixture
def median_family():
    @dataclass(frozen=True, kw_only=True)
    class Median(FeatureFamily, stored_as="Median"):
        """Medians do not add up over tiles."""

        name, width, margin = "median", 1, 0

        def measure(self, patch):
            return np.array([[np.median(patch.pixels[:, patch.labels == n])] for n in patch.ids])

    yield
    del REGISTRY["Median"]


def test_a_family_that_does_not_add_up(median_family, tmp_path):
    image, labels, _ = cells()
    image = image + 50.0 * (labels > 12)
    assert family_names()[-1] == "median"
    model = mldcbp.TextureClassifier(features=["shape", "median"])
    model.fit_regions(image, labels, dict(zip([1, 2, 3, 22, 23, 24], "dddbbb", strict=True)))
    model.save(tmp_path / "m")
    model = mldcbp.load_model(tmp_path / "m")
    assert max(model.feature_weights_, key=model.feature_weights_.get) == "median"
    assert model.predict_regions(image, labels)["predicted"].tolist() == ["d"] * 12 + ["b"] * 12
