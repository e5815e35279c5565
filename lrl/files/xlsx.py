"""The parts of an xlsx file: its sheets, and what each cell holds and how it is formatted.

No library gives hidden rows and columns, formulas beside their values and number formats in one
pass, so the XML is read here.
"""

import posixpath
import re
from collections.abc import Iterator
from datetime import datetime, time
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

import numpy as np
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel
from openpyxl.utils.escape import unescape

from lrl.tables.forms import TYPED
from lrl.tables.spelling import spell

TRUE = ("1", "true")
# East Asian and Thai editions have dates and times of their own under these numbers.
_LOCAL_DATES = dict.fromkeys([*range(27, 37), *range(50, 59), *range(71, 79), 80, 81], "yyyy-mm-dd")
_CODE = re.compile(r"(0{4,}|0+\\?-0+)(;@)?")  # the number formats of postcodes and padded ids


class Book:
    """An open workbook.

    Attributes:
        sheets: By title, the name of each worksheet's part, and its state, such as "hidden".
        awaits_calculation: Whether the writer left its formulas to the reader.
    """

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        main = dict(self._links("").values())["officeDocument"]
        book, links = fromstring(archive.read(main)), self._links(main)
        self.sheets: dict[str, tuple[str, str | None]] = {}
        for sheet in book.iterfind("{*}sheets/*"):
            kind, part = links[next(v for key, v in sheet.items() if key.endswith("}id"))]
            if kind == "worksheet":
                self.sheets[unescape(sheet.attrib["name"])] = part, sheet.get("state")
        self.awaits_calculation = any(e.get("fullCalcOnLoad") in TRUE for e in book)
        self._epoch = MAC_EPOCH if any(e.get("date1904") in TRUE for e in book) else WINDOWS_EPOCH
        parts = dict(links.values())
        strings = self.elements(parts["sharedStrings"], "si") if "sharedStrings" in parts else ()
        self._strings = [_string(element) for _, element in strings]
        styles = fromstring(archive.read(parts["styles"]) if "styles" in parts else "<none/>")
        own = {
            int(e.attrib["numFmtId"]): e.get("formatCode") for e in styles.iterfind("{*}numFmts/*")
        }
        formats = BUILTIN_FORMATS | _LOCAL_DATES | own
        used = [formats.get(int(e.get("numFmtId", 0)), "") for e in styles.iterfind("{*}cellXfs/*")]
        self._dates = {
            str(i): is_timedelta_format(f) for i, f in enumerate(used) if is_date_format(f)
        }
        self._codes = {str(i): f for i, f in enumerate(used) if _CODE.fullmatch(f)}

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """By id, the kind and the name of each part that this one refers to."""
        folder, name = posixpath.split(part)
        return {
            link.attrib["Id"]: (
                posixpath.basename(link.attrib["Type"]),
                posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/"),
            )
            for link in fromstring(self._archive.read(posixpath.join(folder, f"_rels/{name}.rels")))
        }

    def elements(self, part: str, *tags: str) -> Iterator[tuple[str, Element]]:
        """A part's elements with these tags, each emptied once the next is asked for."""
        with self._archive.open(part) as file:
            for _, element in iterparse(file):
                if (tag := element.tag.rpartition("}")[2]) in tags:
                    yield tag, element
                    element.clear()

    def text(self, cell: Element, value: str) -> str:
        """What a cell with this stored value holds. An error is its text, such as #DIV/0!."""
        kind, style = cell.get("t", "n"), cell.get("s", "0")
        if kind == "inlineStr":
            return "".join(map(_string, cell.iterfind("{*}is")))
        if kind == "s" and value:
            return self._strings[int(value)]
        if kind != "n" or not value:
            return str(value in TRUE) if kind == "b" and value else str(unescape(value))
        number = float(value)
        if style in self._dates:
            try:
                moment: datetime | time = from_excel(number, self._epoch, self._dates[style])
            except (OverflowError, ValueError):
                return "#VALUE!"
            return str(moment) if isinstance(moment, time) else spell(moment)
        if abs(number) >= 1e15:
            # A spreadsheet keeps 15 digits. In this form, an id is known to have been rounded.
            return np.format_float_scientific(number, trim="0").upper()
        text = str(int(number) if number.is_integer() else number)
        return text + TYPED if "." in text and "e" not in text else text

    def code(self, cell: Element, text: str) -> str | None:
        """A whole number as the sheet shows it, if that is with leading zeros or a hyphen."""
        if not (code := self._codes.get(cell.get("s", "0"))) or cell.get("t", "n") != "n":
            return None
        digits, tail = text.zfill(code.count("0")), code.partition("-")[2].count("0")
        return (
            (f"{digits[:-tail]}-{digits[-tail:]}" if tail else digits) if text.isdigit() else None
        )


def _string(element: Element) -> str:
    """The text of a string's runs, without the guides to their pronunciation."""
    runs = [*element.iterfind("{*}t"), *element.iterfind("{*}r/{*}t")]
    return str(unescape("".join(run.text or "" for run in runs)))
