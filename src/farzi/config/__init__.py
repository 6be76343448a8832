"""The settings, as one validated tree."""
