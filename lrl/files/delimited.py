"""CSV and its kin, with any separator and with titles above the header."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lrl.core.errors import InputError
from lrl.files import ragged
from lrl.files.header import HEAD_ROWS, find, locate, names_in, quote
from lrl.files.options import MAX_CELL_CHARACTERS, MAX_COLUMNS, Reading
from lrl.files.sources import ROW, Source, even_chunks

BLOCK_CHARACTERS = 2**22
_QUOTED = '"[^"]*(?:""[^"]*)*"'


def read(path: Path, label: str, wanted: Sequence[str], reading: Reading) -> Source:
    blocks = _blocks(path, label, reading.encoding)
    first = next(blocks, "\n")
    head = "".join(line[0] for line in islice(re.finditer(".*\n?", first), HEAD_ROWS))
    heads = {s: _parsed(head, s)[0].rows() for s in reading.separator or ",;\t|"}
    trials = {s: locate(rows, wanted) for s, rows in heads.items()}
    separator = max(trials, key=lambda s: trials[s][0])
    (found, _), index = trials[separator]
    if not found and "\0" in head:
        raise InputError(f"{label} holds NUL characters. If it is text, name its --encoding.")
    if not found and _parsed(head, separator)[2]:
        raise _open_quote(len(heads[separator]) + 1, label)
    names = names_in(heads[separator][index], label)
    needed = max((find(name, names, label) + 1 for name in wanted), default=0)

    def frames() -> Iterator[pl.DataFrame]:
        done, rest = 0, ""
        for block in chain([first], blocks):
            cells, counts, rest = _parsed(rest + block, separator, len(names))
            if cells.is_empty():
                break
            rows = cells.with_row_index(ROW, done + 1).cast({ROW: pl.Int64})
            body = slice(max(index - done, 0), None)
            ragged.refuse_shifted(rows[body], counts[body], block.endswith("\n"), needed, label)
            yield rows[max(index + 1 - done, 0) :]
            done += rows.height
        if rest:
            raise _open_quote(done + 1, label)

    return Source(names, even_chunks(frames(), len(names)), commas_free=separator != ",")


def _open_quote(row: int, label: str) -> InputError:
    return InputError(
        f"Row {row} of {label} has a quotation mark out of place, or a cell of more than "
        f"{MAX_CELL_CHARACTERS:,} characters. Close the quotes, and write a quotation mark inside "
        'them as "".'
    )


def _blocks(path: Path, label: str, encoding: str) -> Iterator[str]:
    """The text, some whole lines at a time."""
    try:
        with path.open(encoding=encoding) as file:
            start = "".join(islice(file, HEAD_ROWS)).removeprefix("\ufeff")
            while block := start + file.read(BLOCK_CHARACTERS) + file.readline():
                yield block
                start = ""
    except LookupError:
        raise InputError(
            f"--encoding {quote(encoding)} is not an encoding. Try utf-8, cp1252 or utf-16."
        ) from None
    except UnicodeError:
        raise InputError(
            f"{label} is not {encoding} text, nor Parquet or xlsx. If it is text, name its "
            "encoding with --encoding (Excel on Windows writes cp1252 or utf-16), or save it "
            "as CSV UTF-8. If it is compressed, unpack it, or pipe it in and give - as its name."
        ) from None


def _requoted(text: str, separator: str) -> tuple[str, str]:
    """Lines with their quotes as Polars needs them, and what follows a quote that is left open.

    People put spaces around quoted cells, and write 5" with no quotes around it.
    """
    ends, pad = re.escape(separator) + "\n", "" if separator == " " else " *"
    regular = f'(?:[^"]*[{ends}]|{_QUOTED}[{ends}]){{0,999}}'
    bare = f'(?:{pad}"[^"\n]*"(?!")|(?!{pad}"))[^{ends}]*'
    pieces = []
    for match in re.finditer(f"({regular})(?:(?:{pad}({_QUOTED}){pad}|({bare}))([{ends}]))?", text):
        before, quoted, plain, end = match.groups("")
        pieces += [before, '"' + plain.replace('"', '""') + '"' if plain else quoted, end]
        if not end:
            break
    return "".join(pieces), text[match.end() :]


def _parsed(
    text: str, separator: str, width: int = 0
) -> tuple[pl.DataFrame, NDArray[np.intp], str]:
    """The whole rows of some lines, how many cells each has, and the text that is left over.

    Rows are padded or cut to `width`, by default the widest's. Empty cells past it do not count.
    """
    text, rest = _requoted(text if text.endswith("\n") else text + "\n", separator)
    if separator == " ":  # any number of which part two cells
        text = re.sub(f"({_QUOTED})|(?<![^ \n]) +", r"\1", text)
    mark = separator if separator.isascii() else "\x1f"  # Polars splits at a single byte
    data = text.replace(separator, mark).encode()
    # Polars pads a short row in silence and names no row that is too long, so cells are counted.
    codes = np.frombuffer(data, np.uint8)
    stops = np.flatnonzero((codes == ord(mark)) | (codes == ord("\n")))
    if '"' in text:
        stops = stops[np.searchsorted(np.flatnonzero(codes == ord('"')), stops) % 2 == 0]
    lasts = np.flatnonzero(codes[stops] == ord("\n"))
    counts, size = np.diff(lasts, prepend=-1), stops[lasts[-1]] + 1 if len(lasts) else 0
    width = width or min(counts.max(initial=1), MAX_COLUMNS + 1)
    for row in np.flatnonzero(counts > width):
        beyond = data[stops[lasts[row] - counts[row] + width] : stops[lasts[row]]]
        counts[row] = counts[row] if beyond.strip(f'{mark}" \t'.encode()) else width
    header = mark.join(f'"{i}"' for i in range(width)).encode() + b"\n"
    cells = pl.read_csv(
        header + data[:size], separator=mark, infer_schema=False, truncate_ragged_lines=True
    ).fill_null("")
    if mark != separator:
        cells = cells.select(pl.all().str.replace_all(mark, separator, literal=True))
    return cells, counts, data[size:].decode().replace(mark, separator) + rest
