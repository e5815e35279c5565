"""The public functions. Each checks its arguments, looks up components, and calls a driver."""
