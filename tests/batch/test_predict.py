import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
from textures import BLURS, cells, image_set, texture

from mldcbp import Outline, TextureClassifier, load_model, read_labels
from mldcbp.batch.predict import predict_files, prediction_batch
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import as_image
from mldcbp.io.images.writing import write_labels
from mldcbp.io.rois.geojson import write_geojson
from mldcbp.io.tables import read_table


class Stop(Exception):
    pass


@pytest.fixture(scope="module")
def model():
    return TextureClassifier().fit(*image_set())


@pytest.fixture(scope="module")
def cell_model():
    return TextureClassifier(features=["texture"]).fit_regions(*cells())


@pytest.fixture
def folder(tmp_path):
    for n, (image, name) in enumerate(zip(*image_set(2, seed=1), strict=True)):
        (tmp_path / "images" / name).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(tmp_path / "images" / name / f"{n}.tif", image)
    return tmp_path / "images"


@pytest.fixture
def segmented(tmp_path):
    """Two images with their labels beside them. The second has a speck, label 99."""
    folder = tmp_path / "segmented"
    folder.mkdir()
    for n, name in enumerate(["=SUM(A1)", "β,007"]):
        image, labels, _ = cells(grid=(1, 3), seed=n + 1)
        labels[0, 0] = 99 * n
        tifffile.imwrite(folder / f"{name}.tif", image)
        tifffile.imwrite(folder / f"{name}_labels.tif", labels)
    return folder


def stop_after(count):
    def progress(done, total):
        if done == count:
            raise Stop

    return progress


def test_a_folder_gives_one_table(model, folder):
    table = predict_files(model, folder)
    assert list(table) == list(model.predict_table(AnnotatedImage.of(as_image(texture("fine")))))
    assert table["file"][0] == "coarse/2.tif"
    assert table["predicted"].tolist() == [name.split("/")[0] for name in table["file"]]
    alone = model.predict_images([tifffile.imread(folder / name) for name in table["file"]])
    np.testing.assert_allclose(table["confidence"], alone["confidence"], atol=1e-5)


def test_an_archive_and_a_single_file_are_sources_too(model, folder, tmp_path):
    archive = shutil.make_archive(tmp_path / "set", "zip", folder)
    pd.testing.assert_frame_equal(predict_files(model, archive), predict_files(model, folder))
    assert predict_files(model, folder / "fine/0.tif")["file"].tolist() == ["0.tif"]


def test_bad_files_are_named_and_the_rest_done(model, folder):
    (folder / "a broken.tif").write_bytes(b"II*\0 and no more")
    tifffile.imwrite(folder / "colour.tif", np.dstack([texture(n) for n in BLURS]))
    tifffile.imwrite(folder / "tiny.tif", np.zeros((3, 3), np.uint8))
    table = predict_files(model, folder).set_index("file")
    assert table["predicted"].notna().tolist() == [True] * 6 + [False] * 3
    assert table.at["a broken.tif", "note"].startswith("a broken.tif is damaged")
    assert "1 channel(s), but this one has 3" in table.at["colour.tif", "note"]
    assert "too small" in table.at["tiny.tif", "note"]


def test_a_stopped_batch_keeps_its_rows_and_resumes(model, folder, tmp_path):
    output = tmp_path / "out.csv"
    with pytest.raises(Stop):
        predict_files(model, folder, output=output, progress=stop_after(2))
    assert len(read_table(output)) == 2
    expected = predict_files(model, folder)
    model.save(tmp_path / "model.mldcbp")
    resumed = predict_files(
        load_model(tmp_path / "model.mldcbp"), folder, output=output, resume=True
    )
    pd.testing.assert_frame_equal(resumed, expected)


def test_the_journal_may_be_torn_anywhere(cell_model, segmented, tmp_path):
    output, journal = tmp_path / "out.csv", tmp_path / ".out.csv.journal"
    options = {"regions": segmented, "output": output}
    expected = predict_files(cell_model, segmented, **options)
    table, lines = output.read_bytes(), journal.read_bytes().splitlines(keepends=True)
    begun, whole = len(lines[0] + lines[1]), b"".join(lines)  # up to the empty table's record
    for length in np.linspace(begun, len(whole) - 1, 7).astype(int):
        journal.write_bytes(whole[:length])
        output.write_bytes(table.splitlines(keepends=True)[0])
        resumed = predict_files(cell_model, segmented, resume=True, **options)
        assert output.read_bytes() == table
        pd.testing.assert_frame_equal(resumed, expected)


def test_resuming_retries_a_failed_file(model, folder, tmp_path):
    output = tmp_path / "out.csv"
    (folder / "late.tif").touch()
    predict_files(model, folder, output=output)
    assert read_table(output)["predicted"].tolist()[-1] == ""
    tifffile.imwrite(folder / "late.tif", texture("fine"))
    table = predict_files(model, folder, output=output, resume=True)
    assert table.set_index("file").at["late.tif", "predicted"] == "fine"


