"""A pipeline's folder, with its DVC commands, its MLflow store and its servers."""
