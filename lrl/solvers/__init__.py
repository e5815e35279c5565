"""The built-in dual solvers, each in its own file."""
