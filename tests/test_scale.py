"""Lazy input stays lazy and gives the in-memory result, on threads and on a cluster."""

import contextlib
import logging
import os
import time
from functools import partial

import dask.array
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from command_line import refusal, run
from distributed import Client, LocalCluster
from textures import cells, image_set, mosaic

import mldcbp
from mldcbp.batch.predict import predict_files
from mldcbp.core.image import as_image
from mldcbp.core.parallel import run_jobs
from mldcbp.core.tiles import TILE_SIDE
from mldcbp.io.tables import read_table

# Discs 36 pixels apart, so that some lie across the edges of tiles and of chunks.
IMAGE, LABELS, _ = cells(grid=(2, 60), diameter=32)


class Watched:
    """An array on disk that notes the size of every read."""

    def __init__(self, array):
        self.array, self.reads = array, []
        self.shape, self.dtype, self.ndim, self.chunks = array.shape, array.dtype, 2, (50, 300)

    def __getitem__(self, index):
        self.reads.append(self.array[index].size)
        return self.array[index]


@pytest.fixture(scope="module", params=["default", "paper"])
def model(request):
    return mldcbp.TextureClassifier(request.param).fit_regions(*cells(diameter=32))


@pytest.fixture(scope="module")
def painter():
    image, _, scribbles = mosaic()
    return mldcbp.TextureClassifier().fit_scribbles(image, scribbles)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    return [
        zarr.create_array(folder / name, data=array, chunks=(50, 300))
        for name, array in {"image.zarr": IMAGE, "labels.zarr": LABELS}.items()
    ]


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


@contextlib.contextmanager
def expecting_tasks(cluster):
    before = cluster.scheduler.n_tasks
    yield
    assert cluster.scheduler.n_tasks > before + 2


@pytest.fixture(params=["threads", "cluster"])
def anywhere(request):
    if request.param == "threads":
        yield
        return
    request.getfixturevalue("client")
    with expecting_tasks(request.getfixturevalue("cluster")):
        yield


@pytest.fixture
def batch(tmp_path):
    images, classes = image_set()
    (tmp_path / "images").mkdir()
    for n, image in enumerate(images):
        tifffile.imwrite(tmp_path / f"images/{n}.tif", image)
    (tmp_path / "images/broken.tif").touch()
    return mldcbp.TextureClassifier().fit(images, classes), tmp_path / "images"


def test_codes_and_maps_read_only_what_is_asked_for(painter):
    wide = np.tile(IMAGE, 6)  # beside the tile, a map reads a sample that has a bounded size
    for function in (mldcbp.codes, painter.predict_map):
        image = Watched(wide)
        result = function(image)
        assert isinstance(result, dask.array.Array)
        assert sum(image.reads) == 0
        corner = result[..., :10, :10].compute()
        assert 0 < sum(image.reads) < wide.size * 0.75
        np.testing.assert_array_equal(corner, function(wide)[..., :10, :10])


def test_nothing_reads_the_whole_image_at_once(model):
    image, labels = Watched(IMAGE), Watched(LABELS)
    mldcbp.histogram(image, labels)
    model.predict_regions(image, labels)
    assert max(image.reads + labels.reads) < IMAGE.size / 2


def test_histograms_equal_those_in_memory(stores, anywhere):
    np.testing.assert_array_equal(mldcbp.histogram(stores[0]), mldcbp.histogram(IMAGE))
    np.testing.assert_array_equal(mldcbp.codes(stores[0]), mldcbp.codes(IMAGE))
    label = LABELS[18, TILE_SIDE]
    assert LABELS[18, TILE_SIDE - 1] == label > 0
    straddling = mldcbp.region_histograms(*stores).loc[label]
    np.testing.assert_array_equal(straddling, mldcbp.histogram(IMAGE, label == LABELS))


def test_regions_equal_those_in_memory(model, stores, anywhere):
    table = model.predict_regions(*stores)
    pd.testing.assert_frame_equal(table, model.predict_regions(IMAGE, LABELS), atol=1e-5)
    # Cropped with their surroundings, the straddling discs lie within one tile.
    untiled = model.predict_regions(IMAGE[:, 576:1476], LABELS[:, 576:1476]).set_index("label")
    untiled = untiled.loc[np.unique(LABELS[:, 900:1152])[1:]]
    confidence = table.set_index("label")["confidence"][untiled.index]
    np.testing.assert_allclose(confidence, untiled["confidence"], atol=1e-4)


def test_maps_equal_those_in_memory(painter, stores, anywhere):
    expected, picture = painter.predict_map(IMAGE), as_image(stores[0])
    np.testing.assert_array_equal(painter.predict_map(stores[0]), expected)
    np.testing.assert_array_equal(painter.mapper(picture).whole().labels, expected)


def test_every_worker_gets_jobs_and_the_function_travels_once(client):
    class Model:
        copies = 0

        def __reduce__(self):
            Model.copies += 1
            return float, (0.02,)

    def job(delay):
        time.sleep(delay)
        return os.getpid()

    workers = set(run_jobs(partial(job, Model()), [()] * 60, 60, remote=True))
    assert workers == set(client.run(os.getpid).values())
    assert Model.copies < 5


def test_the_scheduler_option(cluster, batch, painter, stores, tmp_path, monkeypatch):
    model, folder = batch
    monkeypatch.chdir(tmp_path)
    model.save("images.mldcbp")
    painter.save("map.mldcbp")
    on_cluster = f"--scheduler {cluster.scheduler_address}"
    with expecting_tasks(cluster):
        run(f"predict images.mldcbp images -o out.csv {on_cluster}", status=1)
    expected = predict_files(model, folder)["predicted"].fillna("")
    assert read_table("out.csv")["predicted"].tolist() == expected.tolist()
    with expecting_tasks(cluster):
        run(f"map map.mldcbp {stores[0].store.root} -o map.zarr {on_cluster}")
    np.testing.assert_array_equal(mldcbp.read_labels("map.zarr"), painter.predict_map(IMAGE))


def test_a_scheduler_that_has_gone_is_named(batch):
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as gone:
        address = gone.scheduler_address
    with dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        message = refusal(f"features {batch[1]} --scheduler {address}")
    assert f"No dask scheduler answers at {address}" in message


def test_a_worker_lost_mid_run_costs_no_result(client, batch):
    model, folder = batch
    killed = []

    def kill_a_worker(done, total):
        if done == 2:
            killed.append(min(client.run(os.getpid).values()))
            os.kill(killed[0], 9)

    table = predict_files(model, folder, progress=kill_a_worker)
    assert killed
    alone = model.predict([tifffile.imread(folder / name) for name in table["file"][:-1]])
    assert table["predicted"].tolist() == [*alone, None]


def test_an_image_that_kills_its_worker_fails_alone():
    def work(number):
        if number == 1:
            os._exit(1)
        return number

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    options |= {"scheduler_kwargs": {"allowed_failures": 0}, "memory_limit": 0}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster, Client(cluster):
        results = run_jobs(work, zip(range(4)), 4, remote=True, if_killed=lambda n: f"{n} killed")
        assert list(results) == [0, "1 killed", 2, 3]
