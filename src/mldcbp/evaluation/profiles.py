"""What each class is, channel by channel, and what a model makes of the channels."""

import numpy as np
import pandas as pd

from mldcbp.classifier.examples import Examples
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.features.families.levels import Levels
from mldcbp.features.family import has_features

# A class whose mean lies so many deviations from that of all classes gets the full colour.
_FULL_COLOUR = 2
_LOW, _HIGH = (49, 116, 196), (222, 84, 45)
_MOST_NAMED = 6


def class_profiles(examples: Examples) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The mean of each channel (down) in the examples of each class (across), and its score.

    A score is a mean's distance from those of the other classes, in deviations of the examples.
    The channels that differ most come first.
    """
    labels = examples.spec.channel_labels
    levels = pd.DataFrame(examples.brightness[:, len(labels) : 2 * len(labels)], columns=labels)
    for family, values in zip(examples.spec.families, examples.features, strict=True):
        if isinstance(family, Levels) and family.cytoplasm:
            around = np.where(has_features(values)[:, None], values[:, : len(labels)], np.nan)
            levels[[f"{label}, cytoplasm" for label in labels]] = around
    means = levels.groupby(examples.classes).mean()
    scores = ((means - means.mean()) / levels.std(ddof=0).replace(0, np.inf)).T.fillna(0)
    order = scores.var(axis=1).sort_values(ascending=False, kind="stable").index
    return means.T.loc[order], scores.loc[order]


def heat_colour(score: float) -> tuple[int, int, int, float]:
    """Red, green and blue up to 255, and an opacity up to 1."""
    return *(_HIGH if score > 0 else _LOW), min(abs(score) / _FULL_COLOUR, 1) * 0.85


def describe_levels(model: TextureClassifier) -> str:
    """A sentence, if the model relies on absolute levels."""
    if not (names := model.level_channels_):
        return ""
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    which = f" of {', '.join(names[:_MOST_NAMED])}{more}" if model.input_spec_.channels > 1 else ""
    return (
        f"The model relies on the absolute brightness{which}, so all images must be stained and "
        "exposed alike."
    )
