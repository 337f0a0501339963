"""The pixel model: it learns from brush strokes, and gives every pixel a class."""
