import dask.array
import numpy as np
import pytest
import tifffile
from equations import count
from textures import cells, texture

import mldcbp

IMAGE = texture("fine", (60, 70))
CODES = mldcbp.codes(IMAGE)
PLACED = {"scale": (0.5, 2), "translate": (40, 60), "rotate": 30, "units": "um"}


def counts(table):
    return table[[f"bin_{n}" for n in range(1024)]].to_numpy()


def square(low, high):
    return np.array([(low, low), (low, high), (high, high), (high, low)], float)


def test_code_maps_lie_on_the_image_and_are_updated_in_place(viewer, space):
    image = viewer.add_image(
        IMAGE, **PLACED, shear=[0.2], affine=[[1, 0, 3], [0.1, 1, 0], [0, 0, 1]]
    )
    mine = viewer.add_labels(IMAGE, name="Image MLD-CBP encoder 1")
    layers = space.code_maps(image)
    for layer, expected in zip(layers, CODES, strict=True):
        assert (layer.data == expected).all()
        assert layer.data_to_world((7, 31)) == pytest.approx(image.data_to_world((7, 31)))
        assert layer.units == image.units
    image.data, image.translate = IMAGE.T[:60, :60], (0, 0)
    assert len(space.code_maps(image)) + 3 == len(viewer.layers)
    assert space.code_maps(image)[0].data_to_world((7, 31)) == pytest.approx(
        image.data_to_world((7, 31))
    )
    assert (mine.data == IMAGE).all()


def test_every_code_has_a_colour_and_a_name_and_survives_tiff(viewer, space, tmp_path):
    layer = space.code_maps(viewer.add_image(IMAGE), full=True)[0]
    colours = layer.colormap.map(np.arange(513, dtype=np.uint16))
    assert len(np.unique(colours[:512], axis=0)) == 512
    assert colours[:, 3].tolist() == [1] * 512 + [0]
    assert f"code: {CODES[0, 9, 9]} =" in layer.get_status((9, 9), world=True)["coordinates"]
    tifffile.imwrite(tmp_path / "codes.tif", layer.data)
    assert (mldcbp.read_labels(tmp_path / "codes.tif") == CODES[0]).all()


def test_lazy_images_give_lazy_layers(viewer, space):
    small = space.code_maps(viewer.add_image(dask.array.from_array(IMAGE, 32)))[0]
    assert isinstance(small.data, dask.array.Array)
    assert (small.data.compute() == CODES[0]).all()
    levels = [dask.array.zeros((40_000 >> n,) * 2, dtype="u1", chunks=2048) for n in range(6)]
    huge = space.code_maps(viewer.add_image(levels, contrast_limits=(0, 1)))[0]
    assert huge.multiscale
    assert huge.data[0][5000, 5000].compute() == 511


def test_the_finest_level_unless_another_is_chosen(viewer, space):
    image = viewer.add_image([IMAGE, IMAGE[::2, ::2]], multiscale=True, scale=(3, 3))
    assert (space.code_maps(image)[0].data == CODES[0]).all()
    space.read_as(image, level=1)
    coarse = space.code_maps(image)[0]
    assert (coarse.data == mldcbp.codes(IMAGE[::2, ::2])[0]).all()
    assert coarse.data_to_world((-0.5, 9.5)) == pytest.approx(image.data_to_world((-0.5, 19.5)))
    labels = viewer.add_labels(np.kron(np.eye(2, dtype=int), np.ones((30, 35), int)), scale=(3, 3))
    assert space.histograms(image, labels)["area"].tolist() == [2100]


def test_channels_by_axis_by_layer_or_by_colour(viewer, space):
    pair = np.stack([IMAGE, texture("coarse", IMAGE.shape)])
    stack = viewer.add_image(pair)
    assert len(space.histograms(stack)) == 2
    space.read_as(stack, channel_axis=0)
    viewer.dims.set_current_step(0, 1)
    assert (counts(space.histograms(stack)) == mldcbp.histogram(pair[1])).all()
    first, second = viewer.add_image(pair, channel_axis=0)
    space.read_as(first, companions=[second])
    for layer, channel in zip((first, second), pair, strict=True):
        assert (counts(space.histograms(layer)) == mldcbp.histogram(channel)).all()
    rgba = viewer.add_image(np.dstack([IMAGE, IMAGE, IMAGE, pair[1]]) / 255)
    assert (counts(space.histograms(rgba)) == count(CODES)).all()


def test_rolled_axes_are_refused_in_words(viewer, space):
    image = viewer.add_image(np.stack([IMAGE] * 6))
    viewer.dims.roll()
    with pytest.raises(ValueError, match="axes are rolled"):
        space.code_maps(image)


@pytest.mark.parametrize(("units", "factor"), [("um", 1), ("nm", 1000)])
def test_shapes_are_measured_where_they_are_seen(viewer, space, units, factor):
    image = viewer.add_image(IMAGE, scale=(0.5, 0.5), units="um")
    shapes = viewer.add_shapes(square(10, 20) * factor, shape_type="rectangle", units=units)
    table = space.histograms(image, shapes)
    assert (counts(table) == count(CODES, np.s_[20:41, 20:41])).all()
    assert table["area_um2"].tolist() == [21 * 21 / 4]


def test_every_kind_of_shape_keeps_its_row(viewer, space):
    data = [
        square(5, 25),
        square(15, 35),
        square(10, 50),
        square(50, 99),
        square(-9, -3),
        square(5, 9)[:2],
        square(5, 9),
    ]
    kinds = ["rectangle", "polygon", "ellipse", "rectangle", "rectangle", "line", "path"]
    table = space.histograms(viewer.add_image(IMAGE), viewer.add_shapes(data, shape_type=kinds))
    assert table["area"].tolist() == [441, 441, pytest.approx(np.pi * 400, rel=0.02), 200, 0, 0, 0]
    assert table["note"].str.contains("no area").tolist() == [False] * 4 + [True] * 3


def test_shapes_in_a_stack_count_on_their_own_plane(viewer, space):
    image = viewer.add_image(np.stack([~IMAGE, IMAGE]))
    shapes = viewer.add_shapes([np.c_[[z] * 4, square(5, 25)] for z in (1, -2)])
    table = space.histograms(image, shapes).query("area > 0")
    assert table[["plane", "label"]].to_numpy().tolist() == [[1, 1]]
    assert (counts(table) == count(CODES, np.s_[5:26, 5:26])).all()


def test_labels_that_do_not_lie_on_the_image_are_refused(viewer, space):
    image = viewer.add_image(IMAGE, scale=(2, 2))
    with pytest.raises(ValueError, match="does not lie on"):
        space.histograms(image, viewer.add_labels(IMAGE, scale=(3, 3)))


def test_class_means_and_lighting_up_a_bin(viewer, space, trained):
    image, labels, _ = cells()
    shares = (
        mldcbp.region_histograms(image, labels).loc[[1, 4]].apply(lambda r: r / r.sum(), axis=1)
    )
    np.testing.assert_allclose(space.class_histograms().loc["fine"], shares.mean())
    assert (space.highlight("image", 512 + 300).data == (mldcbp.codes(image)[1] == 300)).all()
