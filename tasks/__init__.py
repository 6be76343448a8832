"""The pipeline's stages: validated settings and paths in, files out."""
