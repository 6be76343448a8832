"""Tools for working on Farzi."""
