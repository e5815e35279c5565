"""What each file format gives: column names, and then chunks of cells."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

import attrs
import polars as pl

from lrl.core.errors import InputError
from lrl.files.header import quote, tidy
from lrl.files.options import MAX_COLUMNS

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


def chunk_rows(width: int, label: str) -> int:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{label} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Remove some, or pass a sparse matrix from Python."
        )
    return max(CHUNK_CELLS // max(width, 1), 500)


def from_text(
    header: Sequence[str], read: Callable[[int, int, int], pl.DataFrame], first: int, label: str
) -> Source:
    """Number the chunks from `first` on. `read(width, size, number)` gives the next one."""
    names = list(map(tidy, header))
    while names and not names[-1]:
        names.pop()
    size = chunk_rows(len(names), label)

    def chunks(number: int) -> Iterator[pl.DataFrame]:
        while (chunk := read(len(names), size, number)).height:
            yield chunk.with_columns(pl.int_range(pl.len()).alias(ROW) + number)
            number += chunk.height

    return Source(names, chunks(first))


def packed(rows: Iterable[list[str]], width: int, first: int, label: str) -> pl.DataFrame:
    """Rows, the first of which has the number `first`, as a chunk as wide as the header."""

    def fitted(row: list[str], number: int) -> list[str]:
        if len(row) > width and not "".join(row[width:]).strip():
            return row[:width]
        if not "".join(row).strip():
            return [""] * width
        raise InputError(
            f"Row {number} of {label} has {'more' if len(row) > width else 'fewer'} cells than the "
            f"header's {width}. It starts with {quote(row[0])}. Delete the row if it is a note; "
            "otherwise give it one cell a column, with quotes around any that holds the separator."
        )

    even = (row if len(row) == width else fitted(row, n) for n, row in enumerate(rows, first))
    # One flat list, since many live lists would keep the garbage collector busy.
    cells = pl.Series(list(chain.from_iterable(even)), dtype=pl.String)
    return pl.DataFrame({str(i): cells.gather_every(width, i) for i in range(width)})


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
