"""Thumbnails of the results, to look through and to correct."""
