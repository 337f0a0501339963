"""Files as other programs saved them. These tests skip where the data folder is absent."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mldcbp.batch.examples import load_dataset
from mldcbp.batch.listing import list_folder
from mldcbp.io.images.reading import list_series, read_image, read_labels
from mldcbp.io.rois.reading import read_rois
from mldcbp.io.spreadsheets import read_class_table


@pytest.mark.parametrize(
    ("name", "axes", "shape", "size"),
    [
        ("0_1_N_G.png", "YX", (1040, 1392), None),
        ("181003_multi_pos_time_course_1_MMStack.ome.tif", "TRYX", (10, 2, 256, 256), 5.2304),
        ("AS_09125_050116030001_D03f00d0.tif", "YX", (512, 512), None),
        ("binuc1.tiff", "YX", (200, 200), None),
        ("cmu_small_region.svs", "YXS", (2967, 2220, 3), 0.499),
        ("multi-channel.ome.tif", "CYX", (3, 167, 439), None),
        ("palette_color.png", "YXS", (10, 10, 3), None),
        ("xy_8bit__mitocheck_incenp_t1.tif", "YX", (364, 260), 0.1),
        ("xy_8bit__mitocheck_incenp_t1_labels.tif", "YX", (364, 260), 0.1),
        ("xyc_16bit__cell_dna_mts_actin.tif", "CYX", (3, 350, 350), 0.13249),
        ("xyc_16bit__hela-cells.tif", "YXS", (512, 672, 3), 0.051493),
        ("xyc_8bit__membranes_nuclei.tif", "CYX", (2, 354, 475), None),
    ],
)
def test_images(data, name, axes, shape, size):
    file = read_image(data / "formats" / name, lazy=False)
    assert (file.axes, file.data.shape) == (axes, shape)
    assert file.pixel_size == (size and pytest.approx((size, size), rel=1e-4))
    assert_array_equal(read_image(file.path, lazy=True).data.compute(), file.data, strict=True)


@pytest.mark.parametrize(
    ("name", "area"),
    [("rectangle.roi", 43 * 36), ("composite-brush-donut.roi", 18), ("multipoint.roi", 0)],
)
def test_imagej_areas(data, name, area):
    (outline,) = read_rois(data / "formats" / name)
    assert outline.mask(np.s_[0:200, 0:200]).sum() == area


@pytest.mark.parametrize(
    ("name", "series", "shape", "size", "names"),
    [
        ("DAPI_GFP.czi", "", (2, 640, 640), None, ("DAPI", "GFP")),
        ("*.nd2", "", (4, 256, 256), 0.32339, ("Mono", "DAPI", "FITC BP", "TRITC BP")),
        ("*.lif", "x_y_z_t_lambdaEmi", (2, 11, 10, 64, 64), 0.10481, ()),
        ("*.ndpi", "", (3, 4864, 3968), 0.22818, ()),
        ("*.vsi", "", (11, 2, 1682, 1645), 0.10833, ("C405", "C488")),
    ],
)
def test_makers_formats(data, name, series, shape, size, names):
    (path,) = (data / "formats/vendor").glob(name)
    assert series in list_series(path)
    image, lazy = (read_image(path, series=series, lazy=lazy).image for lazy in (False, True))
    assert (image.data.shape, image.channel_names) == (shape, names)
    assert image.pixel_size == (size and pytest.approx((size, size), rel=1e-4))
    assert_array_equal(pickle.loads(pickle.dumps(lazy.data))[-1].compute(), image.data[-1])


def test_roi_sets(data):
    assert [o.name for o in read_rois(data / "formats/20150429.zip")] == ["01", "02", "03", "04"]
    outlines = read_rois(data / "formats/TD_01_verysmall_mIF.geojson")
    assert [bool(outline.rings) for outline in outlines] == [True] * 6 + [False] * 3
    assert {outline.class_name for outline in outlines} == {"class_1", "class_2", ""}


def test_slides_as_groups(data):
    dataset = load_dataset(data / "kather", group_pattern=r"CRC-Prim-HE-(\d+)")
    assert list(dataset.counts.values()) == [100] * 8
    assert (len(set(dataset.groups)), dataset.images[0].shape) == (10, (150, 150, 3))


def test_every_listed_nucleus_is_in_its_label_image(data):
    table, root = read_class_table(data / "nuclei/classes.csv"), data / "nuclei/images"
    assert len(table) == 125
    for image in list_folder(root, regions=data / "nuclei/labels").images:
        labels = read_labels(image.regions)
        assert np.isin(table["label"][table["file"] == image.name], labels).all()
