"""Running trainings side by side, each at most once."""
