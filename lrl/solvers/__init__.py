"""Dual solvers, one a file."""
