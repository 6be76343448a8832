"""Ordinary training of teachers and students, on real data or on a summary."""
