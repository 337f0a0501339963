"""An accuracy from random objects whose class was predicted before the user gave it."""

from typing import NamedTuple

import numpy as np

from mldcbp.evaluation.spot_check import Estimate

#: With fewer, the interval would span most of the scale.
FEWEST_FORECASTS = 10
# A model with a smaller share of the present examples says little about the present one.
_LEAST_SHARE_OF_EXAMPLES = 0.1
# Errors fall at most about with this power of the number of examples.
_LEARNING_POWER = 0.4
# Under this Cohen's κ the classes are not told apart, unless one class is nearly all there is.
_LEAST_KAPPA, _MOST_CHANCE = 0.15, 0.75


class Forecasts(NamedTuple):
    """A value for each object."""

    predicted: np.ndarray
    given: np.ndarray
    #: The examples that the model had then, as a share of those that it has now.
    shares_of_examples: np.ndarray

    @property
    def were_right(self) -> np.ndarray:
        return np.asarray(self.predicted == self.given)

    @property
    def are_near_chance(self) -> bool:
        """Whether they are hardly better than the same predictions in another order would be."""
        if len(self.given) < FEWEST_FORECASTS:
            return False
        chance = np.mean(self.predicted[:, None] == self.given)
        is_hard = chance < _MOST_CHANCE
        return bool(is_hard and self.were_right.mean() - chance < _LEAST_KAPPA * (1 - chance))

    def recent(self) -> "Forecasts":
        kept = self.shares_of_examples >= _LEAST_SHARE_OF_EXAMPLES
        return Forecasts(*(values[kept] for values in self))

    def accuracy(self) -> Estimate | None:
        """Wilson's interval, with its upper limit raised by what may have been learnt since."""
        if (count := len(self.were_right)) < FEWEST_FORECASTS:
            return None
        from scipy.stats import binomtest  # slow to import

        right = int(self.were_right.sum())
        low, high = binomtest(right, count).proportion_ci(method="wilson")
        errors_left = np.mean(self.shares_of_examples.clip(max=1) ** _LEARNING_POWER)
        return Estimate(right / count, float(low), float(1 - (1 - high) * errors_left))
