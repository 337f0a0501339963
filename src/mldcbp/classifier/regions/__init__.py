"""The object model: it measures regions or whole images, and gives each a class."""
