"""The numbers in chosen columns of a delimited table.

The careful parser defines the grammar and explains faults. Arrow's CSV parser takes large blocks first, and any block
that it cannot vouch for goes to the careful one.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ipusim.errors import InputError

from ._cells import SPACES, Dialect
from ._checks import at_line, require_memory
from ._hints import settle_with
from ._lines import decode_lines
from ._numbers import parse_number, quote
from ._table import spellings
from ._triplets import LineOf, line_finder

QUICK_BYTES = 1 << 17  # parsing this much in Python takes as long as importing Arrow
_TOTALS = re.compile(rb"""[\s,;|"']*((grand )?totals?|sums?)\b""", re.IGNORECASE)


@dataclass(frozen=True)
class Columns:
    """The positions of the cells that are `read` as numbers, and of those that are `ignored`. All others are empty."""

    read: list[int]
    ignored: list[int]
    width: int
    blank_is_zero: bool = False


def parse_columns(
    blocks: Iterable[bytes], dialect: Dialect, columns: Columns, name: str, line: int
) -> tuple[np.ndarray, LineOf]:
    """A row of numbers for each line that is not empty, and each row's line. The blocks start at `line`."""
    tables = [np.empty((0, len(columns.read)))]
    line_numbers: list[Sequence[int]] = []
    last_line = b""
    for block in blocks:
        last_line = _last_filled_line(block) or last_line
        table = _parse_quickly(block, dialect, columns) if len(block) >= QUICK_BYTES else None
        if table is None:
            lines = decode_lines(block)
            table, numbers = _parse_carefully(lines, dialect, columns, name, line)
            line_numbers.append(numbers)
            line += len(lines)
        else:
            line_numbers.append(range(line, line + len(table)))
            line += len(table)
        tables.append(table)
        require_memory(name, f"its first {line:,} lines", 3 * sum(table.nbytes for table in tables))
    grid = np.concatenate(tables)
    line_of = line_finder(line_numbers)
    if _TOTALS.match(last_line):
        raise InputError(f"{at_line(name, line_of(len(grid) - 1))}: this line holds totals, not data. Remove it.")
    return grid, line_of


def _last_filled_line(block: bytes) -> bytes:
    filled = block.rstrip(b" \t\r\n,;")
    return filled[max(filled.rfind(b"\n"), filled.rfind(b"\r")) + 1 :]


def _parse_carefully(
    lines: list[str], dialect: Dialect, columns: Columns, name: str, first_line: int
) -> tuple[np.ndarray, list[int]]:
    known = {*columns.read, *columns.ignored}
    values: list[float | complex] = []
    numbers = []
    for number, line in enumerate(lines, first_line):
        cells = dialect.split(line)
        if not cells:
            continue
        for position in columns.read:
            cell = cells[position] if position < len(cells) else ""
            if not cell and not columns.blank_is_zero:
                raise InputError(
                    f"{at_line(name, number)}: column {position + 1} has no value: the cell is empty. Fill it in. "
                    f"Is this a dense matrix whose zeros were left out? {settle_with('blank-is-zero')}"
                )
            values.append(parse_number(cell or "0", name, number))
        for position, cell in enumerate(cells):
            if cell and position not in known:
                raise InputError(
                    f"{at_line(name, number)}: {quote(line.strip())} has a cell in column {position + 1}, where the "
                    "first lines have none. Keep one table in a file, and write numbers with a decimal point."
                )
        numbers.append(number)
    return np.array(values).reshape(len(numbers), len(columns.read)), numbers


def _parse_quickly(block: bytes, dialect: Dialect, columns: Columns) -> np.ndarray | None:
    """A table with exactly one row for each line, or None."""
    import pyarrow as pa
    from pyarrow import csv

    if b"#" in block or b"%" in block:
        return None
    if dialect.separator == SPACES:
        attempts = spellings(block.replace(b'"', b"") if columns.ignored == [0] else block)
    else:
        attempts = iter([(block, dialect.separator, False), (block, dialect.separator, True)])
    for text, delimiter, ends_in_delimiter in attempts:
        # The type `null` admits only empty cells.
        types = {str(position): pa.null() for position in range(columns.width + ends_in_delimiter)}
        types |= {str(position): pa.binary() for position in columns.ignored}
        types |= {str(position): pa.float64() for position in columns.read}
        decimal_mark = "," if dialect.spelling == "decimal-comma" else "."
        try:
            table = csv.read_csv(
                pa.BufferReader(pa.py_buffer(text)),
                csv.ReadOptions(column_names=list(types), use_threads=False, block_size=1 << 23),
                csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
                csv.ConvertOptions(column_types=types, null_values=[""], decimal_point=decimal_mark),
            )
        except pa.ArrowInvalid:
            continue
        numbers = np.column_stack([table[position].to_numpy() for position in columns.read])
        is_whole = len(numbers) == len(block.splitlines()) if b'"' in block else True  # a quote can swallow line ends
        return numbers if is_whole and np.isfinite(numbers).all() else None
    return None
