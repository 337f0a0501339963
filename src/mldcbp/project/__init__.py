"""Classes, annotations, undo, the model and its predictions, as evented data without napari."""
