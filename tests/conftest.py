import gc
import os
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

# Seeded, and with no deadline because a first call compiles.
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets that docs/accuracy.md describes."""
    if not (folder := os.environ.get("MLDCBP_DATA")):
        pytest.skip("set MLDCBP_DATA to run the tests on real data")
    return Path(folder)


@pytest.fixture(autouse=True)
def recovery_folder(tmp_path_factory, monkeypatch):
    """Keeps recovery copies out of the developer's own data folder."""
    folder = tmp_path_factory.getbasetemp() / "recovery" / uuid.uuid4().hex
    monkeypatch.setenv("MLDCBP_RECOVERY", str(folder))
    return folder


def pytest_collection_finish():
    # napari collects garbage at each layer removal, and need not search the imports every time.
    gc.collect()
    gc.freeze()
