from napari.components import ViewerModel

import mldcbp
from mldcbp.project import saving


def derived_anew(space, path):
    """Open the present document in a new workspace, without marking it as saved in the old one."""
    space.images.sync_all(strict=False)
    saving.writer(space.project, path, overwrite=True)(None)
    fresh = mldcbp.workspace(viewer := ViewerModel())
    fresh.open_examples(path)
    return viewer, fresh
