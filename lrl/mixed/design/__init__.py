"""The rows of a fit as arrays, and which of their columns vary by group."""
