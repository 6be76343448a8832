"""The plain training loop, its batches, and the teachers."""
