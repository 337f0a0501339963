"""From annotated images to examples, from examples to a model, and from a model to tables."""
