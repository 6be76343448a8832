"""Differentiable training: optimisers, adjoints, checkpoint schedules and vocabulary kernels."""
