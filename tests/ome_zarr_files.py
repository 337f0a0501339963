"""OME-Zarr metadata written by hand, in each version's own layout."""

import zarr

TYPES = {"t": "time", "c": "channel"}


def write_ome_zarr(group, pixels, axes, *, version="0.5", scale=None, translation=None, **more):
    group.create_array("s0", data=pixels)
    described = [
        {"name": a, "type": TYPES[a]} if a in TYPES else {"name": a, "type": "space", "unit": "nm"}
        for a in axes
    ]
    steps = [{"type": "scale", "scale": scale or [1] * len(axes)}]
    if translation:
        steps.append({"type": "translation", "translation": translation})
    pyramid = {"axes": described}
    if version == "0.6":
        pyramid = {"coordinateSystems": [{"name": "physical", "axes": described}]}
        ends = {"input": {"path": "s0"}, "output": {"name": "physical"}}
        steps = [{"type": "sequence", "transformations": steps, **ends}]
    pyramid["datasets"] = [{"path": "s0", "coordinateTransformations": steps}]
    ome = {"multiscales": [pyramid], "version": version, **more}
    group.attrs.update(ome if version == "0.4" else {"ome": ome})


def write_plate(path, wells, fields, acquisitions=1):
    """The groups of a plate, without its images."""
    paths = [f"{well[0]}/{well[1:]}" for well in wells]
    runs = [{"id": number} for number in range(acquisitions)]
    plate = zarr.open_group(path, mode="w")
    plate.attrs["ome"] = {"plate": {"wells": [{"path": p} for p in paths], "acquisitions": runs}}
    images = [{"path": str(n), "acquisition": n * acquisitions // fields} for n in range(fields)]
    for well in paths:
        plate.require_group(well).attrs["ome"] = {"well": {"images": images}}


def write_image(path, pixels, axes, labels=None):
    """An image without units, perhaps with one label image."""
    group = zarr.open_group(path, mode="w")
    group.create_array("0", data=pixels)
    group.attrs["ome"] = {"multiscales": [{"axes": list(axes), "datasets": [{"path": "0"}]}]}
    if labels is not None:
        group.require_group("labels").attrs["ome"] = {"labels": ["cells"]}
        write_image(path / "labels" / "cells", labels, axes)
