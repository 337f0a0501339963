"""Files that declare enormous arrays are refused by a process that could not hold them."""

import io
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import roifile

STORED = Path(__file__).with_name("stored")
SCRIPT = """
import resource, sys
import mldcbp
from mldcbp.project.file import read_project

readers = mldcbp.load_model, read_project, mldcbp.read_rois
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**28,) * 2)
for read, path in zip(readers, sys.argv[1:]):
    try:
        read(path)
    except ValueError as error:
        print(type(error.__cause__).__name__, error)
"""


def with_enormous_arrays(source, target):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (2**29,)}
    )
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, header.getvalue() if name.endswith(".npy") else old.read(name))
    return target


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory the Linux way")
def test_enormous_declarations_are_refused(tmp_path):
    roi = bytearray(roifile.ImagejRoi.frompoints([(1, 1), (9, 1), (5, 9)]).tobytes())
    roi[16:22] = struct.pack(">Hi", 0, 2**31 - 1)  # the number of vertices
    (tmp_path / "a.roi").write_bytes(roi)
    names = "default-1.mldcbp", "examples-1.mldcbp-examples"
    paths = [
        *(with_enormous_arrays(STORED / name, tmp_path / name) for name in names),
        tmp_path / "a.roi",
    ]
    lines = subprocess.check_output([sys.executable, "-c", SCRIPT, *paths], text=True).splitlines()
    for line, path in zip(lines, paths, strict=True):
        assert path.name in line
        assert "MemoryError" not in line