def test_a_table_is_never_mixed_or_replaced_unasked(model, folder, tmp_path):
    output = tmp_path / "out.csv"
    predict_files(model, folder, output=output)
    before = output.read_bytes()
    other = TextureClassifier().fit(*image_set(seed=2))
    with pytest.raises(FileExistsError):
        predict_files(model, folder, output=output)
    with pytest.raises(ValueError, match="another model"):
        predict_files(other, folder, output=output, resume=True)
    with pytest.raises(ValueError, match="another source"):
        predict_files(model, folder / "fine", output=output, resume=True)
    with pytest.raises(ValueError, match="is an input"):
        predict_files(model, folder, output=folder / "fine/0.tif", overwrite=True)
    assert output.read_bytes() == before
    output.write_bytes(before.replace(b",fine,", b",FINE,"))
    with pytest.raises(ValueError, match="edited"):
        predict_files(model, folder, output=output, resume=True)
    shutil.copy(output, tmp_path / "copy.csv")
    with pytest.raises(ValueError, match="missing, damaged"):
        predict_files(model, folder, output=tmp_path / "copy.csv", resume=True)
    assert len(predict_files(other, folder, output=output, overwrite=True)) == 6


@pytest.mark.parametrize("names", [[1, 2, 3], ["007", "NA", "=SUM(A1)"]])
def test_classes_keep_their_type_through_a_resume(segmented, tmp_path, names):
    image, labels, classes = cells()
    model = TextureClassifier(features=["texture"]).fit_regions(
        image, labels, {n: names[(n - 1) % 3] for n in classes}
    )
    tifffile.imwrite(segmented / "without labels.tif", image)
    options = {"regions": segmented, "output": tmp_path / "out.csv"}
    fresh = predict_files(model, segmented, **options)
    assert fresh["predicted"].tolist() == [*names, *names, None, None]
    pd.testing.assert_frame_equal(predict_files(model, segmented, resume=True, **options), fresh)


def test_regions_carry_their_place_and_their_annotation(cell_model, segmented, tmp_path):
    (tmp_path / "classes.csv").write_text("file,label,class\n=SUM(A1).tif,2,odd\n")
    table = predict_files(cell_model, segmented, regions=segmented, table=tmp_path / "classes.csv")
    assert table["label"].tolist() == [1, 2, 3, 1, 2, 3, 99]
    assert table["annotated"].tolist() == ["", "odd", "", "", "", "", ""]
    assert table["centroid_column"][:3].tolist() == [15.5, 47.5, 79.5]
    assert "too small" in table["note"][6]


def test_roi_files_bring_their_classes(cell_model, segmented, tmp_path):
    square = np.array([[6, 6], [6, 25], [25, 25], [25, 6]], float)
    write_geojson([Outline([square], class_name="mine")], tmp_path / "drawn.geojson")
    table = predict_files(cell_model, segmented / "β,007.tif", regions=tmp_path / "drawn.geojson")
    assert table[["annotated", "predicted"]].to_numpy().tolist() == [["mine", "fine"]]


def test_an_image_without_regions_keeps_a_row(cell_model, segmented):
    write_labels(np.zeros((32, 96), np.uint8), segmented / "β,007_labels.tif", overwrite=True)
    *_, last = prediction_batch(cell_model, segmented, regions=segmented).run()
    assert (last.rows["note"].tolist(), last.error) == (["no regions"], None)


def test_exports_beside_the_images_are_not_taken_for_input(cell_model, segmented):
    options = {"regions": segmented, "export": segmented, "export_format": "tif"}
    first = predict_files(cell_model, segmented, **options)
    assert read_labels(segmented / "β,007_predicted.tif")[16, 16::32].tolist() == [2, 1, 3]
    with pytest.raises(FileExistsError):
        predict_files(cell_model, segmented, **options)
    again = predict_files(cell_model, segmented, overwrite=True, **options)
    pd.testing.assert_frame_equal(again, first)


def test_a_large_file_can_be_stopped_between_its_tiles(model, folder):
    write_labels(texture("fine", (40, 2100)), folder / "a.zarr")
    calls = []
    table = predict_files(model, folder, progress=lambda done, total: calls.append(done))
    assert table["predicted"][0] == "fine"
    assert calls.count(0) > 3
    assert calls[-1] == 7


def test_an_unfitted_model_is_refused_once(folder):
    with pytest.raises(ValueError, match="learnt nothing"):
        predict_files(TextureClassifier(), folder)


def test_an_images_row_does_not_depend_on_the_others(model, tmp_path):
    images = image_set(20, shape=(24, 24), seed=3)[0]
    for n, image in enumerate(images):
        tifffile.imwrite(tmp_path / f"{n}.tif", image)
    alone = [model.predict_table(AnnotatedImage.of(as_image(image))) for image in images]
    expected = pd.concat(alone)["confidence"]
    np.testing.assert_allclose(predict_files(model, tmp_path)["confidence"], expected, rtol=1e-6)


def test_huge_ids_stay_exact_beside_an_image_that_failed(tmp_path):
    image, labels, classes = cells()
    model = TextureClassifier().fit_regions(image, labels, classes)
    for name in "ab":
        tifffile.imwrite(tmp_path / f"{name}.tif", image)
    tifffile.imwrite(tmp_path / "a_mask.tif", np.where(labels, labels.astype("u8") + 2**63, 0))
    fresh = predict_files(model, tmp_path, output=tmp_path / "t.csv")
    reloaded = predict_files(model, tmp_path, output=tmp_path / "t.csv", resume=True)
    assert fresh["label"].dropna().tolist() == [2**63 + n for n in classes]
    pd.testing.assert_frame_equal(fresh, reloaded, check_exact=False)
