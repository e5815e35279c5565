"""Ids and levels that are different texts, but were probably meant to be one."""

import unicodedata
import warnings
from collections.abc import Iterable

from lrl.core.errors import LrlWarning

_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"))


def notice(texts: Iterable[str], title: str) -> None:
    """Give a notice of texts that differ only in letter case, spaces or a final period."""
    firsts: dict[str, str] = {}
    pairs = []
    for text in texts:
        plain = (
            text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_INVISIBLE)
        )
        plain = " ".join(plain.casefold().split()).rstrip(". ")
        if plain and (first := firsts.setdefault(plain, text)) != text:
            pairs.append((first, text))
    if pairs:
        first, second = (repr(text[:60]) for text in min(pairs))
        more = f", and so do {len(pairs) - 1:,} more" * (len(pairs) > 1)
        message = (
            f"In {title}, {first} and {second} differ only in letter case or width, spaces or a "
            f"final period{more}. They are kept apart. If they are the same, write them alike."
        )
        warnings.warn(message, LrlWarning, stacklevel=4)
