"""The summary, its starts, its objectives and the outer loop."""
