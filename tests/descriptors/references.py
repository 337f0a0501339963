"""The rival descriptors from their definitions: slow, plain and sharing no code with the package.

Each reference takes the `Pixel` to encode and the descriptor's parameters, and returns a code
per plane. Images hold whole 8-bit grey levels, and the arithmetic is exact where it can be.
"""

import cmath
import math
import statistics
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import combinations, combinations_with_replacement, pairwise, product

import numpy as np

E, NE, N, NW = (0, 1), (-1, 1), (-1, 0), (-1, -1)
W, SW, S, SE = (0, -1), (1, -1), (1, 0), (1, 1)
CENTRE = (0, 0)
COMPASS = [E, NE, N, NW, W, SW, S, SE]
FROM_TOP_LEFT = [NW, N, NE, E, SE, S, SW, W]


@dataclass(frozen=True)
class Pixel:
    image: tuple[tuple[int, ...], ...]
    row: int
    column: int

    def moved(self, offset):
        return Pixel(self.image, self.row + offset[0], self.column + offset[1])

    def read(self, offsets):
        return [self.moved(offset).value for offset in offsets]

    @property
    def value(self):
        return self.image[self.row][self.column]

    @property
    def ring(self):
        return self.read(COMPASS)

    def circle(self, radius):
        """Eight interpolated samples less the centre, rid of rounding error."""
        differences = []
        for p in range(8):
            y = round(-radius * math.sin(math.tau * p / 8), 14)
            x = round(radius * math.cos(math.tau * p / 8), 14)
            corners = product({math.floor(y), math.ceil(y)}, {math.floor(x), math.ceil(x)})
            sample = sum(
                (1 - abs(y - v)) * (1 - abs(x - u)) * self.moved((v, u)).value for v, u in corners
            )
            differences.append(round(sample - self.value, 8))
        return differences


def interior(image, reach):
    rows, columns = (range(reach, len(side) - reach) for side in (image, image[0]))
    return [Pixel(image, row, column) for row in rows for column in columns]


def reference_codes(name, image, reach, **parameters):
    """As (planes, rows, columns), without the border of `reach` pixels."""
    pixels = interior(tuple(map(tuple, image.tolist())), reach)
    codes = [REFERENCES[name](pixel, **parameters) for pixel in pixels]
    return np.transpose(codes).reshape(-1, *(side - 2 * reach for side in image.shape))


def number(bits):
    """Lowest bit first."""
    return sum(2**p for p, bit in enumerate(bits) if bit)


def lbp(pixel):
    return [number(g >= pixel.value for g in pixel.read(FROM_TOP_LEFT))]


def nlbp(pixel, distance):
    g = pixel.read(FROM_TOP_LEFT)
    return [number(g[p] >= g[(p + distance) % 8] for p in range(8))]


def dlbp(pixel, angle):
    y, x = -round(math.sin(math.radians(angle))), round(math.cos(math.radians(angle)))
    line = pixel.read((k * y, k * x) for k in (-4, -3, -2, -1, 1, 2, 3, 4))
    return [number(g >= pixel.value for g in line)]


def dbc(pixel, angle):
    towards = {0: W, 45: NE, 90: N, 135: NW}[angle]
    places = [pixel.moved(offset) for offset in (CENTRE, W, NW, N, NE, E, SE, S, SW)]
    return [number(at.value - at.moved(towards).value > 0 for at in reversed(places))]


def elgs(pixel):
    horizontal = [CENTRE, NW, SW, CENTRE, E, (-1, 2), (1, 2), E, CENTRE]
    vertical = [(column, -row) for row, column in horizontal]
    walks = [pairwise(pixel.read(walk)) for walk in (horizontal, vertical)]
    return [number([left >= reached for left, reached in walk][::-1]) for walk in walks]


def lndp(pixel):
    g = pixel.ring
    return [number((g[p - 1] - g[p]) * (g[(p + 1) % 8] - g[p]) >= 0 for p in range(8))]


