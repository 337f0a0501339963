"""The paper's comparison of descriptors, on any data."""
