"""The pixel model: it learns from brush strokes, and gives every pixel a class."""

from mldcbp.classifier.maps.mapper import Mapper as Mapper
