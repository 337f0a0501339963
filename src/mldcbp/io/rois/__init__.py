"""Regions as ImageJ and QuPath store them."""