def ternary(differences, threshold):
    signs = [1 if d >= threshold else -1 if d <= -threshold else 0 for d in differences]
    return [number(sign == 1 for sign in signs), number(sign == -1 for sign in signs)]


def ltp(pixel, threshold):
    return ternary([g - pixel.value for g in pixel.ring], threshold)


def aeltp(pixel, threshold):
    means = [Fraction(sum(pixel.moved(offset).ring), 8) for offset in COMPASS]
    return ternary([mean - pixel.value for mean in means], threshold)


def altp(pixel, k):
    return ltp(pixel, Fraction(str(k)) * pixel.value)


def csaltp(pixel, k):
    g = pixel.ring
    return ternary([g[i] - g[i + 4] for i in range(4)], Fraction(str(k)) * pixel.value)


def xcs_lbp(pixel):
    g, c = pixel.ring, pixel.value
    return [number(g[i] - g[i + 4] + c + (g[i] - c) * (g[i + 4] - c) >= 0 for i in range(4))]


def drlbp(pixel):
    differences = pixel.circle(1)
    dominant = max(range(8), key=lambda p: abs(differences[p]))
    return [sum(2 ** ((p - dominant) % 8) for p in range(8) if differences[p] >= 0)]


UNIFORM = [code for code in range(256) if sum(a != b for a, b in pairwise(f"{code:08b}")) <= 2]


def msjlbp(pixel):
    codes = []
    for inner, outer in combinations([[d >= 0 for d in pixel.circle(r)] for r in (1, 2, 3)], 2):
        turns = [number(inner[turn:] + inner[:turn]) for turn in range(8)]
        turn = turns.index(max(turns))
        turned = number(outer[turn:] + outer[:turn])
        riu2 = sum(inner) if number(inner) in UNIFORM else 9
        codes.append(59 * riu2 + (UNIFORM.index(turned) if turned in UNIFORM else 58))
    return codes


def ldn(pixel):
    g = pixel.ring
    kirsch = [
        sum((5 if abs(k) <= 1 else -3) * g[(p + k) % 8] for k in range(-3, 5)) for p in range(8)
    ]
    ranked = sorted(range(8), key=lambda p: -kirsch[p])
    pairs = [(i, j) for i in range(8) for j in range(8) if i != j]
    return [pairs.index((ranked[0], ranked[-1]))]


def loop(pixel):
    n = pixel.read([NW, N, NE, W, E, SW, S, SE])
    weighted = [k * g for k, g in zip((-3, 5, 5, 5, -3, 5, 5, 5), n, strict=True)]
    order = sorted(range(8), key=weighted.__getitem__)
    return [sum(2 ** order[t] for t in range(8) if n[t] >= pixel.value)]


LPQ_WINDOW = list(product((-1, 0, 1), repeat=2))


@cache
def lpq_matrices():
    rows = []
    for vertical, horizontal in [(0, 1 / 3), (1 / 3, 0), (1 / 3, 1 / 3), (1 / 3, -1 / 3)]:
        wave = [cmath.exp(-1j * math.tau * (vertical * v + horizontal * u)) for v, u in LPQ_WINDOW]
        rows += [[z.real for z in wave], [z.imag for z in wave]]
    fourier = np.array(rows)
    correlation = [[0.9 ** math.dist(a, b) for a in LPQ_WINDOW] for b in LPQ_WINDOW]
    nudge = np.diag([1 + k * 1e-6 for k in range(7, -1, -1)])
    _, vectors = np.linalg.eigh(nudge @ fourier @ correlation @ fourier.T @ nudge)
    return fourier, np.array([v * np.sign(max(v, key=abs)) for v in vectors.T[::-1]])


def lpq(pixel):
    fourier, whitening = lpq_matrices()
    z = whitening @ fourier @ pixel.read((-v, -u) for v, u in LPQ_WINDOW)
    rounding = 1e-9 * max(1, sum(abs(g - pixel.value) for g in pixel.ring))
    return [number(z > rounding)]


