"""The plugin asks, and the user answers."""
