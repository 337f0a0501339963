"""Running one job over many files."""
