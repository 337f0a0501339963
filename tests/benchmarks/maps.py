"""Maps beside the usual pixel classifier: `python tests/benchmarks/maps.py DATA [PART ...]`.

The parts are slide, accuracy, folders, areas, gain, magnification, glass and speed. DATA holds the
folders maps, mosaics, kather and formats; docs/accuracy.md names their sources. Exits with 1 if a
target is missed.
"""

import itertools
import resource
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import imagecodecs
import imageio.v3 as iio
import numpy as np
import pandas as pd
import tifffile
from napari.components import ViewerModel
from scipy.ndimage import distance_transform_edt, gaussian_filter
from skimage.draw import disk
from skimage.feature import multiscale_basic_features
from skimage.transform import downscale_local_mean, rescale
from sklearn.ensemble import RandomForestClassifier

import mldcbp
from mldcbp.io.maps import write_map
from mldcbp.results.checks import AreaCheck

DATA = Path(sys.argv[1] if sys.argv[1:] else ".")
#: The least score in %, each image from its own strokes.
TARGETS = {"vnc": 50, "wsss4luad": 62.5, "mosaics": 97}
FOLDER_TARGETS = {"wsss4luad": 68, "vnc": 57, "nasa_super": 73}
SLIDE_SHAPE, SLIDE_TILE, SLIDE_BLOCK = (65_000, 78_000), 512, 8192
MOST_MEGABYTES = 2000

SCRATCH = tempfile.TemporaryDirectory()
#: A workspace does not keep its viewer alive.
VIEWERS = []

missed = []


def expect(holds, what):
    if not holds:
        missed.append(what)


def ours(images, strokes):
    model = mldcbp.TextureClassifier(channel_axis=-1 if images[0].ndim == 3 else None)
    return model.fit_scribbles(list(images), list(strokes)).predict_map


def forest(images, strokes):
    def features(pixels):
        axis = -1 if pixels.ndim == 3 else None
        return multiscale_basic_features(pixels, sigma_min=1, sigma_max=16, channel_axis=axis)

    own = {id(image): features(image) for image in images}
    rows = [found[painted > 0] for found, painted in zip(own.values(), strokes, strict=True)]
    trees = RandomForestClassifier(100, n_jobs=-1, random_state=0)
    trees.fit(np.vstack(rows), np.concatenate([painted[painted > 0] for painted in strokes]))

    def predict(pixels):
        found = own[id(pixels)] if id(pixels) in own else features(pixels)
        return trees.predict(found.reshape(-1, found.shape[-1])).reshape(found.shape[:2])

    return predict


@cache
def cases(name):
    """The image, the strokes and the truth of each."""
    if name in {"mosaics", "tissue"}:
        strokes, truth = (iio.imread(DATA / "mosaics" / n) for n in ("scribbles.png", "truth.png"))
        images = map(iio.imread, sorted((DATA / "mosaics/images").iterdir()))
        if name == "tissue":
            images = (tissue_mosaic(truth, seed) for seed in range(10))
        return [(image, strokes, truth) for image in images]
    folders = (
        sorted((DATA / "maps" / name / n).iterdir()) for n in ("images", "scribbles", "truth")
    )
    return [tuple(map(iio.imread, paths)) for paths in zip(*folders, strict=True)]


def tissue_mosaic(truth, seed):
    """Five kinds of tissue, each a patchwork of random tiles from any slide."""
    random, patchworks = np.random.default_rng(seed), []
    for folder in random.choice(sorted((DATA / "kather").iterdir()), 5, replace=False):
        tiles = random.choice(sorted(folder.iterdir()), (4, 4), replace=False)
        patchworks.append(np.vstack([np.hstack(list(map(iio.imread, row))) for row in tiles]))
    return np.choose(truth[..., None] - 1, [pixels[:512, :512] for pixels in patchworks])


def mean_iou(found, truth):
    """Over the classes in the truth, whose 0 is not scored."""
    found, truth = found[truth > 0], truth[truth > 0]
    pairs = ((found == value, truth == value) for value in np.unique(truth))
    return np.mean([np.sum(one & other) / np.sum(one | other) for one, other in pairs])


def show(label, shares):
    print(f"| {label} | " + " | ".join(f"{100 * share:.1f}" for share in shares) + " |", flush=True)


