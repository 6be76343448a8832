"""The summary: its targets, its recipe, its file, its PyTorch dataset and its export."""
