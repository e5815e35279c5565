"""CSV and its kin, with any separator and with titles above the header."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import attrs
import polars as pl

from lrl.core.errors import InputError
from lrl.files.header import HEAD_ROWS, locate, quote
from lrl.files.options import MAX_CELL_CHARACTERS, Reading
from lrl.files.sources import Source, from_text, packed


def read(path: Path, label: str, wanted: Sequence[str], reading: Reading) -> Source:
    rest = _lines(path, label, reading.encoding)
    head = list(islice(rest, HEAD_ROWS))

    def trial(separator: str) -> tuple[tuple[int, int], int]:
        rows: list[list[str]] = []
        # Under the wrong separator a whole line is one cell, which can pass the reader's limit.
        with suppress(csv.Error):
            rows.extend(_records(head, separator, strict=False))
        return locate(rows, wanted)

    trials = {separator: trial(separator) for separator in reading.separator or ",;\t|"}
    separator = max(trials, key=lambda s: trials[s][0])
    (found, _), index = trials[separator]
    if not found and "\0" in "".join(head):
        raise InputError(f"{label} holds NUL characters. If it is text, name its --encoding.")
    lines = chain(head, rest)

    def rows(text: Iterable[str], number: int, *, strict: bool) -> Iterator[list[str]]:
        try:
            for row in _records(text, separator, strict=strict):
                yield row
                number += 1
        except csv.Error as error:
            raise InputError(
                f"Row {number} of {label} has a quotation mark out of place, or a cell of more "
                f"than {MAX_CELL_CHARACTERS:,} characters ({error}). Close the quotes, and write "
                'a quotation mark inside them as "".'
            ) from None

    def next_chunk(width: int, size: int, number: int) -> pl.DataFrame:
        block = list(islice(lines, size))
        if (chunk := _scanned(block, separator, width)) is not None:
            return chunk
        # A row takes a line or more, so this uses up the block and stops between two rows.
        parsed = islice(rows(chain(block, lines), number, strict=True), size)
        return packed(parsed, width, number, label)

    header = next(islice(rows(lines, 1, strict=False), index, None), [])
    return attrs.evolve(
        from_text(header, next_chunk, index + 2, label), commas_free=separator != ","
    )


def _lines(path: Path, label: str, encoding: str) -> Iterator[str]:
    try:
        with path.open(encoding=encoding) as file:
            yield file.readline().removeprefix("\ufeff")
            yield from file
    except LookupError:
        raise InputError(
            f"--encoding {quote(encoding)} is not an encoding. Try utf-8, cp1252 or utf-16."
        ) from None
    except UnicodeError:
        raise InputError(
            f"{label} is not {encoding} text, nor Parquet or xlsx. If it is text, name its "
            "encoding with --encoding (Excel on Windows writes cp1252 or utf-16), or save it "
            "as CSV UTF-8."
        ) from None


def _records(lines: Iterable[str], separator: str, *, strict: bool) -> Iterator[list[str]]:
    # A strict reader catches a quote left open, but also objects to spaces after a closed one.
    padding = re.compile(f'" +(?={re.escape(separator)}|$)')
    lines = (padding.sub('"', line) if '" ' in line else line for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _scanned(block: list[str], separator: str, width: int) -> pl.DataFrame | None:
    """The cells of regular lines: each one row, as wide as the header, with no stray quote.

    Polars scans those several times faster than `csv` reads them. It is given no others, because
    it fills a short row with nulls and cannot say which row is at fault.
    """
    if not block or width < 2 or not separator.isascii() or separator == " ":
        return None
    lines, mark = pl.Series(block, dtype=pl.String), f"\\x{ord(separator):02x}"
    if (is_quoted := lines.str.contains('"', literal=True)).any():
        cell = f'(?:"(?:[^"]|"")*"|[^"{mark}]*)'
        if not lines.filter(is_quoted).str.contains(f"^{cell}(?:{mark}{cell})*\n?$").all():
            return None
        lines = lines.str.replace_all('"[^"]*"', "q")
    padded = lines.str.contains(f"{separator} ", literal=True) | lines.str.starts_with(" ")
    if (padded | (lines.str.count_matches(separator, literal=True) != width - 1)).any():
        return None
    # With a header of ours, the first row is read like any other.
    text = "".join([separator.join(f'"{i}"' for i in range(width)), "\n", *block])
    return pl.read_csv(text.encode(), separator=separator, infer_schema=False).fill_null("")
