"""Pixels to numbers: per image, per region or per window."""
