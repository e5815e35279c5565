"""Column names: how they are compared, and which row of a file holds them."""

import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from lrl.core.errors import InputError
from lrl.files.options import MAX_COLUMNS

HEAD_ROWS = 100  # how far down a header is looked for


def tidy(name: str) -> str:
    """The name without stray spaces, with each accent in one character."""
    return unicodedata.normalize("NFC", name).strip()


def fold(name: str) -> str:
    """The name as it is compared when no column has exactly that name."""
    return " ".join(tidy(name).casefold().split())


def quote(text: object) -> str:
    """A user's text for a message: short, quoted, and with control characters spelled out."""
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(texts: Sequence[object], most: int = 12) -> str:
    """The first few of a user's texts, for a message."""
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(quote, texts[:most])) + rest


def locate(rows: Iterable[Sequence[str]], wanted: Iterable[str]) -> tuple[tuple[int, int], int]:
    """Find the header: the first row with the most wanted names, which a title does not have.

    Returns a score (wanted names, filled cells) by which to compare separators or sheets, and
    the row's index. Where no row has a wanted name, the widest is the one to show the user.
    """
    names = set(map(fold, wanted))
    scores = [
        (len(names.intersection(map(fold, row))), sum(bool(cell.strip()) for cell in row))
        for row in rows
    ]
    best = max(scores, default=(0, 0))
    if not best[1]:
        return best, 0
    # A line such as "Grouped by,store" can hold the one wanted name too, but it is narrower.
    index = next(i for i, (n, width) in enumerate(scores) if n == best[0] and 2 * width > best[1])
    return scores[index], index


def names_in(header: Iterable[str], label: str) -> list[str]:
    """A header's names, without the empty cells at its end."""
    names = list(map(tidy, header))
    while names and not names[-1]:
        names.pop()
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"{label} has more than {MAX_COLUMNS:,} columns, the limit. "
            "Remove some, or pass a sparse matrix from Python."
        )
    if not names:
        raise InputError(f"{label} is empty. It needs a row of column names, then the data.")
    return names


def find(name: str, names: Sequence[str], source: str) -> int:
    """The position of a column, by its exact name or else by its name in any letter case."""
    if name in names:
        return names.index(name)
    folded = list(map(fold, names))
    matches = [i for i, other in enumerate(folded) if other == fold(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(
            f"In {source}, {quote(name)} could be any of {listing([names[i] for i in matches])}. "
            "Spell it exactly as one of them."
        )
    close = get_close_matches(fold(name), folded, n=1)
    hint = f" Did you mean {quote(names[folded.index(close[0])])}?" if close else ""
    if len(names) == 1:
        hint = " If that is several names, give the character between them with --separator."
    raise InputError(
        f"{source} has no column {quote(name)}. Its columns are {listing(names)}.{hint}"
    )
