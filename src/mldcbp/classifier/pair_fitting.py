"""An SVM for each two classes, each on its own weighted sum of the blocks' kernels."""

from itertools import combinations, pairwise

import numpy as np

from mldcbp.classifier.svm import PairwiseSVM

# A distant third class shrinks a block's distances between two others. Its kernel is then scaled
# up to this variance within the two, which is under half of what it would have without that class.
_LEAST_VARIANCE, _LARGEST_GAIN = 0.16, 10


def fit_pairs(
    kernels: np.ndarray,
    known: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    penalty: float,
) -> tuple[list[PairwiseSVM], np.ndarray]:
    """Each block's part of the decisions, and the intercepts for their weighted mean.

    Parameters
    ----------
    kernels : (blocks, examples, examples) array
        0 for an example of which the block measures nothing.
    known : (blocks, examples) array of bool
    weights : (blocks, classes, classes) array
        They add up to 1 for each two classes.
    targets : (examples,) array
        In rising order.
    penalty : float
    """
    classes = weights.shape[1]
    spans = [slice(*ends) for ends in pairwise(np.searchsorted(targets, np.arange(classes + 1)))]
    members = known[:, :, None] * np.eye(classes, dtype=np.float32)[targets]
    members /= np.maximum(members.sum(axis=1, keepdims=True), 1)
    to_classes = kernels @ members

    duals = np.zeros(members.shape)
    offsets = np.zeros(weights.shape)
    intercepts = np.zeros((classes, classes))
    for first, second in combinations(range(classes), 2):
        rows = np.r_[spans[first], spans[second]]
        pair = [first, second]
        # Kernels are centred midway between the two classes. An example that a block does not
        # measure then lies there, and so favours neither.
        middle = members[:, rows[:, None], pair].mean(axis=2)
        to_middle = to_classes[:, rows[:, None], pair].mean(axis=2)
        middle_length = np.sum(middle * to_middle, axis=1)
        gains = (_LEAST_VARIANCE / np.maximum(1 - middle_length, 1e-6)).clip(1, _LARGEST_GAIN)
        factors = (weights[:, first, second] * gains).astype(np.float32)
        kernel = np.block(
            [
                [np.einsum("b,bij->ij", factors, kernels[:, spans[a], spans[b]]) for b in pair]
                for a in pair
            ]
        )
        is_known = known[:, rows].astype(np.float32)
        shift = (to_middle - middle_length[:, None] / 2 * is_known).T * factors @ is_known
        kernel -= shift + shift.T

        is_second = (targets[rows] == second).astype(int)
        svm = PairwiseSVM.fit(kernel, is_second, penalty).balanced(kernel, fully=True)
        signs = 1 - 2 * is_second
        pair_duals = is_known * svm.weights.sum(axis=1) * signs
        pair_duals = gains[:, None] * (pair_duals - middle * pair_duals.sum(axis=1, keepdims=True))
        duals[:, rows, np.where(is_second, first, second)] = pair_duals * signs
        offsets[:, first, second] = -np.sum(pair_duals * to_middle, axis=1)
        intercepts[first, second] = svm.intercepts[0, 1]
    parts = [
        PairwiseSVM(targets[rows], block_duals[rows], block_offsets - block_offsets.T)
        for rows, block_duals, block_offsets in zip(known, duals, offsets, strict=True)
    ]
    return parts, intercepts - intercepts.T
