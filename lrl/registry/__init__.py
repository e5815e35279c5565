"""Where components come from: the hooks, the discovery of plugins, and lookup by name."""
