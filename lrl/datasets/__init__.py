"""Tasks and tables to try lrl on. None needs a download."""

from lrl.datasets.digits import digits
from lrl.datasets.episodes import pair_tasks
from lrl.datasets.planted import Planted
from lrl.datasets.stores import stores

__all__ = ["Planted", "digits", "pair_tasks", "stores"]
