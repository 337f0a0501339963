import errno
import os
from pathlib import Path

import pytest

from mldcbp.core.atomic import check_target, replacing
from mldcbp.core.messages import Message, Option


def failing(number):
    def fail(path, *_):
        raise OSError(number, os.strerror(number), str(path))

    return fail


@pytest.mark.parametrize("inside", ["", "chunk"])
def test_the_old_result_survives_a_failed_last_rename(tmp_path, monkeypatch, inside):
    def write(path, text):
        (path / inside).parent.mkdir(exist_ok=True)
        (path / inside).write_text(text)

    target = tmp_path / "result"
    write(target, "old")
    monkeypatch.setattr(Path, "replace", failing(errno.EACCES))  # as Windows does if it is open
    refusal = pytest.raises(PermissionError, match="result could not be written: it is open")
    with refusal, replacing(target, overwrite=True) as draft:
        write(draft, "new")
    assert ((target / inside).read_text(), list(tmp_path.iterdir())) == ("old", [target])


@pytest.mark.parametrize(("number", "cause"), [(errno.ENOSPC, "full"), (errno.EROFS, "read-only")])
def test_the_disk_is_named_as_the_cause(tmp_path, number, cause):
    refusal = pytest.raises(OSError, match=f"a.csv could not be written: the disk is {cause}")
    with refusal, replacing(tmp_path / "a.csv", overwrite=False) as draft:
        failing(number)(draft)
    assert not list(tmp_path.iterdir())


def test_an_input_that_cannot_be_read_is_not_blamed_on_the_result(tmp_path):
    refusal = pytest.raises(PermissionError, match=r"input\.tif")
    with refusal, replacing(tmp_path / "a.csv", overwrite=False):
        failing(errno.EACCES)(tmp_path / "input.tif")


def test_a_file_that_another_program_holds_is_refused_before_any_work(tmp_path, monkeypatch):
    (tmp_path / "a.csv").touch()
    monkeypatch.setattr(Path, "open", failing(errno.EACCES))
    with pytest.raises(PermissionError, match="open in another program"):
        check_target(tmp_path / "a.csv", overwrite=True)


def test_a_draft_lies_in_a_folder_with_the_usual_permissions(tmp_path):
    (tmp_path / "usual").mkdir()
    with replacing(tmp_path / "a.csv", overwrite=False) as draft:
        assert draft.parent.stat().st_mode == (tmp_path / "usual").stat().st_mode
        draft.touch()


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    target = tmp_path / "a.csv"
    with pytest.raises(FileExistsError) as caught, replacing(target, overwrite=False) as draft:
        draft.write_text("ours")
        target.write_text("theirs")
    assert target.read_text() == "theirs"
    assert Option("overwrite", True) in Message.of(caught.value).parts
