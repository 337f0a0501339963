"""Images and label images in their file formats."""
