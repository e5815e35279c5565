"""Conformance checks and Hypothesis strategies for the authors of components."""
