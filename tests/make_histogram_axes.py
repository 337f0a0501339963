"""How src/mldcbp/features/histogram_axes.npy was made. Stored models need that file as it is.

Its first column is the mean folded histogram of 600 generated textures, and the others are the
principal axes of the histograms' roots. No real image enters, so no data set is favoured.
"""

import sys

import numpy as np
from scipy.ndimage import gaussian_filter

from mldcbp.features.families.texture import Texture
from mldcbp.features.pyramid import FOLDED_BINS

SIDE, AXES = 96, 32


def texture(random):
    """One or two fields of grain, spots, ridges or patches, with any width and direction."""
    down, across = np.meshgrid(*[np.fft.fftfreq(SIDE)] * 2, indexing="ij")
    total = 0
    for _ in range(random.integers(1, 3)):
        width = 2 ** random.uniform(-1, 3.5)
        stretch = 2 ** abs(random.normal(0, 1))
        turned = (across + 1j * down) * np.exp(-1j * random.uniform(0, np.pi))
        frequency = turned.real**2 * stretch + turned.imag**2 / stretch
        spectrum = np.fft.fft2(random.normal(size=(SIDE, SIDE)))
        field = np.fft.ifft2(spectrum * np.exp(-2 * (np.pi * width) ** 2 * frequency)).real
        field = (field - field.mean()) / field.std()
        forms = field, np.exp(field), abs(field), np.tanh(4 * (field - random.normal(0, 0.7)))
        form = forms[random.integers(len(forms))]
        total = total + form / form.std() * random.normal()
    noise = random.normal(0, 10 ** random.uniform(-2.5, -0.3), (SIDE, SIDE))
    return gaussian_filter(total / total.std(), 0.6) + noise


def histograms(count, seed):
    """As shares, for every scale and weighting of some textures."""
    random, whole = np.random.default_rng(seed), np.s_[0:SIDE, 0:SIDE]
    counts = [
        Texture().total(texture(random)[None].astype("f4"), None, whole) for _ in range(count)
    ]
    counts = np.reshape(counts, (-1, FOLDED_BINS))
    return counts / counts.sum(axis=1, keepdims=True)


if __name__ == "__main__":
    shares = histograms(600, seed=0)
    roots = np.sqrt(shares)
    axes = np.linalg.svd(roots - roots.mean(axis=0), full_matrices=False)[2][:AXES]
    np.save(sys.argv[1], np.column_stack([shares.mean(axis=0), axes.T]).astype(np.float32))
