"""The Matrix Market exchange format, with the `vector` object that Lis and fast_matrix_market write."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import IO

import numpy as np
from scipy import sparse

from ipusim.errors import InputError

from ._checks import (
    at_line,
    holds_one_vector,
    require_columns_shape,
    require_matrix_size,
    require_memory,
)
from ._lines import read_blocks
from ._numbers import parse_integer, quote
from ._table import Layout, parse_blocks, split_fields
from ._triplets import Triplets, line_finder, require_indices

BANNER = re.compile(rb"%+[ \t]*MatrixMarket\b", re.IGNORECASE)

_LARGE_ENTRIES = 30_000  # parsing this many in Python takes as long as importing Arrow
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_EXAMPLE = "%%MatrixMarket matrix coordinate real general"
_PARTS = {"pattern": (), "complex": ("real part", "imaginary part")}
_BANNER_WORDS = {
    "object": ("matrix", "vector"),
    "format": ("coordinate", "array"),
    "field": ("real", "double", "integer", "unsigned-integer", "pattern", "complex"),
    "symmetry": ("general", "symmetric", "hermitian", "skew-symmetric"),
}


@dataclass(frozen=True)
class _Header:
    name: str
    size_line: int
    shape: tuple[int, int]
    entries: int
    layout: Layout
    symmetry: str

    @property
    def where(self) -> str:
        return at_line(self.name, self.size_line)


def read_matrix(stream: IO[bytes], name: str) -> sparse.csr_array:
    header, blocks = _read_header(stream, name)
    require_matrix_size(header.where, header.shape, header.entries, mirrored=header.symmetry != "general")
    matrix = _read_body(header, blocks)
    require_matrix_size(name, header.shape, matrix.nnz)
    return matrix


def read_vectors(stream: IO[bytes], name: str, rows: int) -> np.ndarray:
    header, blocks = _read_header(stream, name)
    require_columns_shape(header.where, header.shape, rows)
    require_memory(header.where, f"{header.entries:,} entries", 32 * header.entries)
    columns = _read_body(header, blocks).toarray()
    return columns.ravel() if holds_one_vector(header.shape, rows) else columns


def _read_header(stream: IO[bytes], name: str) -> tuple[_Header, Iterator[bytes]]:
    """Return the header, and the rest of the file in blocks of whole lines."""
    blocks = read_blocks(stream, name)
    words: list[str] = []
    number = 0
    for block in blocks:
        for match in _LINE.finditer(block):
            number += 1
            line = match[0].removeprefix(codecs.BOM_UTF8).strip()
            if not words and (banner := BANNER.match(line)):
                words = _parse_banner(split_fields(line[banner.end() :].lower()), at_line(name, number))
            elif fields := split_fields(line):
                if not words:
                    raise InputError(
                        f"{at_line(name, number)}: found {quote(' '.join(fields))} above the Matrix Market banner. "
                        f"Start the file with a line such as '{_EXAMPLE}'."
                    )
                return _parse_sizes(words, fields, name, number), chain([block[match.end() :]], blocks)
    raise InputError(f"{at_line(name, number)}: the file ends before its size line. It is empty or truncated.")


def _parse_banner(words: list[str], where: str) -> list[str]:
    if len(words) != len(_BANNER_WORDS):
        raise InputError(
            f"{where}: the banner must name object, format, field and symmetry and nothing else, as in '{_EXAMPLE}', "
            f"but it has {quote(' '.join(words))}."
        )
    for word, (role, known) in zip(words, _BANNER_WORDS.items(), strict=True):
        if word not in known:
            raise InputError(
                f"{where}: the banner has the unknown {role} {quote(word)}. Use one of {', '.join(known)}."
            )
    if words[1:3] == ["array", "pattern"]:
        raise InputError(f"{where}: an array lists values, so it cannot be a pattern. Use 'real' or 'coordinate'.")
    return words


def _parse_sizes(words: list[str], fields: list[str], name: str, line: int) -> _Header:
    kind, storage, field, symmetry = words
    where = at_line(name, line)
    axes = ("row", "column") if kind == "matrix" else ("row",)
    coordinate = storage == "coordinate"
    if kind == "vector" and coordinate and len(fields) == 1:  # Lis lists every entry and gives no count
        fields = fields * 2
    expected = [f"{axis}s" for axis in axes] + (["entries"] if coordinate else [])
    if len(fields) != len(expected):
        lis = " Lis appends vectors in this way: move them to files of their own." if len(fields) == 5 else ""
        raise InputError(f"{where}: the size line must be '{' '.join(expected)}', not {quote(' '.join(fields))}.{lis}")
    sizes = [parse_integer(size, name, line) for size in fields]
    if min(sizes) < 0:
        raise InputError(f"{where}: the size line {quote(' '.join(fields))} holds a negative size.")
    rows, columns = sizes[0], sizes[1] if kind == "matrix" else 1
    if symmetry != "general" and rows != columns:
        raise InputError(f"{where}: {rows} x {columns} is not square, so it cannot be {symmetry}. Declare it general.")
    if coordinate:
        entries = sizes[-1]
    elif symmetry == "general":
        entries = rows * columns
    else:
        below_diagonal = rows * (rows - 1) // 2
        entries = below_diagonal if symmetry == "skew-symmetric" else below_diagonal + rows
    layout = Layout(axes if coordinate else (), _PARTS.get(field, ("value",)))
    return _Header(name, line, (rows, columns), entries, layout, symmetry)


def _read_body(header: _Header, blocks: Iterator[bytes]) -> sparse.csr_array:
    name, layout, entries = header.name, header.layout, header.entries
    indices = [np.zeros(entries, np.int32 if size < 2**31 else np.int64) for size in header.shape]
    values = np.empty(entries, complex if len(layout.parts) == 2 else float) if layout.parts else np.ones(entries)
    line_numbers: list[Sequence[int]] = []
    start = 0
    for columns, lines in parse_blocks(blocks, layout, name, header.size_line + 1, entries > _LARGE_ENTRIES):
        end = start + len(lines)
        if end > entries:
            raise InputError(
                f"{at_line(name, lines[entries - start])}: too many entries: line {header.size_line} promises only "
                f"{entries}. Correct the size line, or remove the rest."
            )
        for axis, axis_name in enumerate(layout.axes):
            require_indices(columns[axis], header.shape[axis], axis_name, name, lines.__getitem__)
            np.subtract(columns[axis], 1, out=indices[axis][start:end])
        if layout.parts:
            values[start:end] = columns[len(layout.axes)]
        if len(layout.parts) == 2:
            values.imag[start:end] = columns[-1]
        line_numbers.append(lines)
        start = end
    if start < entries:
        raise InputError(
            f"{header.where}: too few entries: the size line promises {entries}, but the file ends after {start}. "
            "If it is truncated, fetch it again; otherwise correct the size line."
        )
    line_of = line_finder(line_numbers)
    if layout.axes:
        return Triplets(name, header.shape, indices[0], indices[1], values, line_of).assemble(header.symmetry)
    matrix = Triplets(name, header.shape, *_array_positions(header), values, line_of).assemble(header.symmetry)
    matrix.eliminate_zeros()
    return matrix


def _array_positions(header: _Header) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of an array's values: column by column, and only the lower triangle if it is mirrored."""
    if header.symmetry != "general":
        columns, rows = np.triu_indices(header.shape[0], k=int(header.symmetry == "skew-symmetric"))
    else:
        columns, rows = np.divmod(np.arange(header.entries), header.shape[0])
    return rows.copy(), columns.copy()  # views cannot be resized
