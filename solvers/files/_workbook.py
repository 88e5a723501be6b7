"""A sheet of an Excel workbook, turned into the text that the readers of tables take. Each row becomes a line."""

import io
import re
import warnings
from typing import IO, Any

from ipusim.errors import InputError

from ._variables import choose, named


def read_sheet(stream: IO[bytes], wanted: str | None, usual: str, name: str) -> tuple[IO[bytes], str]:
    """The text and name of a sheet: the one that is wanted, the `usual` one, or the only one with numbers."""
    sheets = _read_sheets(stream, name)
    with_numbers = [title for title, rows in sheets.items() if any(map(_has_number, rows))]
    titles = {title: repr(title) for title in sheets}
    title = choose(titles, wanted, [named(sheets, usual), with_numbers], "sheet of numbers", name)
    lines = ["\t".join(map(_cell_text, row)) + "\n" for row in sheets[title]]
    return io.BytesIO("".join(lines).encode()), f"{name}:{title}"


def _read_sheets(stream: IO[bytes], name: str) -> dict[str, list[tuple[Any, ...]]]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not needed
            workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # some programs declare too small a range
            return {sheet.title: list(sheet.values) for sheet in workbook.worksheets}
    except MemoryError:
        raise
    except Exception as error:  # the library raises errors of many types for a damaged file
        raise InputError(f"{name}: this workbook is damaged ({error}). Save it again, as .xlsx or CSV.") from error


def _has_number(row: tuple[Any, ...]) -> bool:
    return any(_cell_text(cell).lstrip("+-.")[:1].isdigit() for cell in row)


def _cell_text(cell: Any) -> str:
    return "" if cell is None else re.sub(r"[\t\r\n]", " ", str(cell))
