"""Memory while stepping through a folder: python tests/benchmarks/stepping.py

Each image has 2048×2048 pixels and 1,024 cells, and gets one example.
"""

import gc
import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from napari.components import ViewerModel

import mldcbp

sys.path.insert(0, str(Path(__file__).parents[1]))
from textures import cells


def main(count=200):
    with tempfile.TemporaryDirectory() as folder:
        image, labels, classes = cells((32, 32), 60)
        for number in range(count):
            pixels = image.astype(np.uint16) + number
            tifffile.imwrite(f"{folder}/{number}.tif", pixels)
            tifffile.imwrite(f"{folder}/{number}_mask.tif", labels, compression="zlib")
        space = mldcbp.workspace(viewer := ViewerModel())
        space.open_folder(folder)
        for number in range(1, count + 1):
            space.annotate(*viewer.layers[:2], {number: classes[number]})
            space.update(live=True)
            space.next_image()
            if number in {20, 100, count}:
                gc.collect()
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                print(f"{number} images: at most {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