def wld(pixel, alpha=3, beta=5):
    g, c = pixel.ring, pixel.value
    excitation = math.degrees(math.atan2(alpha * (sum(g) - 8 * c), c + beta))
    e = min(math.floor(round((excitation + 90) / 1.5, 9)), 119)
    t = round(math.degrees(math.atan2(g[4] - g[0], g[6] - g[2])) / 45) % 8
    return [160 * (e // 20) + 20 * t + e % 20]


def mean_and_median(values):
    return Fraction(sum(values), len(values)), statistics.median(values)


def lccmsp(pixel):
    g, c = pixel.ring, pixel.value
    pairs = [(g[p], g[(p + 2) % 8]) for p in range(8)]
    pairs += [mean_and_median([*g, c]), mean_and_median([v for row in pixel.image for v in row])]
    return [number(a >= c <= b for a, b in pairs), number(a <= c >= b for a, b in pairs)]


def plane_mean(pixel):
    return mean_and_median([v for row in pixel.image for v in row])[0]


def ralbgc(pixel):
    g, c = pixel.ring, pixel.value
    triples = [(g[p - 1], g[p], g[(p + 1) % 8]) for p in range(8)]
    triples.append((mean_and_median([*g, c])[0], c, plane_mean(pixel)))
    return [number(a > x < b for a, x, b in triples), number(a <= x >= b for a, x, b in triples)]


def arcs_lbp(pixel):
    g, c = pixel.ring, pixel.value
    mean, median = mean_and_median([*g, c])
    pairs = [(g[p], g[p + 4]) for p in range(4)] + [
        (v, v) for v in (mean, plane_mean(pixel), median)
    ]
    return [number(a >= c <= b for a, b in pairs), number(a <= c >= b for a, b in pairs)]


def dc(pixel):
    g, c = pixel.ring, pixel.value
    ranks = sorted(int(g[p] < c) + int(g[p + 4] < c) for p in range(4))
    every = sorted(combinations_with_replacement(range(3), 4))
    return [every.index(tuple(ranks)) + 15 * (c >= plane_mean(pixel))]


def local_level(pixel, alpha):
    return Fraction(sum(pixel.ring) + alpha * pixel.value, 8 + alpha)


def magnitudes(pixel, alpha):
    return [abs(local_level(pixel.moved(p), alpha) - local_level(pixel, alpha)) for p in COMPASS]


@cache
def crlbp_means(image, alpha):
    pixels = interior(image, 2)
    return (
        statistics.mean(m for pixel in pixels for m in magnitudes(pixel, alpha)),
        statistics.mean(local_level(pixel, alpha) for pixel in pixels),
    )


def crlbp(pixel, alpha=1):
    mean_magnitude, mean_level = crlbp_means(pixel.image, alpha)
    level = local_level(pixel, alpha)
    joint = [*(m >= mean_magnitude for m in magnitudes(pixel, alpha)), level >= mean_level]
    return [number(g >= level for g in pixel.ring), number(joint)]


REFERENCES = {
    "LBP": lbp,
    "nLBPd": nlbp,
    "dLBPa": dlbp,
    "DBC": dbc,
    "ELGS": elgs,
    "LNDP": lndp,
    "LTP": ltp,
    "AELTP": aeltp,
    "ALTP": altp,
    "CSALTP": csaltp,
    "XCS-LBP": xcs_lbp,
    "DRLBP": drlbp,
    "MSJLBP": msjlbp,
    "LDN": ldn,
    "LOOP": loop,
    "LPQ": lpq,
    "WLD": wld,
    "LCCMSP": lccmsp,
    "RALBGC": ralbgc,
    "ARCS-LBP": arcs_lbp,
    "DC": dc,
    "CRLBP-S-MxC": crlbp,
}
