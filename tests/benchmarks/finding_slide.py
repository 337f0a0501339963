"""Time and memory of finding the nuclei of a slide: python tests/benchmarks/finding_slide.py DATA

The slide has 40,000×40,000 pixels. A disc that covers half of it is made of CoNSeP's fields, and
the rest is glass. Needs Linux, and 1 GB of temporary disk.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import imagecodecs
import imageio.v3 as iio
import numpy as np
import tifffile

import mldcbp

SIDE, TILE = 40_000, 992


def tiles(data):
    paths = sorted(Path(data, "objects/consep/images").glob("test_*"))
    fields = [iio.imread(path)[:TILE, :TILE].copy() for path in paths]
    glass = np.random.default_rng(0).normal(243, 1.5, (TILE, TILE, 3)).astype(np.uint8)
    glass, *fields = (imagecodecs.jpeg8_encode(tile, 85) for tile in (glass, *fields))
    across = -(-SIDE // TILE)
    for number, place in enumerate(np.ndindex(across, across)):
        is_tissue = np.hypot(*(np.array(place) / across - 0.5)) < 0.4
        yield fields[number % len(fields)] if is_tissue else glass


def main(data):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "slide.tif")
        layout = {"shape": (SIDE, SIDE, 3), "dtype": "u1", "tile": (TILE, TILE)}
        scale = {"resolution": (40_000, 40_000), "resolutionunit": "CENTIMETER"}
        tifffile.imwrite(path, tiles(data), compression="jpeg", bigtiff=True, **layout, **scale)
        start = time.perf_counter()
        labels = mldcbp.find_objects(mldcbp.read_image(path).image, segmenter="watershed")
        seconds = time.perf_counter() - start
        count = int(labels.max())
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(f"{count:,} nuclei in {seconds:.0f} s, with at most {megabytes:,.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
