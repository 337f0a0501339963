"""Time and peak memory of the command line on large inputs: `python tests/benchmarks/scale.py`.

Needs Linux or macOS and 2 GB of temporary disk. Exits with 1 if a limit is not kept.
"""

import argparse
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

MOST_MEGABYTES = 1000
#: What a batch may hold for each further file: its name and its paths, but none of its pixels.
MOST_KILOBYTES_PER_FILE = 2
REGION_PITCH = 63  # 100,000 regions fit into 20,000×20,000 pixels, and many straddle tiles
CHUNK = 1024


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def run(*arguments):
    start = time.perf_counter()
    command = [sys.executable, "-m", "mldcbp.cli", *map(str, arguments), "--json"]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e6)


def generate(folder, sizes, batches):
    import imageio.v3
    import numpy as np
    import zarr

    sys.path.insert(0, str(Path(__file__).parents[1]))
    from textures import BLURS, cells, image_set, mosaic, texture

    from mldcbp import TextureClassifier

    TextureClassifier().fit_regions(*cells(diameter=50)).save(folder / "regions.mldcbp")
    image, _, scribbles = mosaic(384)
    TextureClassifier().fit_scribbles(image, scribbles).save(folder / "map.mldcbp")
    images, classes = image_set(per_class=10, shape=(64, 64))
    TextureClassifier().fit(images, classes).save(folder / "images.mldcbp")

    for count in batches:
        (folder / f"batch{count}").mkdir()
        for n in range(count):
            imageio.v3.imwrite(folder / f"batch{count}/{n}.png", images[n % len(images)])

    patterns = [texture(name, (CHUNK, CHUNK)).astype(np.uint16) * 16 for name in BLURS]
    for side, regions in sizes.items():
        layout = {"shape": (side, side), "chunks": (CHUNK, CHUNK)}
        pixels = zarr.create_array(folder / f"image{side}.zarr", dtype="uint16", **layout)
        labels = zarr.create_array(folder / f"labels{side}.zarr", dtype="uint32", **layout)
        across = side // REGION_PITCH
        for down, right in np.ndindex(pixels.cdata_shape):
            box = tuple(slice(n * CHUNK, min((n + 1) * CHUNK, side)) for n in (down, right))
            (row, y), (column, x) = (np.divmod(at, REGION_PITCH) for at in np.ogrid[box])
            ids = row * across + column + 1
            inside = (np.hypot(y - 31, x - 31) <= 25) & (column < across) & (ids <= regions)
            pixels[box] = patterns[(down + right) % 3][: y.size, : x.size]
            labels[box] = ids * inside


def jobs(folder, side):
    image, labels = folder / f"image{side}.zarr", folder / f"labels{side}.zarr"
    table = ["-o", folder / "rows.csv", "--overwrite"]
    return {
        "Histogram": ["features", image, *table],
        "Regions": ["predict", folder / "regions.mldcbp", image, "--regions", labels, *table],
        "Map": ["map", folder / "map.mldcbp", image, "-o", folder / "map.zarr", "--overwrite"],
    }


def measure(job, size, arguments):
    cost = run(*arguments)
    figures = f"{cost.seconds:.1f} s | {cost.cpu_seconds:.1f} s | {cost.megabytes:.0f} MB"
    print(f"| {job} | {size} | {figures} |", flush=True)
    return cost


def broken_limits(folder, sizes, batches):
    start_up, small, large = sizes  # the first is so small that it shows the cost of starting
    for job, arguments in jobs(folder, start_up).items():
        run(*arguments)  # fills numba's cache
        costs = [measure(job, f"{side:,}×{side:,}", jobs(folder, side)[job]) for side in sizes]
        if job == "Regions":
            assert (folder / "rows.csv").read_bytes().count(b"\n") == sizes[large] + 1
        if costs[-1].megabytes >= MOST_MEGABYTES:
            yield f"{job} needs {MOST_MEGABYTES} MB or more."
        # CPU time, because other programs may share the cores.
        if costs[-1].cpu_seconds / costs[-2].cpu_seconds > (large / small) ** 2:
            yield f"{job} takes time that grows faster than the area."
    few, many = (
        measure(
            "Files",
            f"{n:,} of 64×64",
            ["predict", folder / "images.mldcbp", folder / f"batch{n}", "-o", folder / f"{n}.csv"],
        )
        for n in batches
    )
    if 1000 * (many.megabytes - few.megabytes) > MOST_KILOBYTES_PER_FILE * batches[-1]:
        yield "A batch's memory grows with its files."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=20_000, help="of the large image, in pixels")
    parser.add_argument("--files", type=int, default=10_000, help="in the large batch")
    options = parser.parse_args()
    sides = 256, round(options.side / math.sqrt(10)), options.side
    sizes = {side: min(round(side**2 / 4000), (side // REGION_PITCH) ** 2) for side in sides}
    batches = options.files // 10, options.files
    with tempfile.TemporaryDirectory(prefix="mldcbp-scale-") as name:
        # In another process, because a child's peak memory starts from its parent's.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(generate, (Path(name), sizes, batches))
        print("| Job | Input | Time | CPU time | Peak memory |\n|---|---|---|---|---|")
        broken = list(broken_limits(Path(name), sizes, batches))
    sys.exit("\n".join(broken) or None)


if __name__ == "__main__":
    main()
