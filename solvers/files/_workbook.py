"""A sheet of an Excel workbook, turned into the text that the readers of tables take. Each row becomes a line."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

from ipusim.errors import InputError

from ._variables import choose, named


@dataclass(frozen=True)
class Sheet:
    """A sheet as text, its name in messages, and the one column of it that is wanted, if any."""

    text: IO[bytes]
    name: str
    column: str | None


@dataclass
class _Contents:
    """A sheet's rows as lines. `valueless` are stored cells such as "B2": blank ones, or formulas never computed."""

    lines: list[str] = field(default_factory=list)
    valueless: set[str] = field(default_factory=set)
    has_numbers: bool = False


def read_sheet(stream: IO[bytes], wanted: str | None, usual: str, name: str, or_column: bool = False) -> Sheet:
    """The sheet that is wanted, the `usual` one, or the only one with numbers.

    With `or_column`, `wanted` may also be a column, or "SHEET.COLUMN".
    """
    with _opened(stream, name, formulas=False) as workbook:
        sheets = {sheet.title: _read_contents(sheet) for sheet in workbook.worksheets}
    with_numbers = [title for title, contents in sheets.items() if contents.has_numbers]
    unnamed_choices = [named(sheets, usual), with_numbers, list(sheets)]
    column = None
    if or_column and wanted is not None and not named(sheets, wanted):
        title, _, last = wanted.rpartition(".")
        if named(sheets, title):
            wanted, column = title, last
        elif len(next(filter(None, unnamed_choices), [])) == 1:
            wanted, column = None, wanted
    title = choose({title: repr(title) for title in sheets}, wanted, unnamed_choices, "sheet of numbers", name)
    if sheets[title].valueless:
        _refuse_uncomputed(stream, title, sheets[title].valueless, name)
    return Sheet(io.BytesIO("".join(sheets[title].lines).encode()), f"{name}:{title}", column)


@contextmanager
def _opened(stream: IO[bytes], name: str, formulas: bool) -> Iterator[Any]:
    """The workbook, whose cells give either their formulas or the values that were saved with those."""
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not needed
            workbook = openpyxl.load_workbook(stream, read_only=True, data_only=not formulas)
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # some programs declare too small a range
            yield workbook
    except MemoryError:
        raise
    except Exception as error:  # the library raises errors of many types for a damaged file
        raise InputError(f"{name}: this workbook is damaged ({error}). Save it again, as .xlsx or CSV.") from error


def _read_contents(sheet: Any) -> _Contents:
    contents = _Contents()
    for row in sheet.rows:
        texts = ["" if cell.value is None else re.sub(r"[\t\r\n]", " ", str(cell.value)) for cell in row]
        contents.lines.append("\t".join(texts) + "\n")
        contents.has_numbers |= any(text.lstrip("+-.")[:1].isdigit() for text in texts)
        # A formula that gave "" has the type of a text, and a cell that is not stored has no coordinate.
        blanks = [cell for cell in row if cell.value is None and cell.data_type == "n"]
        contents.valueless.update(cell.coordinate for cell in blanks if hasattr(cell, "coordinate"))
    return contents


def _refuse_uncomputed(stream: IO[bytes], title: str, valueless: set[str], name: str) -> None:
    with _opened(stream, name, formulas=True) as workbook:
        formulas = [cell.coordinate for row in workbook[title].rows for cell in row if cell.data_type == "f"]
    if uncomputed := next((place for place in formulas if place in valueless), None):
        raise InputError(
            f"{name}:{title}: cell {uncomputed} has a formula but no value, as when a script wrote the workbook. "
            "Open it in a spreadsheet program and save it again."
        )