def accuracy():
    print("| | default | forest |")
    for name in (*FOLDER_TARGETS, "mosaics", "tissue"):
        scores, every, is_real = [], cases(name), name in FOLDER_TARGETS
        for n, (image, strokes, truth) in enumerate(every):
            maps = [method([image], [strokes]) for method in (ours, forest)]
            if is_real:
                shown = (image, truth), every[n - 1][::2]
                scores.append([[mean_iou(own(a), b) for own in maps] for a, b in shown])
            else:
                scores.append([[np.mean(own(image) == truth) for own in maps]])
        means = np.mean(scores, axis=0)
        show(f"{name}, {'mean IoU' if is_real else 'pixels right'}", means[0])
        if is_real:
            show(f"{name}, mean IoU on another image", means[1])
        expect(100 * means[0, 0] >= TARGETS.get(name, 0), name)


def taught(name, first, answers):
    """Paint one image of a folder and answer Teach from the truth. Gives the workspace and dabs."""
    every = cases(name)
    folder = Path(SCRATCH.name, name)
    folder.mkdir(exist_ok=True)
    for number, (image, _, _) in enumerate(every):
        if not (path := folder / f"{number}.tif").exists():
            tifffile.imwrite(path, image)
    VIEWERS[:] = [viewer := ViewerModel()]
    space = mldcbp.workspace(viewer)
    space.open_folder(folder)
    for _ in range(first):
        space.next_image()
    painted = [strokes * (number == first) for number, (_, strokes, _) in enumerate(every)]
    for value in range(1, max(truth.max() for *_, truth in every) + 1):
        space.add_class(str(value))
    space.strokes(viewer.layers[0]).data = painted[first].copy()
    while answers:
        rows = space.suggest(min(answers, 12))
        values = true_values(name, rows)
        answers -= np.count_nonzero(values)
        for value in np.unique(values[values > 0]):  # where the truth has none, it is skipped
            space.correct(rows[values == value], str(value))
        for row, value in zip(rows.itertuples(), values, strict=True):
            strokes = painted[int(Path(row.file).stem)]
            strokes[disk((row.centroid_row, row.centroid_column), 2.3, shape=strokes.shape)] = value
    return space, painted


def true_values(name, rows):
    truths = (cases(name)[int(Path(file).stem)][2] for file in rows["file"])
    places = zip(truths, rows["centroid_row"], rows["centroid_column"], strict=True)
    return np.array([truth[row, column] for truth, row, column in places])


def folders():
    """Each image in turn is the painted one. The IoU is pooled over the folder."""
    print("| | strokes alone | and 48 answers | the forest with both | accuracy holds |")
    for name, target in FOLDER_TARGETS.items():
        images, _, truths = zip(*cases(name), strict=True)
        truth = np.concatenate([one.ravel() for one in truths])
        scores = []
        for first in range(len(images)):
            alone = taught(name, first, 0)[0].model
            space, painted = taught(name, first, 48)
            methods = [alone.predict_map, space.model.predict_map, forest(images, painted)]
            maps = [np.concatenate([one(image).ravel() for image in images]) for one in methods]
            right = np.mean((maps[1] == truth)[truth > 0])
            holds = (accuracy := space.accuracy()) and accuracy.low <= right <= accuracy.high
            scores.append([*(mean_iou(found, truth) for found in maps), bool(holds)])
        show(name, means := np.mean(scores, axis=0))
        expect(100 * means[1] >= target and means[1] - means[2] >= 0.1, f"{name} with answers")


def areas():
    """Spot checks of 150 points, judged by the truth, of a map from one image's strokes."""
    print("| | error of a share, raw | corrected | width of an interval | intervals that hold |")
    for name in FOLDER_TARGETS:
        truth = np.concatenate([one.ravel() for *_, one in cases(name)])
        true = pd.Series(truth.astype(str)).value_counts(normalize=True)  # 0 is a class here
        outcomes = []
        for first in range(5):
            space = taught(name, first, 0)[0]
            results = space.results()
            for seed in range(20):
                check = AreaCheck.draw_points(results, space.model.classes_, 150, seed)
                values = true_values(name, check.sample(results.rows))
                for value in np.unique(values):
                    check = check.judge(np.flatnonzero(values == value), value)
                raw, corrected, low, high = check.shares().set_index("class").to_numpy().T[:4]
                wanted = true[check.shares()["class"]].to_numpy()
                holds = (low <= wanted) & (wanted <= high)
                outcomes += zip(
                    abs(raw - wanted), abs(corrected - wanted), high - low, holds, strict=True
                )
        show(name, means := np.mean(outcomes, axis=0))
        expect(means[-1] >= 0.92, f"the intervals of {name}")


