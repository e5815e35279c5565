"""The built-in eigen-oracles, each in its own file."""
