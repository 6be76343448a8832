"""Measuring what a summary gives away."""
