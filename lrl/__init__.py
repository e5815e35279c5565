"""Learn from many small tasks, so that a new task needs only a few examples."""

from lrl.core.errors import LrlWarning

__all__ = ["LrlWarning"]
