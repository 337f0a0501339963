"""A histogram of codes for each region."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import as_image, check_size
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Frame, Regions
from mldcbp.descriptors import Descriptor, get_descriptor
from mldcbp.features.families.paper import CodeCounts
from mldcbp.features.measuring import collect, measure_regions


def region_histograms(
    image: Any,
    labels: Any,
    *,
    channel_axis: int | None = None,
    descriptor: str | Descriptor = "MLD-CBP",
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Count the histogram of the codes whose centres lie in each region.

    Parameters
    ----------
    image : (..., rows, columns) array
    labels : array of the image's shape, or list of Outline
        0 is background. Outlines may overlap, and count from 1.
    channel_axis : int, optional
        The axis of the channels, which are merged into grey.
    descriptor : str or Descriptor
        What to count.
    progress : callable, optional
        Called with (done, total). It may raise to stop the work.

    Returns
    -------
    DataFrame of (regions, bins)
        Indexed by label, and summed over a stack's planes. A region with no codes has zeros.

    Examples
    --------
    >>> labels = np.zeros((9, 9), int)
    >>> labels[3:6, 3:6] = 7
    >>> region_histograms(np.eye(9), labels).sum(axis=1).to_dict()
    {7: 18}
    """
    picture = as_image(image, channel_axis=channel_axis)
    every_axis = tuple(range(len(picture.shape) - 2))
    regions = replace(Regions.of(labels, picture), spanned_axes=every_axis)
    (frame,) = regions.frames()
    counts = count_codes(
        AnnotatedImage(picture, regions), frame, get_descriptor(descriptor), progress
    )
    return pd.DataFrame(counts, pd.Index(regions.objects(frame)["label"], name="label"), copy=False)


def count_codes(
    annotated: AnnotatedImage,
    frame: Frame,
    descriptor: Descriptor,
    progress: Progress | None = None,
) -> np.ndarray:
    """Make a row of counts for each object of a frame."""
    check_size(annotated.image, descriptor.reach)
    families = [CodeCounts(descriptor=descriptor)]
    measured = measure_regions(families, annotated, frame, progress=progress)
    (counts,) = collect(families, annotated.regions.objects(frame)["label"], measured)
    return counts.astype(np.int32 if counts.max(initial=0) < 2**31 else np.int64, copy=False)
