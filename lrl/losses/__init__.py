"""Losses: scalar mathematics, one a file."""
