"""Blocks of lines that each hold some indices and values, parsed into columns.

The careful parser defines the grammar and explains faults. Arrow's CSV parser, which also converts whole fields or
nothing, takes the blocks of a large file first; any block that it cannot vouch for goes to the careful one.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from ipusim.errors import InputError
from ipusim.host_limits import usable_cores

from ._checks import at_line
from ._numbers import parse_integer, parse_real, quote

_COMMENT = re.compile(r"(?<!\S)[%#]")
_MAX_THREADS = 16
_CACHED_BYTES = 1 << 17  # temporaries of this size stay in the cache
_MARK = 0x7F  # has every bit of a space and of a tab, so OR turns either into it

Columns = list[np.ndarray]


@dataclass(frozen=True)
class Layout:
    """What each line holds: an index for each of `axes`, then the `parts` of a value, of which a pattern has none."""

    axes: tuple[str, ...]
    parts: tuple[str, ...]

    @property
    def fields(self) -> tuple[str, ...]:
        return self.axes + self.parts


def split_fields(line: bytes) -> list[str]:
    """The fields before any comment. A sign inside a field, as in 5% or 1.#INF, starts no comment."""
    text = line.decode(errors="replace")
    if "%" in text or "#" in text:
        text = _COMMENT.split(text)[0]
    return text.split()


def parse_blocks(
    blocks: Iterable[bytes], layout: Layout, name: str, line: int, large: bool
) -> Iterator[tuple[Columns, Sequence[int]]]:
    """Yield the columns of each block and the line number of each of its entries. `line` numbers the first line."""
    attempts = _attempt_in_threads(blocks, layout) if large else ((block, None) for block in blocks)
    for block, columns in attempts:
        if columns is None:
            lines = block.splitlines()
            yield _parse_carefully(lines, layout, name, line)
            line += len(lines)
        else:
            yield columns, range(line, line + len(columns[0]))
            line += len(columns[0])


def _parse_carefully(lines: list[bytes], layout: Layout, name: str, first_line: int) -> tuple[Columns, list[int]]:
    indices: list[int] = []
    values: list[float] = []
    numbers: list[int] = []
    width, axes = len(layout.fields), len(layout.axes)
    for number, line in enumerate(lines, first_line):
        fields = split_fields(line)
        if not fields:
            continue
        if len(fields) != width:
            raise InputError(
                f"{at_line(name, number)}: the banner calls for {width} field(s) on a line ({', '.join(layout.fields)})"
                f", but {quote(' '.join(fields))} has {len(fields)}. Check the banner, separate fields by spaces, and "
                "check that the file is complete."
            )
        for field in fields[:axes]:
            indices.append(parse_integer(field, name, number))
        for field in fields[axes:]:
            values.append(parse_real(field, name, number))
        numbers.append(number)
    columns = [np.array(indices[axis::axes], dtype=np.int64) for axis in range(axes)]
    parts = len(layout.parts)
    return columns + [np.array(values[part::parts]) for part in range(parts)], numbers


def _attempt_in_threads(blocks: Iterable[bytes], layout: Layout) -> Iterator[tuple[bytes, Columns | None]]:
    threads = min(usable_cores(), _MAX_THREADS)
    pending: deque[tuple[bytes, Future[Columns | None]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for block in blocks:
            pending.append((block, pool.submit(_parse_quickly, block, layout)))
            if len(pending) > 2 * threads:
                oldest, future = pending.popleft()
                yield oldest, future.result()
        for block, future in pending:
            yield block, future.result()


def _parse_quickly(block: bytes, layout: Layout) -> Columns | None:
    """Columns with exactly one entry for each line, or None."""
    import pyarrow as pa
    from pyarrow import csv

    if b"x" in block or b"X" in block or _MARK in block:  # Arrow would read hexadecimal integers
        return None
    for exponent in (b"D", b"d"):
        if exponent in block:
            block = block.replace(exponent, b"e")
    types = {field: pa.float64() if field in layout.parts else pa.int32() for field in layout.fields}
    for text, delimiter, ends_in_delimiter in spellings(block):
        schema = {**types, "end": pa.binary()} if ends_in_delimiter else types
        try:
            table = csv.read_csv(
                pa.BufferReader(pa.py_buffer(text)),
                csv.ReadOptions(column_names=list(schema), use_threads=False, block_size=1 << 23),
                csv.ParseOptions(delimiter=delimiter, quote_char=False, ignore_empty_lines=False),
                csv.ConvertOptions(column_types=schema, null_values=[]),
            )
        except pa.ArrowInvalid:
            continue
        if ends_in_delimiter and any(chunk.buffers()[-1].to_pybytes().strip() for chunk in table["end"].chunks):
            return None  # an extra field, on a last line that has no line end
        columns = [table[field].to_numpy() for field in types]
        return columns if all(np.isfinite(part).all() for part in columns[len(layout.axes) :]) else None
    return None


def spellings(block: bytes) -> Iterator[tuple[bytes | np.ndarray, str, bool]]:
    """The block as CSV, cheapest first: as it is, with padded columns, and with blanks at the ends of lines too."""
    yield block, " ", False
    yield _mark_field_ends(block), chr(_MARK), False
    end = b"\r" if b"\r" in block else b"\n"
    yield _mark_field_ends(block.replace(end, b" " + end)), chr(_MARK), True


def _mark_field_ends(block: bytes) -> np.ndarray:
    """Turn the first blank after each field into a delimiter. Arrow trims the other blanks."""
    text = np.frombuffer(block, np.uint8)
    marked = np.empty_like(text)
    marked[:1] = text[:1]
    has_tabs = b"\t" in block
    for start in range(0, text.size, _CACHED_BYTES):
        piece = text[start : start + _CACHED_BYTES + 1]
        ends = piece[1:] == ord(" ")
        if has_tabs:
            ends |= piece[1:] == ord("\t")
        ends &= piece[:-1] > ord(" ")
        np.bitwise_or(piece[1:], ends.view(np.uint8) * np.uint8(_MARK), out=marked[start + 1 : start + piece.size])
    return marked
