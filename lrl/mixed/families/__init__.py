"""What the mixed model needs to know of a loss. No file outside this folder probes a loss.

A family says how scores become a likelihood, and predictions. `Family` serves a loss on the target
itself or on a label of ±1, `Linked` and `Counts` one with a link, and `Classes` and `Options` the
softmax.
"""

from lrl.mixed.families.base import Family
from lrl.mixed.families.counts import Counts
from lrl.mixed.families.linked import Linked
from lrl.mixed.families.probing import family_of
from lrl.mixed.families.softmax import Classes, Options, Softmax

__all__ = ["Classes", "Counts", "Family", "Linked", "Options", "Softmax", "family_of"]
