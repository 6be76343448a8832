"""Differentiable training: optimisers, adjoints and checkpoint schedules."""
