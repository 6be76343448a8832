"""Closed-form distillation of labelled vectors, for ridge regression on fixed features."""