def gain():
    """The pixels are rounded to whole numbers again, as a camera would, but not clipped."""
    print("| pixels of another image that change | ×0.5 | ×0.8 | ×1.5 |")
    for name in FOLDER_TARGETS:
        changes = []
        every = cases(name)
        for n, (image, strokes, _) in enumerate(every):
            predict, other = ours([image], [strokes]), every[n - 1][0]
            maps = [predict((other * factor).round()) for factor in (1.0, 0.5, 0.8, 1.5)]
            changes.append([np.mean(found != maps[0]) for found in maps[1:]])
        show(name, means := np.mean(changes, axis=0))
        expect(means.max() < 0.02, f"{name} at another gain")


def magnification():
    """Enlarging invents no detail, so a real pair is made by binning the training image too."""
    print("| the same map at twice the magnification | enlarged | trained on binned pixels |")
    for name in ("vnc", "wsss4luad", "mosaics"):
        agreements = []
        for image, strokes, _ in cases(name):
            height, width = (side // 2 * 2 for side in strokes.shape)
            image, strokes = image[:height, :width], strokes[:height, :width]
            colours = image.shape[2:]
            enlarged = rescale(image, 2, order=3, channel_axis=-1 if colours else None)
            binned = downscale_local_mean(image, (2, 2, 1)[: image.ndim]).round().astype(np.uint8)
            thick = strokes.reshape(height // 2, 2, -1, 2).max(axis=(1, 3))
            for coarse, painted, fine in ((image, strokes, enlarged), (binned, thick, image)):
                model = mldcbp.TextureClassifier(channel_axis=-1)
                expected = model.fit_scribbles(coarse, painted, pixel_size=1).predict_map(coarse)
                found = model.predict_map(fine, pixel_size=0.5)
                agreements.append(np.mean(found == expected.repeat(2, 0).repeat(2, 1)))
        show(name, means := np.reshape(agreements, (-1, 2)).mean(axis=0))
        expect(means.min() >= 0.9, f"{name} at twice the magnification")


def glass():
    """The strokes on the glass lie far from the tissue, as people's do."""
    slide = np.asarray(mldcbp.read_image(DATA / "formats/cmu_small_region.svs").data)
    strokes = np.zeros(slide.shape[:2], np.uint8)
    strokes[400:404, 200:500] = strokes[2300:2600, 2050:2054] = 1
    strokes[1900:2000, 1230:1234] = strokes[900:1000, 1200:1204] = strokes[2800:2804, 620:690] = 2
    strokes[1300:1450, 970:974] = strokes[2700:2704, 880:1050] = strokes[2300:2450, 1450:1454] = 3
    is_white = gaussian_filter(slide[..., 1], 1) > 220
    beyond = distance_transform_edt(is_white)
    maps = [method([slide], [strokes])(slide) for method in (ours, forest)]
    print("| | default | forest |")
    for near, far in ((4, 10), (10, 30), (30, np.inf)):
        wrong = [np.mean(found[(beyond > near) & (beyond <= far)] != 1) for found in maps]
        show(f"glass {near} to {far} pixels from tissue that is called tissue", wrong)
    show("tissue that is called glass", [np.mean(found[~is_white] == 1) for found in maps])
    return slide, maps


def speed():
    """A mosaic four times over in each direction, with strokes on every copy."""
    image, strokes, _ = (np.tile(array, (4, 4)) for array in cases("mosaics")[0])

    def cost(method):
        start = np.array([time.perf_counter(), time.process_time()])
        method([image], [strokes])(image)
        return [time.perf_counter(), time.process_time()] - start

    own, peer = np.min([cost(ours) for _ in range(5)], axis=0), cost(forest)
    for clock, one, other in zip(("time", "CPU time"), own, peer, strict=True):
        print(f"fit and map, {clock}: {one:.2f} s against {other:.1f} s, {other / one:.1f}×")


def slide_classes():
    """For each block: 0 for glass, round an oval of two tissues."""
    rows, columns = np.indices([-(-side // SLIDE_BLOCK) for side in SLIDE_SHAPE])
    return (np.hypot((rows - 3.5) / 3.2, (columns - 4.5) / 4) < 1) * (1 + (rows + columns // 2) % 2)


def write_slide(path):
    """A JPEG pyramid, made in seconds because each texture repeats and is encoded once."""
    random, period, classes = np.random.default_rng(0), 4 * SLIDE_TILE, slide_classes()
    textures = []
    for colour, contrast, blur in (
        ((242,) * 3, 1, 4),
        ((200, 130, 180), 25, 5),
        ((200, 130, 180), 25, (5, 24)),
    ):
        noise = gaussian_filter(random.normal(size=(period, period)), blur, mode="wrap")
        textures.append(np.add(colour, contrast / noise.std() * noise[..., None]))

    @cache
    def encoded(kind, step, down, across):
        pixels = np.tile(
            downscale_local_mean(textures[kind], (step, step, 1)), (-(-step // 4),) * 2 + (1,)
        )
        tile = pixels[down : down + SLIDE_TILE, across : across + SLIDE_TILE]
        return imagecodecs.jpeg8_encode(tile.clip(0, 255).astype(np.uint8), level=80)

    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for step in (1, 4, 16):
            corners = itertools.product(*(range(0, n, step * SLIDE_TILE) for n in SLIDE_SHAPE))
            file.write(
                (
                    encoded(
                        classes[y // SLIDE_BLOCK, x // SLIDE_BLOCK], step, y % period, x % period
                    )
                    for y, x in corners
                ),
                shape=(*(side // step for side in SLIDE_SHAPE), 3),
                dtype=np.uint8,
                tile=(SLIDE_TILE, SLIDE_TILE),
                compression="jpeg",
                subfiletype=int(step > 1),
                resolution=(40_000 / step,) * 2,
                resolutionunit="centimeter",
                metadata=None,
            )


def slide():
    """It comes first, since it reports the peak memory of the process."""

    def timed(label, work):
        start, cpu = time.perf_counter(), time.process_time()
        result = work()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            2**20 if sys.platform == "darwin" else 2**10
        )
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        print(f"| {label} | {seconds:.1f} s | {cpu:.1f} s | {peak:.0f} MB |", flush=True)
        expect(peak < MOST_MEGABYTES, f"memory to {label}")
        return result

    classes, line = (
        slide_classes(),
        np.array([[3000, 2000], [3000, 5000], [3060, 5000], [3060, 2000]]),
    )
    strokes = [
        mldcbp.Outline([line + SLIDE_BLOCK * block], class_name=name)
        for kind, name in enumerate(("glass", "grainy", "streaked"))
        for block in np.argwhere(classes == kind)[:2]
    ]
    print("| step | time | CPU time | peak memory so far |")
    with tempfile.TemporaryDirectory() as folder:
        write_slide(path := Path(folder, "slide.tif"))
        image, model = mldcbp.read_image(path).image, mldcbp.TextureClassifier()
        for label in ("train", "train again"):
            timed(label, partial(model.fit_scribbles, image, strokes, background="glass"))
        mapper = model.mapper(image)
        timed("preview 1,024×1,024", partial(mapper.preview, (), np.s_[2500:3524, 3500:4524]))
        found = timed(f"map, {mapper.note}", partial(mapper.whole, min_area=1000))
        timed("count the areas", found.areas)
        for name in ("map.geojson", "map.tif"):
            timed(f"write {name}", partial(write_map, found, Path(folder, name)))
    sample = found.labels[::16, ::16]
    rows, columns = (np.arange(n) * 16 * 8 // SLIDE_BLOCK for n in sample.shape)
    show("pixels right", [right := np.mean(sample == classes[np.ix_(rows, columns)] + 1)])
    expect(right > 0.97, "the slide")


if __name__ == "__main__":
    parts = slide, accuracy, folders, areas, gain, magnification, glass, speed
    for part in parts:
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part()
    sys.exit(f"Missed: {', '.join(missed)}." if missed else 0)
