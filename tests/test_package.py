import os
import subprocess
import sys

import imageio.v3 as iio
import npe2
import numba
import pytest

from mldcbp.core.jit import kernel
from mldcbp.io.tables import read_table


def test_the_manifest_names_only_commands_and_menus_that_exist():
    from napari._app_model.constants import MenuId

    offers = npe2.PluginManifest.from_distribution("napari-mldcbp").contributions
    in_menus = {item.command for items in offers.menus.values() for item in items}
    assert in_menus == {widget.command for widget in offers.widgets}
    assert in_menus < {command.id for command in offers.commands}
    assert set(offers.menus) <= MenuId.contributables()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_the_demo_without_a_display_writes_a_picture_and_a_table(tmp_path):
    (tmp_path / "mldcbp-demo").mkdir()
    blind = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    subprocess.run(
        [sys.executable, "-m", "mldcbp.cli", "demo"], cwd=tmp_path, env=blind, check=True
    )
    assert read_table(tmp_path / "mldcbp-demo-2/cells.csv")["predicted"].nunique() == 3
    assert iio.imread(tmp_path / "mldcbp-demo-2/cells.png").shape == (512, 512, 3)


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert kernel(lambda x: x + 1)(1) == 2
