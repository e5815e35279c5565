"""Model files: `save` and `load`, the format that is written, and the earlier one."""
