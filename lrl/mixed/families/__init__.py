"""A family wraps a loss with what the mixed model needs of it, above all each row's Gaussian site.

`Family` serves a loss on the target itself, and `Linked`, `Counts` and `Shares` one with a link.
`Labels` serves a label of ±1, `Ranks` classes that have an order, and `Classes` and `Options` the
softmax. `family_of` finds a loss's.
"""

from lrl.mixed.families.base import Family, Sites
from lrl.mixed.families.counts import Counts
from lrl.mixed.families.labels import Labels
from lrl.mixed.families.linked import Linked
from lrl.mixed.families.probing import family_of
from lrl.mixed.families.ranks import Ranks
from lrl.mixed.families.shares import Shares
from lrl.mixed.families.softmax import Classes, Options

__all__ = [
    "Classes",
    "Counts",
    "Family",
    "Labels",
    "Linked",
    "Options",
    "Ranks",
    "Shares",
    "Sites",
    "family_of",
]
