"""Listing reads names alone, so the files here are empty."""

import random

import numpy as np
import pytest
import tifffile

from mldcbp import list_folder, write_labels


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def pairs(root, source, **options):
    listing = list_folder(root / source, **options)
    return {i.name: i.regions and i.regions.relative_to(root).as_posix() for i in listing.images}


#: Where an image of a folder lies, where its mask does, and the endings that the mask may have.
LAYOUTS = {
    "beside": ("data/{}", "data/{}", ["_mask", "_cp_masks", "-labels", ".tif_seg"]),
    "subfolder": ("data/{}", "data/{}/masks", ["", "_cp_masks"]),
    "two subfolders": ("data/{}/images", "data/{}/Labels", ["", "_mask"]),
    "sibling": ("data/{}", "masks/{}", ["", "_masks"]),
    "flat": ("data/{}", "masks", ["", "_masks"]),
}


def random_plates(root, chance, layout):
    """The right mask, or None, for each image; and whether a flat folder has namesakes."""
    images, masks, endings = LAYOUTS[layout]
    ending, truth = chance.choice(endings), {}
    wells = ["", "/A1", "/B2", "/A1/site 1"] if chance.random() < 0.7 else [""]
    folders = [f"plate{n}{well}" for n in (1, 2, 12) for well in wells]
    for folder in chance.sample(folders, 3):
        tag = chance.choice(["", "", folder.replace("/", "")])
        for stem in chance.sample(["f1", "f10", "F2", "é.1", "f1_ROI"], 3):
            image = f"{images.format(folder)}/{tag}{stem}.{chance.choice(['tif', 'TIF'])}"
            case = chance.choice([str, str, str.upper, str.lower])
            mask = f"{masks.format(folder)}/{case(tag + stem)}{ending}.png"
            truth[image] = mask if chance.random() < 0.8 or not truth else None
            by_products = ["_outlines.png", "_flows.tif", "_dP_cp_masks.tif", "_seg.npy", ".txt"]
            touch(root, image, *(image[:-4] + end for end in chance.sample(by_products, 2)))
    touch(root, *filter(None, truth.values()), "data/Thumbs.db", "data/.DS_Store")
    return truth


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_pair_on_random_plates_is_right_or_refused(tmp_path, layout):
    paired = 0
    for seed in range(20):
        root, chance = tmp_path / str(seed), random.Random(seed)
        truth = random_plates(root, chance, layout)
        outside = layout in {"sibling", "flat"}
        given = {"regions": root / ("masks" if outside else "data")}
        plate = "/".join(next(iter(truth)).split("/")[:2])
        # A flat folder cannot say which plate it is for, so it is given with all of them.
        for source in ["data"] if layout == "flat" else ["data", plate]:
            listing = list_folder(root / source, **chance.choice([given, {"find_regions": True}]))
            expected = {name: mask for name, mask in truth.items() if name.startswith(f"{source}/")}
            assert {image.path for image in listing.images} == {root / name for name in expected}
            for image in listing.images:
                mask = expected[image.path.relative_to(root).as_posix()]
                if isinstance(image.problem, ValueError):
                    assert layout == "flat"
                    assert "may belong to" in str(image.problem)
                    assert image.regions is None
                else:
                    assert image.regions == (mask and root / mask)
                    assert (mask is None) == isinstance(image.problem, FileNotFoundError)
                    paired += mask is not None
            rows = [(root / source / name).resolve() for name in listing.table()["file"]]
            assert len(rows) == len(set(rows))
            assert set(rows) >= {path for path in (root / source).rglob("*") if path.is_file()}
    assert paired > 20


def test_a_namesake_on_another_plate_is_never_taken(tmp_path):
    touch(tmp_path, "images/p1/a.tif", "images/p2/a.tif", "masks/p2/a_mask.tif")
    for source in ("images/p1", "images/p1/a.tif"):
        assert pairs(tmp_path, source, regions=tmp_path / "masks") == {"a.tif": None}
    expected = {"p1/a.tif": None, "p2/a.tif": "masks/p2/a_mask.tif"}
    assert pairs(tmp_path, "images", regions=tmp_path / "masks/p2") == expected
    assert pairs(tmp_path, "images/p2/a.tif", find_regions=True) == {"a.tif": expected["p2/a.tif"]}


def test_a_flat_folder_of_masks_beside_two_days_is_not_guessed_at(tmp_path):
    touch(tmp_path, "day1/a.tif", "masks/a.tif", "results/a_predicted.tif", "day2/b.tif")
    assert pairs(tmp_path, "day1", find_regions=True) == {"a.tif": "masks/a.tif"}
    touch(tmp_path, "day2/a.tif")
    assert pairs(tmp_path, "day1", find_regions=True) == {"a.tif": None}


def test_a_single_image_finds_its_mask_in_a_subfolder(tmp_path):
    touch(tmp_path, "a.tif", "b.tif", "masks/a.png", "masks/b.png")
    assert pairs(tmp_path, "a.tif", find_regions=True) == {"a.tif": "masks/a.png"}


def test_names_that_differ_in_case_alone(tmp_path):
    touch(tmp_path, "a.tif", "A.tif", "a_mask.tif")
    if len(list(tmp_path.iterdir())) == 3:
        assert pairs(tmp_path, "", find_regions=True) == {"A.tif": None, "a.tif": "a_mask.tif"}


