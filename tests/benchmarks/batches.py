"""What folders cost, as ratios in one run: python tests/benchmarks/batches.py

Times are of the processor, over all threads, and the least of several runs.
"""

import tempfile
import time
import timeit
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import tifffile

import mldcbp


def seconds(function, repeat):
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=repeat))


def small_images(folder):
    pixels = np.random.default_rng(0).integers(0, 256, (1000, 64, 64), np.uint8)
    model = mldcbp.TextureClassifier().fit(
        [*pixels[:10], *np.sort(pixels[:10])], [0] * 10 + [1] * 10
    )
    paths = [folder / f"{n}.png" for n in range(len(pixels))]
    for path, image in zip(paths, pixels, strict=True):
        iio.imwrite(path, image)
    jobs = {
        "imread, then predict": lambda: model.predict([iio.imread(path) for path in paths]),
        "predict_files": lambda: mldcbp.predict_files(model, folder),
        "predict_files to a file": lambda: mldcbp.predict_files(
            model, folder, output=folder / "out.csv", overwrite=True
        ),
    }
    least = np.min([[seconds(job, 1) for job in jobs.values()] for _ in range(7)], axis=0)
    for name, own in zip(jobs, least, strict=True):
        print(f"1,000 PNGs, {name}: {own:.2f} s, {least[0] / own:.2f}× as fast")


def listing(folder, files):
    """Half are images and half their masks, in wells that all have the same few names."""
    tifffile.imwrite(folder / "one.tif", np.zeros((8, 8), np.uint8))
    tiff = (folder / "one.tif").read_bytes()
    names = [f"plate{n // 960}/well{n // 10 % 96}/field{n % 10}" for n in range(files // 2)]
    for name in names:
        for path in (folder / f"images/{name}.tif", folder / f"masks/{name}_mask.tif"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(tiff)
    (folder / "t.csv").write_text("file,class\n" + "".join(f"{name},a\n" for name in names))
    options = {"regions": folder / "masks", "table": folder / "t.csv"}
    return seconds(lambda: mldcbp.list_folder(folder / "images", **options), 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        small_images(Path(scratch))
    times = []
    for count in (5_000, 50_000):
        with tempfile.TemporaryDirectory() as scratch:
            times.append(listing(Path(scratch), count))
        print(f"listing and matching {count:,} files: {times[-1]:.2f} s")
    print(f"ten times the files take {times[1] / times[0]:.1f} times as long")
