"""Students, metrics and comparisons."""
