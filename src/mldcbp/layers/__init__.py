"""napari's side: layers to images and regions, results to layers, and the `Workspace`."""
