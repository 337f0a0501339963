import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from mldcbp.io.spreadsheets import read_class_table
from mldcbp.io.tables import format_rows, read_table, write_table

PLAIN = ["NA", "nan", "<b>x</b>", "β-tubulin", "001.tif", "type5", "A1", "P53", "T1", "may"]
MARKED = ["=SUM(A1)", "007", "1", "+x", "-x", "@x", "1e5", "SEPT2", "1-Mar", "3/4", "TRUE", "'a"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


def test_only_text_that_would_change_is_marked():
    lines = format_rows(pd.DataFrame({"class": PLAIN + MARKED}), header=False).splitlines()
    assert lines == PLAIN + [f"'{text}" for text in MARKED]


def test_numbers_are_plain_and_any_separator_is_quoted():
    frame = pd.DataFrame({"n": [-1, 2], "p": np.float32([0.1, np.nan]), "t": ["a;=b", None]})
    assert format_rows(frame, header=True) == '\ufeffn,p,t\n-1,0.1,"a;=b"\n2,,\n'


def test_a_table_comes_back(path):
    texts = [*PLAIN, *MARKED, 'a,"b"\nc']
    count = np.arange(len(texts))
    frame = pd.DataFrame({"file": texts, "class": texts, "007": count / 7, "label": count})
    frame["sure"] = count > 3
    write_table(frame, path)
    assert_frame_equal(read_table(path), frame, check_exact=True)
    assert_frame_equal(read_class_table(path), frame[["file", "class", "label"]])
    with pytest.raises(FileExistsError):
        write_table(frame, path)


@settings(max_examples=60, deadline=None)
@given(st.lists(st.text("01e.-'\" ,\t\r\n=aTrue"), min_size=1))
def test_any_text_comes_back_from_appended_rows(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "appended.csv"
    rows = [format_rows(pd.DataFrame({"t": [t]}), header=not n) for n, t in enumerate(texts)]
    path.write_bytes("".join(rows).encode())
    assert read_table(path)["t"].tolist() == texts


@pytest.mark.parametrize(
    "text",
    [
        "file,label,class\nd/a.tif,1,NA\nb.tif,20,007\n",
        '\ufeff"File Name";"LABEL";"Class"\r\n"d\\a.tif";1,0;"NA"\r\nb.tif;20,0;007\r\n;;\r\n',
        "Mice, 2024\n\n class \tnotes\tFile\tLabel\nNA\tx\td/a.tif\t1\n\n007\t\tb.tif\t20",
        "sep=,\rfile, label, class, group\rd/a.tif, 1, NA ,\rb.tif,20,007,,\rc.tif,3,,\r",
    ],
)
def test_class_tables_as_spreadsheets_save_them(path, text):
    path.write_bytes(text.encode())
    expected = {"file": ["d/a.tif", "b.tif"], "class": ["NA", "007"], "label": [1, 20]}
    assert read_class_table(path).to_dict("list") == expected


def test_a_no_break_space_makes_no_second_class(path):
    path.write_bytes("file,class\na,big cell\nb,big\xa0cell".encode())
    assert set(read_class_table(path)["class"]) == {"big cell"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no header row"),
        (b"file,kind\na,b", "no header row"),
        (b"file,class\n", "no row with a class"),
        (b"file,class\na,caf\xe9", "CSV UTF-8"),
        (b"file,class,Class\na,b,c", "several columns"),
        (b"file,class\na,b,c", "line 2, has more cells"),
        (b"file,class\n,b", "line 2, has a class but no file"),
        (b"file,class\na,b\na,c", "line 3, lists a again"),
        (b'file,class\na,"b\nc,d', "quotation mark"),
        (b"file,class,label\na,b,1.000", "line 2, has the label '1.000'"),
    ],
)
def test_unclear_class_tables_are_refused(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=rf"table\.csv.*{cause}"):
        read_class_table(path)
