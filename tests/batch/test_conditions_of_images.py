import imageio.v3 as iio
import numpy as np
import pytest

import mldcbp

PLATE = [f"P01_{well}_F0{n}.png" for well in ("A01", "A02", "F01", "F02") for n in (1, 2)]
EXPECTED = {"A01": "DMSO", "A02": "10 µM", "F01": "DMSO", "F02": ""}


def listed(folder, names, text=None, **options):
    for name in names:
        (path := folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        iio.imwrite(path, np.zeros((8, 8), np.uint8))
    if text:
        (folder / "map.csv").write_text(text, "utf-8")
        options["plate_map"] = folder / "map.csv"
    return mldcbp.list_folder(folder / "images", **options)


def conditions(*arguments, **options):
    return {image.group: image.condition for image in listed(*arguments, **options).images}


@pytest.mark.parametrize(
    "text",
    [
        "well,condition\nA01,DMSO\nA02,10 µM\nF01,DMSO\n",
        "\ufeffScreen 3;;\n\n Well ID;Treatment;Notes\na1;DMSO ;x\n;;\nA2;10 µM;\nF1;DMSO;\nF2;;\n",
        "Row\tColumn\tCompound\nA\t1\tDMSO\nA\t2\t10 µM\n6\t1\tDMSO\n",
        ",1,2,3\nA,DMSO,10 µM,\nB,,,\nF,DMSO,,\n",
        "My plate,,,\n,,,\n,Well,01,02\n,a,DMSO,10 µM\n,f,DMSO,\n",
    ],
)
def test_a_plate_map_in_any_form_gives_wells_their_conditions(tmp_path, text):
    assert conditions(tmp_path, PLATE, text) == EXPECTED
    assert "not compared: 2." in listed(tmp_path, PLATE, text).notes()[0]


@pytest.mark.parametrize(
    ("names", "text", "expected"),
    [
        (["B03/a.png", "B04/a.png"], "well,condition\nB3,x\nB4,y", {"B03": "x", "B04": "y"}),
        (["r02c03f01.png", "r02c04f01.png"], ",3,4\nB,x,y", {"B03": "x", "B04": "y"}),
        (
            ["plate1/A01.png", "plate12/A01.png"],
            "plate,well,condition\nPlate 1,A1,x\nPlate 12,A1,y",
            {"plate1/A01": "x", "plate12/A01": "y"},
        ),
        (
            ["run1/plate1/A01_s2.png", "run1/plate2/A01_s1.png", "run1/plate2/A02_s1.png"],
            "Metadata_Plate,Metadata_Well,condition\n1,A1,x\n1,A2,x\n2,A1,y",
            {"run1/plate1/A01": "x", "run1/plate2/A01": "y", "run1/plate2/A02": ""},
        ),
        (
            ["P1_A01.png", "P2_A01.png"],
            "plate,well,condition\nP1,A1,x\nP2,A1,y",
            {"P1/A01": "x", "P2/A01": "y"},
        ),
        (
            ["A01.png", "A02.png", "A03.png", "A04.png"],
            "well,condition,µM,replicate\nA1,DMSO,0,1\nA2,x,1,1\nA3,x,1,2\nA4,x,10,1",
            {"A01": "DMSO", "A02": "x, µM 1", "A03": "x, µM 1", "A04": "x, µM 10"},
        ),
        (["a.png", "b.png"], "file,mouse,condition\nA.PNG,m1,x\nb,m2,y", {"m1": "x", "m2": "y"}),
        (["m1/a.png", "m2/a.png"], "animal,genotype\nm1,x\nm2,y", {"m1": "x", "m2": "y"}),
        (["a.png", "b.png"], "file,condition\na.png,x\nb.png,y", {"a.png": "x", "b.png": "y"}),
    ],
)
def test_images_are_matched_by_well_file_or_group(tmp_path, names, text, expected):
    assert conditions(tmp_path, names, text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A01,DMSO\nA02,drug", "no plate map"),
        ("well,siRNA pool,dose\nA01,x,1", "which column holds the condition"),
        ("well,condition,cells\nA01,x,310\nA02,x,295", "cells has another value in each well"),
        ("well,condition\nA01,x\nA1,y", "line 3, lists A01 again"),
        ("well,condition\nA01,DMSO\nA02,dmso", "Spell them alike"),
        ("well,condition\n17,x", "line 2, has the well '17'"),
        ("well,condition\nH12,x", "lists none of the images"),
        ("well,condition\nF01,x\nF02,y", "may be A01 or F01"),
        (",1,2\nA,x,y\n,1,2\nB,x,y", "second grid"),
    ],
)
def test_a_doubtful_map_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        listed(tmp_path, PLATE, text)


def test_the_folder_above_the_groups_is_their_condition(tmp_path):
    names = [f"{name}/{well}/images/a.png" for name in ("DMSO", "drug") for well in "12"]
    expected = {"DMSO/1": "DMSO", "DMSO/2": "DMSO", "drug/1": "drug", "drug/2": "drug"}
    assert conditions(tmp_path, names, group_by_folder=True) == expected
    assert conditions(tmp_path, names, condition_folders=True) == expected
    assert conditions(tmp_path, names) == {"": ""}


def test_a_group_in_several_folders_is_split_only_when_asked(tmp_path):
    names, options = ["x/m1_a.png", "y/m1_a.png"], {"group_pattern": r"m\d"}
    assert conditions(tmp_path, names, **options) == {"m1": ""}
    images = listed(tmp_path, names, **options, condition_folders=True).images
    assert [(image.condition, image.group) for image in images] == [("x", "m1"), ("y", "m1")]
