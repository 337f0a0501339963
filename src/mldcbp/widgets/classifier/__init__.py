"""The Classifier dock."""
