"""Against the real InstanSeg library, with a small network in place of its weights.

pip install ".[instanseg,test]" && pytest tests/pretrained
"""

import io
import zipfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import requests
import tifffile
import torch
from command_line import run
from skimage import draw

import mldcbp
from mldcbp.core.image import as_image
from mldcbp.segmentation import finder

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class DarkPatches(torch.nn.Module):
    """Labels what is dark in red. It joins only patches as small as nuclei at its pixel size."""

    def __init__(self):
        super().__init__()
        self.pixel_size, self.cells_and_nuclei = 0.5, False

    def forward(self, x: torch.Tensor, target_segmentation: torch.Tensor):
        mask = x[:, :1] < 0.3
        labels = torch.arange(1, mask.numel() + 1).reshape(mask.shape).float() * mask
        for _ in range(18):
            labels = torch.max_pool2d(labels, 3, 1, 1) * mask
        return labels


@pytest.fixture
def weights(tmp_path, monkeypatch):
    monkeypatch.setenv("MLDCBP_WEIGHTS", str(tmp_path / "cache"))
    (tmp_path / "model").mkdir()
    torch.jit.script(DarkPatches()).save(tmp_path / "model" / "instanseg.pt")
    return tmp_path / "model"


def section():
    """36 nuclei of 7 µm at 0.25 µm per pixel, beside bare glass."""
    picture = np.full((360, 1100, 3), 245.0)
    picture[:, :360] = 230, 150, 200
    for place in np.ndindex(6, 6):
        picture[draw.disk(60 * np.array(place) + 30, 14)] = 70, 40, 130
    return np.random.default_rng(0).normal(picture, 1.5).astype(np.uint8)


@pytest.mark.parametrize("pixel_size", [0.25, None])
def test_it_is_the_default_and_is_scaled_and_tiled(weights, monkeypatch, pixel_size):
    monkeypatch.setattr(finder, "TILE_SIDE", 300)
    mldcbp.get_weights(weights)
    image = as_image(section(), channel_axis=-1, pixel_size=pixel_size)
    assert mldcbp.ObjectFinder.estimate(image).segmenter == "instanseg"
    areas = np.bincount(mldcbp.find_objects(image).ravel())[1:]
    assert areas == pytest.approx([np.pi * 14**2] * 36, rel=0.15)


def test_nothing_is_downloaded_until_that_is_asked_for(weights, monkeypatch, tmp_path):
    archive, addresses = io.BytesIO(), []
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.write(weights / "instanseg.pt", "instanseg.pt")
    response = SimpleNamespace(content=archive.getvalue(), raise_for_status=lambda: None)
    monkeypatch.setattr(requests, "get", lambda address: addresses.append(address) or response)
    for name in "ab":
        (tmp_path / "images" / name).mkdir(parents=True)
        tifffile.imwrite(tmp_path / "images" / name / "1.tif", section())
    monkeypatch.chdir(tmp_path)
    train = "train images --find-objects -o m.mldcbp"
    assert "mldcbp weights" in run(train, status=1).stderr
    assert not addresses

    run("weights")
    assert [address.split("/")[-1] for address in addresses] == ["brightfield_nuclei.zip"]
    run(train)
    run("predict m.mldcbp images -o t.csv")
    assert pd.read_csv(tmp_path / "t.csv")["origin"].str.contains("InstanSeg").sum() == 72


def test_a_damaged_file_does_not_replace_the_weights(weights):
    file = mldcbp.get_weights(weights)
    before = file.read_bytes()
    (weights / "instanseg.pt").write_bytes(b"cut short")
    with pytest.raises(ValueError, match="damaged"):
        mldcbp.get_weights(weights)
    assert file.read_bytes() == before
