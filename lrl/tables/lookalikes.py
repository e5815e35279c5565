"""Ids and levels that differ only in letter case or spaces, and so are one.

Case matters in a column only where its own values show it: they are codes in mixed case, such as
aB3x, or they are letters such as a and A of which both spellings are in real use.
"""

import re
import warnings
from ast import literal_eval
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice

import attrs
import numpy as np

from lrl.core.errors import LrlWarning
from lrl.tables.cells import Cells

_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"))
_PLAIN = _INVISIBLE | {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
# A space between two digits is kept, since 1 23 is not 12 3.
_SPACES = re.compile(r"(?<!\d)\s+|\s+(?![\s\d])|(?<=\s)\s+")
_CODE, _WORD = re.compile(r"(?<![a-z])[a-z]\d*[A-Z]"), re.compile("[a-z]{3}")
_LETTERS = re.compile(r"[^\W\d_]+")
_GLUED = re.compile(r"[A-Za-z]\d+[A-Za-z]")
# Bytes as they print, which is how stored models hold them.
_BYTES = re.compile(r"b'(?:[^'\\]|\\x[0-9a-f]{2})*'|b\"(?:[^\"\\]|\\x[0-9a-f]{2})*\"")
_SAMPLE = 1000


def squeeze(text: str) -> str:
    """The text without spaces, invisible characters, wide letters and a final period."""
    if text.isascii() and text.isalnum():
        return text
    if _BYTES.fullmatch(text):
        # SAS and some Parquet writers hold text as bytes. Other bytes stay as they are.
        with suppress(ValueError, SyntaxError):
            text = held if (held := literal_eval(text).decode()).isprintable() else text
    return " ".join(_SPACES.sub("", text.translate(_PLAIN)).split()).rstrip(".") or text


def fold(text: str) -> str:
    """The text without its letter case too."""
    return squeeze(text).casefold()


@attrs.frozen(eq=False, slots=False)
class Spellings:
    """Some of the texts that a model knows in a column. They are listed when first needed."""

    listed: Callable[[], Collection[str]]

    @cached_property
    def texts(self) -> Collection[str]:
        return self.listed()

    @cached_property
    def families(self) -> dict[str, list[str]]:
        return _families(self.texts)

    @cached_property
    def n_exact(self) -> float:
        """How many of the texts are codes, or infinity if two differ only in case."""
        several = (own for own in self.families.values() if own[1:])
        return np.inf if any(map(_differ_in_case, several)) else _count_codes(self.texts)


def respellings(counts: Mapping[str, int], known: Sequence[Spellings] = ()) -> dict[str, str]:
    """Return the texts that stand for another: for a known one, or else for their commonest."""
    new: Collection[str] = counts
    for run in known:
        new = {text for text in new if text not in run.texts}
    families = _families(new)
    olds = {name: [t for own in known for t in own.families.get(name, ())] for name in families}
    families = {name: own for name, own in families.items() if own[1:] or olds[name]}
    if not families:
        return {}
    if known:
        is_exact = 4 * sum(own.n_exact for own in known) > sum(len(own.texts) for own in known)
    else:
        is_exact = 4 * _count_codes(counts) > len(counts)
    unknown = [own for name, own in families.items() if not olds[name]]
    key, found = squeeze if is_exact or _are_in_use(unknown, counts) else fold, {}
    for name, own in families.items():
        firsts: dict[str, str] = {}
        for text in chain(olds[name], sorted(own, key=lambda text: (-counts[text], text))):
            found[text] = firsts.setdefault(key(text), text)
    return {text: first for text, first in found.items() if text != first and text in new}


def of_cells(cells: Cells, known: Sequence[Spellings] = ()) -> dict[str, str]:
    """Return the `respellings` of a column. Typed numbers and dates have one spelling each."""
    if cells.quantity:
        return {}
    levels, codes = cells.levels()
    counts = np.bincount(codes + 1, minlength=len(levels) + 1)[1:].tolist()
    return respellings(dict(zip(levels, counts, strict=True)), known)


def notice(found: Mapping[str, str], title: str, is_target: bool = False) -> None:
    """Say which spellings of a column have become one."""
    if found:
        text, first = (repr(own[:60]) for own in min(found.items()))
        more = f" So are {len(found) - 1:,} more such spellings." * (len(found) > 1)
        remedy = "rename one" if is_target else "give the column the type 'exact'"
        message = (
            f"In {title}, {text} is read as {first}, since they differ only in letter case, "
            f"spaces or a final period.{more} If they are not the same, {remedy}."
        )
        warnings.warn(message, LrlWarning, stacklevel=4)


def _families(texts: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for text in texts:
        found[fold(text)].append(text)
    return dict(found)


def _differ_in_case(family: list[str]) -> bool:
    return len(set(map(squeeze, family))) > 1


def _count_codes(texts: Collection[str]) -> float:
    sample = islice(texts, 0, None, len(texts) // _SAMPLE + 1)
    are_codes = [bool(_CODE.search(text)) and not _WORD.search(text) for text in sample]
    return len(texts) * sum(are_codes) / max(len(are_codes), 1)


def _are_in_use(families: list[list[str]], counts: Mapping[str, int]) -> bool:
    """Whether the rarer spellings of letters are too common to be slips. Words never count."""
    colliding = [own for own in families if _differ_in_case(own)]
    # No slip turns one spelling in mixed case into another.
    if colliding and 2 * sum(sum(map(_is_mixed, own)) > 1 for own in colliding) >= len(colliding):
        return True
    rivals = [own for own in colliding if not _are_words(own)]
    rows = sum(counts[text] for own in rivals for text in own)
    rarer = rows - sum(max(counts[text] for text in own) for own in rivals)
    is_widespread = 2 * sum(map(len, rivals)) >= len(counts)
    # In a column of AA, Aa and aa, the case is all that there is.
    is_all = len(rivals) == 1 and len(rivals[0]) >= min(len(counts), 3)
    is_all = is_all and 2 * rows > sum(counts.values())
    return is_all or (4 * rarer > rows and (is_widespread or rarer >= 3 * len(rivals)))


def _is_mixed(text: str) -> bool:
    """Whether a text is in no case that people type words in."""
    if text.islower() or text.isupper():
        return False
    runs = _LETTERS.findall(text)
    is_odd = any(not (r.islower() or r.isupper() or r.istitle() or r[1:].isupper()) for r in runs)
    return is_odd or bool(_GLUED.search(text))


def _are_words(family: list[str]) -> bool:
    """Whether the spellings differ in a run of three letters or more, as North and NORTH do."""
    runs = [_LETTERS.findall(text) for text in family]
    differing = set().union(*runs) - set(runs[0]).intersection(*runs)
    return any(len(run) > 2 and (run.islower() or run.istitle()) for run in differing)