def test_a_cellpose_folder(tmp_path):
    ends = ["_cp_masks.png", "_cp_masks.tif", "_rois.zip", "_seg.npy", "_outlines_cp_masks.png"]
    touch(tmp_path, "a.tif", *(f"a{end}" for end in ends), "b.tif", "b_seg.npy", "c_cp_masks.png")
    listing = list_folder(tmp_path, regions=tmp_path)
    assert pairs(tmp_path, "", find_regions=True) == {"a.tif": "a_cp_masks.tif", "b.tif": None}
    assert "--save_png" in str(listing.images[1].problem)
    touch(tmp_path, "a_labels.tif")
    assert "Several files" in str(list_folder(tmp_path, regions=tmp_path).images[0].problem)


def test_endings_and_folders_mean_nothing_unless_an_image_goes_with_them(tmp_path):
    names = ["label/x_seg.tif", "no label/s1.tif", "no label/s1_ROI.tif"]
    touch(tmp_path, *names)
    listing = list_folder(tmp_path, class_folders=True)
    assert [image.name for image in listing.images] == names
    assert [image.class_folder for image in listing.images] == ["label", "no label", "no label"]


def test_masks_are_counted_and_not_taken_for_images(tmp_path):
    touch(tmp_path, "a/images/1.tif", "a/masks/1_mask.tif", "b/images/2.tif", "b/masks/2.tif")
    listing = list_folder(tmp_path, class_folders=True)
    assert listing.table()["class"].tolist() == ["a", "b", "", ""]
    (note,) = listing.notes()
    assert note.endswith("not used: a/masks/1_mask.tif and 1 more.")


@pytest.mark.parametrize(
    ("row", "found"),
    [
        ("A01", True),
        ("Plate1/w/a01.TIF", True),
        ("D:\\old copy\\w\\A01.tif", True),
        ("lab/plate1/w/A01.tif", True),
        ("plate2/w/A01.tif", False),
        ("controls/w/A01.tif", False),
        ("D:\\lab\\plate7\\w\\A01.tif", False),
        ("D:\\lab\\treated\\w\\A01.tif", False),
    ],
)
def test_a_table_row_is_never_that_of_another_plate(tmp_path, row, found):
    touch(tmp_path, "plate1/w/A01.tif", "treated/w/A01.tif")
    (tmp_path / "t.csv").write_text(f"file,class\n{row},x\n")
    if found:
        (image,) = list_folder(tmp_path / "plate1", table=tmp_path / "t.csv").images
        assert image.classes == {(None, None): "x"}
    else:
        with pytest.raises(FileNotFoundError, match="not among the images"):
            list_folder(tmp_path / "plate1", table=tmp_path / "t.csv")


def test_groups(tmp_path):
    touch(tmp_path, "d/a/slide1/1.tif", "d/a/slide2/1.tif", "d/b/slide1/images/1.tif")

    def groups(**options):
        listing = list_folder(tmp_path / "d", class_folders=True, **options)
        return [image.group for image in listing.images]

    assert groups(group_by_folder=True) == ["slide1", "slide2", "slide1"]
    assert groups(group_pattern=r"slide(\d)") == ["1", "2", "1"]
    assert groups(group_pattern="^([^/]+)/") == ["a", "a", "b"]
    table = tmp_path / "t.csv"
    table.write_text("file,group\na/slide1/1,m1\nslide2/1,m2")
    with pytest.raises(ValueError, match=r"b/slide1/images/1\.tif no group"):
        groups(table=table)
    table.write_text("file,group\na/slide1/1,m1\nslide2/1,m2\nb/slide1/1,m1")
    assert groups(table=table) == ["m1", "m2", "m1"]
    table.write_text("file,phenotype,group\na/slide1/1,x,m1")
    with pytest.raises(ValueError, match="columns file and class"):
        groups(table=table)
    table.write_text("file,label,class,group\na/slide1/1,1,x,m1\nslide2/1,1,y,")
    with pytest.raises(ValueError, match="no group"):
        groups(table=table)
    table.write_text("file,class\na/slide1/1,Tumour\nslide2/1,tumour")
    with pytest.raises(ValueError, match="line 3, has the class 'tumour'"):
        groups(table=table)


def test_each_series_is_an_image_with_its_own_mask_and_row(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for name, side in {"one": 8, "two": 12}.items():
            file.write(np.zeros((side, side), "u1"), metadata={"axes": "YX", "Name": name})
    write_labels(np.ones((12, 12), "u1"), tmp_path / "a_two_mask.tif")
    (tmp_path / "t.csv").write_text("file,class\nA.ome.tif [two],x\n")
    listing = list_folder(tmp_path, find_regions=True, table=tmp_path / "t.csv")
    one, two = listing.images
    assert (one.name, one.regions, one.classes) == ("a.ome.tif [one]", None, {})
    assert two.load().classes_in(((),)).tolist() == ["x"]
    assert [p.name for p in listing.result_paths("out", ".x")] == ["a_one.x", "a_two.x"]


def test_a_result_may_not_be_an_input_by_any_path(tmp_path):
    touch(tmp_path, "im/a.tif", "im/a_mask.tif", "im/a_map.tif", "lb/a.tif")
    (tmp_path / "link.tif").hardlink_to(tmp_path / "im/a.tif")
    listing = list_folder(tmp_path / "im", regions=tmp_path / "lb")
    listing.check_results([tmp_path / "im/a_map.tif", tmp_path / "new.csv"])
    for name in ("lb/../im/a.tif", "lb/a.tif", "im/a_mask.tif", "link.tif"):
        with pytest.raises(ValueError, match="is an input"):
            listing.check_results([tmp_path / name])
