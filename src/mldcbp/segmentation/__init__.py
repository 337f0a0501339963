"""Finding nuclei or cells in an image that has no segmentation."""
