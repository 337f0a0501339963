"""Against the real DINOv2-small, which this downloads.

pip install ".[network,test]" && pytest tests/pretrained/test_network_weights.py
"""

import shutil

import huggingface_hub
import imageio.v3 as iio
import numpy as np
import pytest
import transformers
from command_line import refusal, run, run_json
from textures import cells, image_set

import mldcbp

IMAGE, LABELS, CLASSES = cells()
FEW = {label: CLASSES[label] for label in range(1, 10)}
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def folder():
    return mldcbp.get_network()


def predicted(model):
    return model.predict_regions(IMAGE, LABELS)["predicted"].tolist()


def test_a_model_holds_the_revision_and_refuses_other_weights(folder, tmp_path):
    model = mldcbp.TextureClassifier(network=True).fit_regions(IMAGE, LABELS, FEW)
    assert model.feature_weights_["network"] > 0.1
    assert np.mean(np.array(predicted(model)) == list(CLASSES.values())) > 0.9
    model.save(path := tmp_path / "m.mldcbp")
    assert path.stat().st_size < 1e6
    assert mldcbp.load_model(path).input_spec_.network.revision == folder.name
    copy = shutil.copytree(folder, tmp_path / "copy")
    moved = mldcbp.load_model(path, network=copy)
    assert predicted(moved) == predicted(model)
    with (copy / "model.safetensors").open("r+b") as file:
        file.seek(-1, 2)
        file.write(b"\1")
    with pytest.raises(ValueError, match="not those with which the model was trained"):
        predicted(moved)
    (copy / "model.safetensors").rename(copy / "pytorch_model.bin")
    with pytest.raises(ValueError, match="no safetensors"):
        mldcbp.load_model(path, network=copy)


@pytest.mark.parametrize("kind", ["ViT", "ResNet"])
def test_other_kinds_of_network_work(kind, tmp_path):
    small = {
        "ViT": {"hidden_size": 24, "num_hidden_layers": 4, "num_attention_heads": 2},
        "ResNet": {"hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4},
    }[kind]
    settings = getattr(transformers, f"{kind}Config")(**small)
    transformers.AutoModel.from_config(settings).save_pretrained(tmp_path)
    model = mldcbp.TextureClassifier(network=tmp_path).fit_regions(IMAGE, LABELS, FEW)
    assert model.feature_weights_["network"] > 0
    assert set(predicted(model)) == set(CLASSES.values())


def test_the_commands_say_the_time_and_download_nothing_unasked(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, (image, name) in enumerate(zip(*image_set(), strict=True)):
        (tmp_path / "cells" / name).mkdir(parents=True, exist_ok=True)
        iio.imwrite(f"cells/{name}/{number}.png", image)
    assert "The network takes about" in run("train cells --network -o m.mldcbp").stderr
    rows = run_json("predict m.mldcbp cells")["rows"]
    assert all(row["file"].startswith(row["predicted"]) for row in rows)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    assert "mldcbp weights --network" in refusal("predict m.mldcbp cells")
