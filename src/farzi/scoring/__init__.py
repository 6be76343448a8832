"""Metrics on held-out events, and measures of collapse."""
