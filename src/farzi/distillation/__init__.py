"""The steps from teachers to a summary: its inputs, its labels and its size."""
