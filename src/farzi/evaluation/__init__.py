"""Training students on a summary and on its baselines, and the verdict."""
