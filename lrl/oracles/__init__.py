"""Eigen-oracles, one a file."""
