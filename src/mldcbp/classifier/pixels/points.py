"""Random points of an image, measured so that a map's model can choose among them."""

import numpy as np

from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.pixels.strokes import SQUARE, pixel_features
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.columns import Columns
from mldcbp.core.image import check_size, is_lazy, missing_pixels
from mldcbp.core.messages import Refusal
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.regions import plane_name
from mldcbp.core.resampling import nearest_level, window_of
from mldcbp.core.tiles import cut
from mldcbp.features.pixels import PixelFeatures

# Of a slide or a volume, so many random squares are read, whatever its size.
_MOST_SQUARES = 64
_FEWEST_POINTS, _POINTS_PER_SQUARE = 400, 24


def random_points(
    spec: InputSpec,
    annotated: AnnotatedImage,
    random: np.random.Generator,
    progress: Progress | None,
) -> tuple[Columns, np.ndarray]:
    """Draw recorded pixels, inside the regions if there are any, and give their rows and features.

    A row's `stands_for` is the number of working pixels for which it was drawn.
    """
    features = pixel_features(spec)
    image = spec.for_map(spec.matching_channels(annotated.image))
    check_size(image, features.texture.reach)
    shape = spec.working_shape(image)
    level = nearest_level(image, shape)
    inside = None if annotated.regions.source is None else annotated.regions.resampled(shape)
    squares = [
        (plane, tile.box)
        for plane in image.plane_indices()
        for tile in cut(shape, 0, size=(SQUARE, SQUARE))
        if inside is None or len(inside.sections(plane).near(tile.box))
    ]
    chosen = [squares[n] for n in np.sort(random.permutation(len(squares))[:_MOST_SQUARES])]
    masks = [
        inside.sections(plane).covered(box)
        if inside
        else np.broadcast_to(True, [span.stop - span.start for span in box])
        for plane, box in chosen
    ]
    areas = np.array([np.count_nonzero(mask) for mask in masks], int)
    if not areas.sum():
        raise Refusal("None of its regions has an area inside the image. Choose others.")
    count = min(max(_FEWEST_POINTS, _POINTS_PER_SQUARE * len(chosen)), areas.sum())
    counts = random.multivariate_hypergeometric(areas, count)
    planes = []
    places = []
    windows = []
    for (plane, box), mask, number in zip(chosen, masks, counts, strict=True):
        if number:
            at = random.choice(np.flatnonzero(mask), number, replace=False)
            places.append(np.column_stack(np.divmod(at, mask.shape[1])) + [s.start for s in box])
            planes += [plane_name(plane)] * number
            windows.append((plane, features.needs(box, shape)))
    jobs = (
        (features, window_of(level[plane], shape, box), at - [span.start for span in box])
        for (plane, box), at in zip(windows, places, strict=True)
    )
    measured = run_jobs(_measure, jobs, len(windows), progress, remote=is_lazy(level))
    values, is_recorded = map(np.concatenate, zip(*measured, strict=True))
    pixels = ((np.vstack(places) + 0.5) * image.shape[-2:] / shape).astype(int)
    rows = {
        "plane": np.fromiter(planes, object if image.shape[3:] else int),
        "centroid_row": pixels[:, 0],
        "centroid_column": pixels[:, 1],
        "stands_for": np.full(count, areas.mean() * len(squares) / count),
        "annotated": np.full(count, "", object),
        "note": np.full(count, "", object),
    }
    return {name: column[is_recorded] for name, column in rows.items()}, values[is_recorded]


def _measure(
    features: PixelFeatures, pixels: np.ndarray, at: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    is_missing = np.broadcast_to(missing_pixels(pixels), pixels.shape)[:, *at.T].any(axis=0)
    return features.at(pixels, at // 2), np.asarray(~is_missing)
