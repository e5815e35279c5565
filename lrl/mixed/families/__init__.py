"""A family gives each row a Gaussian site, and turns a score's posterior into a prediction.

`Family` serves a loss on the target itself, `Labels` one on a label of ±1, `Linked` and `Counts`
one with a link, and `Classes` and `Options` the softmax. `family_of` finds a loss's.
"""

from lrl.mixed.families.base import Family, Sites
from lrl.mixed.families.counts import Counts
from lrl.mixed.families.labels import Labels
from lrl.mixed.families.linked import Linked
from lrl.mixed.families.probing import family_of
from lrl.mixed.families.softmax import Classes, Options

__all__ = ["Classes", "Counts", "Family", "Labels", "Linked", "Options", "Sites", "family_of"]
