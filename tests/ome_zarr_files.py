"""OME-Zarr metadata written by hand, in each version's own layout."""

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
