"""What each file format gives: column names, and then chunks of cells."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import attrs
import polars as pl

from lrl.core.errors import InputError

ROW = "row"  # the column of row numbers; a cell's column is named by its position
CHUNK_CELLS = 1_000_000


@attrs.frozen
class Source:
    """One open file. Chunks hold text, or numbers where the format stores them as such."""

    names: list[str]
    chunks: Iterator[pl.DataFrame]
    kinds: dict[int, str] = attrs.Factory(dict)  # what the format itself says a column is
    commas_free: bool = False  # text that another separator parts, as where commas are decimal
    zone: str | None = None  # that of the column of times, if the format stores one
    is_typed: bool = False  # whether the format stores a type for each column
    hidden: set[int] = attrs.Factory(set)  # the columns that the file's user does not see
    # Why a column cannot be used. Reading the chunks may add to it.
    faults: dict[int, str] = attrs.Factory(dict)


def chunk_rows(width: int) -> int:
    return max(CHUNK_CELLS // max(width, 1), 500)


def even_chunks(frames: Iterable[pl.DataFrame], width: int) -> Iterator[pl.DataFrame]:
    """The rows in chunks of one size, on which the fingerprint in a checkpoint depends."""
    held, size = pl.DataFrame(), chunk_rows(width)
    for frame in frames:
        held = pl.concat([held, frame]) if held.height else frame
        while held.height >= size:
            yield held[:size]
            held = held[size:]
    if held.height:
        yield held


@contextmanager
def damage(label: str, form: str) -> Iterator[None]:
    """A damaged file fails in whichever part of its library meets the damage first."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        raise InputError(
            f"{label} cannot be read as {form} ({error}). Save it again, or export it as CSV."
        ) from None
