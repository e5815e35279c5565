"""The verbs. They check their arguments, turn names into components, and call a driver."""
