"""The rivals of MLD-CBP against their definitions."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from descriptors.references import REFERENCES, reference_codes
from descriptors.samples import candidate_settings, encode, patchwork
from numpy.testing import assert_array_equal

from mldcbp.descriptors import REGISTRY, get_descriptor

MANUAL = Path(__file__).parents[2] / "docs" / "descriptors.md"
RIVALS = [name for name in REGISTRY if name != "MLD-CBP"]

EXAMPLE = np.array(
    [
        [44, 46, 30, 46, 39, 40, 43, 36, 50],
        [31, 35, 38, 41, 38, 32, 30, 30, 31],
        [33, 50, 34, 43, 45, 34, 35, 39, 35],
        [50, 33, 48, 46, 47, 32, 38, 43, 40],
        [43, 44, 43, 31, 43, 41, 48, 35, 37],
        [48, 33, 31, 37, 44, 32, 48, 37, 34],
        [41, 48, 48, 48, 36, 30, 46, 44, 46],
        [30, 30, 40, 37, 39, 49, 34, 41, 36],
        [36, 46, 33, 36, 32, 33, 35, 44, 42],
    ],
    np.uint8,
)
CODES_AT_THE_CENTRE = {
    "LBP": [35],
    "nLBPd": [106],
    "dLBPa": [132],
    "LTP": [12, 178],
    "AELTP": [0, 100],
    "LPQ": [40],
    "WLD": [136],
    "LDN": [14],
    "XCS-LBP": [15],
    "DRLBP": [68],
    "LOOP": [81],
    "LNDP": [215],
    "LCCMSP": [0, 928],
    "RALBGC": [146, 325],
    "ARCS-LBP": [4, 115],
    "DC": [23],
    "DBC": [98],
    "MSJLBP": [589, 589, 589],
    "CRLBP-S-MxC": [77, 153],
    "ALTP": [76, 179],
    "CSALTP": [13, 2],
    "ELGS": [90, 171],
}
SETTINGS = [
    *((name, setting) for name in RIVALS for setting in candidate_settings(REGISTRY[name])),
    ("DBC", {"angle": 0}),
    ("nLBPd", {"distance": 7}),
    ("AELTP", {"threshold": 0.5}),
    ("ALTP", {"k": 0.07}),
    ("WLD", {"alpha": 1, "beta": 0}),
    ("CRLBP-S-MxC", {"alpha": 8}),
]


def test_every_rival_has_a_reference_and_a_worked_example():
    assert set(RIVALS) == set(REFERENCES) == set(CODES_AT_THE_CENTRE)


@pytest.mark.parametrize("name", RIVALS)
def test_worked_example(name):
    assert encode(get_descriptor(name), EXAMPLE)[:, 4, 4].tolist() == CODES_AT_THE_CENTRE[name]


@pytest.mark.parametrize("name", REGISTRY)
def test_the_manual_is_up_to_date(name):
    descriptor, manual = get_descriptor(name), MANUAL.read_text(encoding="utf-8")
    row = next(line for line in manual.splitlines() if line.startswith(f"| {name} "))
    label, bins, reach, _, citation = (cell.strip() for cell in row.split("|")[1:-1])
    assert label.endswith("†") == bool(descriptor.assumed)
    assert bins == " + ".join(map(str, descriptor.bins))
    assert int(reach) == descriptor.reach
    assert citation == descriptor.citation


@pytest.mark.parametrize(("name", "setting"), SETTINGS, ids=str)
def test_kernel_equals_reference(name, setting):
    descriptor, image = get_descriptor(name, **setting), patchwork()
    reach = descriptor.reach
    codes = encode(descriptor, image)[:, reach:-reach, reach:-reach]
    assert_array_equal(codes, reference_codes(name, image, reach, **setting))


def test_altp_keeps_a_tie_whose_threshold_rounds_up():
    image = np.full((3, 3), 107, np.uint8)
    image[1, 1] = 100
    assert encode(get_descriptor("ALTP", k=0.07), image)[:, 1, 1].tolist() == [255, 0]


@pytest.mark.parametrize("name", ["LBP", "nLBPd", "dLBPa", "DBC", "ELGS", "LNDP"])
def test_order_alone_decides_the_plain_comparisons(name):
    descriptor, image = get_descriptor(name), patchwork()
    for same_order in image + np.uint64(2**63), image - np.int64(2**62), np.exp(image - 200.0):
        assert_array_equal(encode(descriptor, same_order), encode(descriptor, image))


def test_drlbp_is_invariant_to_a_quarter_turn():
    descriptor, image = get_descriptor("DRLBP"), np.random.default_rng(0).random((20, 20))
    turned = encode(descriptor, np.rot90(image))[0]
    assert_array_equal(turned, np.rot90(encode(descriptor, image)[0]))


@pytest.mark.parametrize(("coverage", "kept"), [(0.5, [200]), (0.85, [7, 200]), (0.9, [3, 7, 200])])
def test_drlbp_keeps_the_fewest_bins_that_exceed_the_coverage(coverage, kept):
    counts = np.zeros((2, 256), np.int64)
    counts[:, [3, 7, 9, 200]] = [[6, 0, 4, 50], [0, 30, 0, 10]]
    assert get_descriptor("DRLBP", coverage=coverage).kept_bins(counts).tolist() == kept


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("dLBPa", {"angle": 30}, "one of 0, 45, 90, 135, not 30"),
        ("nLBPd", {"distance": 1.5}, "one of 1, 2, 3, 4, 5, 6, 7, not 1.5"),
        ("LTP", {"threshold": 0}, "above 0, not 0"),
        ("DRLBP", {"coverage": 90}, "above 0 and below 1, not 90"),
    ],
)
def test_a_refusal_says_what_is_allowed(name, parameters, message):
    with pytest.raises(ValueError, match=message):
        get_descriptor(name, **parameters)


def test_numpy_parameters_become_plain_numbers():
    ltp = get_descriptor("LTP", threshold=np.int64(2), grey_level=np.float32(0.5))
    assert json.dumps(dataclasses.asdict(ltp)) == '{"grey_level": 0.5, "threshold": 2}'
    assert repr(get_descriptor("nLBPd", distance=2.0).distance) == "2"
