"""The Folders dock."""
