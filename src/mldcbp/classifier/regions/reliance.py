"""What a fitted model relies on, judged by how far each part moves its decisions."""

import numpy as np

from mldcbp.classifier.regions.head import Block
from mldcbp.features.families.levels import LevelEmbedding

# So many of a block's examples stand for all.
_SAMPLE = 64
# A level is relied on if it moves some decision by the second number when it is multiplied or
# divided by the first. That is about where a few cells in a hundred change their class.
_GAIN, _NOTICEABLE = 3, 0.08


def influence(block: Block, gamma: float) -> float:
    """Measure how much a block's part of the decisions varies among its examples."""
    return float(_pull(block, gamma, _sample(block)).std(axis=0).mean())


def level_influences(block: Block, gamma: float) -> np.ndarray:
    """Share out the influence of a block of levels by what levelling each channel changes."""
    vectors = _sample(block)
    shifts = _shifts(block, gamma, vectors, np.zeros_like(vectors)).mean(axis=(1, 2))
    return np.asarray(influence(block, gamma) * shifts / max(shifts.sum(), 1e-30))


def decisive_levels(block: Block, gamma: float) -> np.ndarray:
    """Mark the channels of a block of levels whose gain would change some answers."""
    assert isinstance(block.embedding, LevelEmbedding)
    vectors = _sample(block)
    changed = (block.embedding.at_gain(vectors, gain) for gain in (_GAIN, 1 / _GAIN))
    shifts = np.array([_shifts(block, gamma, vectors, other) for other in changed])
    return np.asarray(shifts.max(axis=(0, 2, 3)) > _NOTICEABLE)


def _sample(block: Block) -> np.ndarray:
    vectors = block.metric.vectors
    return np.asarray(vectors[:: len(vectors) // _SAMPLE + 1] + block.metric.centre)


def _shifts(block: Block, gamma: float, vectors: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """Measure the (channels, classes, classes) mean shift when one channel at a time changes."""
    before = _pull(block, gamma, vectors)
    one_changed = (np.where(is_one, changed, vectors) for is_one in np.eye(vectors.shape[1]))
    return np.array([abs(_pull(block, gamma, one) - before).mean(axis=0) for one in one_changed])


def _pull(block: Block, gamma: float, vectors: np.ndarray) -> np.ndarray:
    """Compute a block's part of the decisions for its sample, as if those were no examples."""
    kernel = np.exp(-gamma / block.scales[0] * block.metric.measure(vectors)[0])
    own = np.arange(0, kernel.shape[1], kernel.shape[1] // _SAMPLE + 1)
    kernel[np.arange(len(own)), own] = kernel.mean(axis=1)
    return np.asarray(block.weights * block.svm.decisions(kernel))
