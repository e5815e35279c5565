"""The built-in losses, each in its own file. Their methods take and return floats."""
