"""The Code maps dock."""
