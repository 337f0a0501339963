"""Speed as a ratio to a peer in the same run: python tests/benchmarks/speed.py [DATA]

With the data folder, the photograph is a real texture mosaic and the dark image a real
fluorescence image; without it, both come from scikit-image.
"""

import itertools
import os
import subprocess
import sys
import timeit
from importlib.util import find_spec
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import skimage.data
from skimage.feature import local_binary_pattern
from skimage.measure import regionprops_table

import mldcbp

SIDE = 2048


def seconds(function, repeat=40):
    function()  # compiles
    return min(timeit.repeat(function, number=1, repeat=repeat))


def report(name, ours, peer):
    print(
        f"{name:<58}{1000 * ours:>10.2f} ms{1000 * peer:>10.1f} ms{peer / ours:>9.2f}×", flush=True
    )


def tiled(image):
    return np.tile(image, (6, 6))[:SIDE, :SIDE].copy()


def peer_lbp(image):
    return np.bincount(local_binary_pattern(image, 8, 1).astype(np.uint8).ravel(), minlength=256)


def histograms(photograph, dark):
    peers = {}
    for name, image in {
        "uint8": photograph,
        "uint16": photograph.astype(np.uint16) * 257,
        "float32": photograph.astype(np.float32) / 255,
        "mostly black, uint16": dark.astype(np.uint16),
    }.items():
        peers[name] = seconds(lambda image=image: peer_lbp(image), 5)
        report(
            f"histogram, {name}", seconds(lambda image=image: mldcbp.histogram(image)), peers[name]
        )
    peer, ours = peers["uint8"], seconds(lambda: mldcbp.histogram(photograph))
    report("histogram, uint8, against a plain copy", ours, seconds(photograph.copy))
    os.environ["MLDCBP_THREADS"] = "1"
    report("histogram, uint8, one thread", seconds(lambda: mldcbp.histogram(photograph)), peer)
    del os.environ["MLDCBP_THREADS"]

    crops = [photograph[at : at + 64, :64].copy() for at in range(0, SIDE, 64)]
    each = [
        seconds(lambda f=f: [f(crop) for crop in crops]) / len(crops)
        for f in (mldcbp.histogram, peer_lbp)
    ]
    report("histogram, one 64×64 crop", *each)

    rows, columns = np.indices(photograph.shape)
    discs = (rows // 32 * 64 + columns // 32 + 1) * (
        np.hypot(rows % 32 - 15.5, columns % 32 - 15.5) < 14
    )
    report(
        "region_histograms, 4,096 objects",
        seconds(lambda: mldcbp.region_histograms(photograph, discs)),
        peer,
    )

    lbp = seconds(lambda: mldcbp.histogram(photograph, descriptor="LBP"))
    report("our LBP", lbp, peer)
    if find_spec("mahotas"):
        import mahotas.features

        report(
            "our LBP, against mahotas",
            lbp,
            seconds(lambda: mahotas.features.lbp(photograph, 1, 8), 2),
        )
    if find_spec("fastlbp"):
        from fastlbp.lbp import uniform_lbp_uint8

        report(
            "our LBP, against fastlbp",
            lbp,
            seconds(lambda: np.bincount(uniform_lbp_uint8(photograph, 8, 1).ravel()), 3),
        )


def predictions(photograph, data):
    def report_images(name, images):
        model = mldcbp.TextureClassifier(channel_axis=-1).fit(images[:8], list("ab" * 4))
        greys = [np.atleast_3d(image)[..., 0].copy() for image in images]
        peer = seconds(lambda: [local_binary_pattern(grey, 8, 1) for grey in greys], 3)
        report(f"predict, {name}", seconds(lambda: model.predict(images), 10), peer)
        one = seconds(lambda: model.predict(images[:1]))
        report("predict, one of those", one, peer / len(images))

    corners = itertools.product(range(0, SIDE - 512, 400), repeat=2)
    report_images("16 of 512×512, grey", [photograph[y:, x:][:512, :512] for y, x in corners])
    if not data:
        return
    report_images("100 RGB tiles", list(mldcbp.load_dataset(Path(data, "kather")).images[::8]))

    folder = Path(data, "objects", "consep")
    image, labels = (iio.imread(folder / part / "test_01.png") for part in ("images", "labels"))
    classes = {label: label % 3 for label in np.unique(labels)[1:61].tolist()}
    model = mldcbp.TextureClassifier(channel_axis=-1).fit_regions(image, labels, classes)
    shape = "area", "perimeter", "axis_major_length", "axis_minor_length", "solidity"
    measures = *shape, "intensity_mean", "intensity_std"
    report(
        "predict_regions, 865 nuclei, against regionprops_table",
        seconds(lambda: model.predict_regions(image, labels), 10),
        seconds(lambda: regionprops_table(labels, image, measures), 5),
    )


def main(data=None):
    if data:
        image = iio.imread(Path(data, "mosaics", "images", "000.png"))
        dark = iio.imread(min(Path(data, "cho", "giantin").iterdir()))
    else:
        image, dark = skimage.data.gravel(), skimage.data.hubble_deep_field()[..., 0] // 16
    print(f"{'':<58}{'ours':>13}{'peer':>13}{'ratio':>10}")
    histograms(tiled(image), tiled(dark))
    predictions(tiled(image), data)
    start = [[sys.executable, "-m", "mldcbp.cli", "--help"], [sys.executable, "-c", "import numpy"]]
    report(
        "mldcbp --help, against importing numpy",
        *(seconds(lambda c=c: subprocess.check_output(c), 5) for c in start),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
