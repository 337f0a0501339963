"""The formats of microscope makers, through the libraries of the `formats` extra."""
