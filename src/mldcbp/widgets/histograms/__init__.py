"""The Histograms dock."""
