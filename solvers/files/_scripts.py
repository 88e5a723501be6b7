"""Named arrays in text: the MATLAB scripts that PETSc writes, and Octave's own format. Nothing is ever executed."""

import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from scipy import sparse

from ipusim.errors import InputError

from ._cells import COMMAS, SPACES, Dialect
from ._checks import at_line, require_matrix_size
from ._lines import read_whole
from ._numbers import parse_integer, quote
from ._text_grid import Columns, parse_columns
from ._triplets import LineOf, Triplets, whole_indices
from ._variables import Variables

_SCRIPT = re.compile(rb"(\A|[\r\n])[ \t]*[A-Za-z]\w*[ \t]*=[ \t]*(\[|zeros\()")
_OCTAVE = re.compile(rb"# name: (?P<name>\S+)\s+# type: (?P<type>[^\r\n]*)(?P<facts>(\s+# (?!name)\w+: \d+)*)")
_NAME = rb"[A-Za-z][\w.]*"
_STATEMENT = re.compile(
    rb"[\s;]+|[%#][^\n]*"
    rb"|(?P<target>" + _NAME + rb")[ \t]*=[ \t]*"
    rb"(\[(?P<rows>[^\]]*)\](?P<transposed>\.?')?"
    rb"|zeros\((?P<promised>\d{1,15}),\s*\d+\)"
    rb"|spconvert\((?P<source>" + _NAME + rb")\))"
)


def is_script(head: bytes) -> bool:
    return _SCRIPT.search(head) is not None


def is_octave(head: bytes) -> bool:
    return _OCTAVE.search(head) is not None


def read_script(stream: IO[bytes], name: str) -> Variables:
    """The results of statements of the forms `x = [...]` and `A = spconvert(x)`."""
    variables: Variables = {}
    lines_of: dict[str, LineOf] = {}
    promised: dict[str, int] = {}
    for statement, line in _statements(_read_text(stream, name), name):
        target = statement["target"].decode()
        if statement["promised"]:
            promised[target] = int(statement["promised"])
        elif statement["source"]:
            source = statement["source"].decode()
            if source not in lines_of:
                raise InputError(f"{at_line(name, line)}: {source} is not a table of numbers from an earlier line.")
            variables[target] = _from_triplets(variables.pop(source), lines_of.pop(source), None, name)
        else:
            table, lines_of[target] = _parse_rows(statement["rows"], name, line)
            # PETSc's count may leave out the last entry, a zero that only gives the size.
            if len(table) < promised.pop(target, 0):
                raise InputError(f"{at_line(name, line)}: {target} has fewer rows than the `zeros` above promises.")
            if statement["transposed"]:
                table = table.conj().T if statement["transposed"] == b"'" else table.T
            variables[target] = table
    return variables


def read_octave(stream: IO[bytes], name: str) -> Variables:
    """The dense, sparse and diagonal matrices of the file. Variables of other types are passed over."""
    text = _read_text(stream, name)
    headers = list(_OCTAVE.finditer(text))
    variables: Variables = {}
    for header, end in zip(headers, [*(header.start() for header in headers[1:]), len(text)], strict=False):
        kind = header["type"].decode(errors="replace").split()
        line = 1 + text.count(b"\n", 0, header.end())
        words = header["facts"].decode().split()
        facts = {key: parse_integer(number, name, line) for key, number in zip(words[1::3], words[2::3], strict=True)}
        if "matrix" not in kind or "permutation" in kind or not facts.get("rows:") or not facts.get("columns:"):
            continue
        shape = (facts["rows:"], facts["columns:"])
        table, line_of = _parse_rows(_without_pairs(text[header.end() : end]), name, line)
        expected = facts.get("nnz:", min(shape) if "diagonal" in kind else shape[0])
        if len(table) != expected:
            raise InputError(f"{at_line(name, line)}: expected {expected} lines of numbers, but found {len(table)}.")
        if "sparse" in kind:
            table = _from_triplets(table, line_of, shape, name) if expected else sparse.coo_array(shape)
        elif "diagonal" in kind:
            table = sparse.coo_array((table[:, 0], np.diag_indices(expected)), shape=shape)
        variables[header["name"].decode(errors="replace")] = table
    return variables


def _read_text(stream: IO[bytes], name: str) -> bytes:
    return read_whole(stream, name).replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _without_pairs(text: bytes) -> bytes:
    """Turn Octave's complex number (1,-2) into 1+-2i."""
    return re.sub(rb"\(([^\s,()]+),([^\s,()]+)\)", rb"\1+\2i", text)


def _statements(text: bytes, name: str) -> Iterator[tuple[re.Match[bytes], int]]:
    position = 0
    line = 1
    while position < len(text):
        statement = _STATEMENT.match(text, position)
        if statement is None:
            found = text[position : position + 80].splitlines()[0].decode(errors="replace")
            raise InputError(
                f"{at_line(name, line)}: {quote(found)} is cut short, or is neither `NAME = [numbers]` nor "
                "`NAME = spconvert(NAME)`. Scripts are not run: run it in MATLAB, and save the matrix as .mat."
            )
        if statement["target"]:
            yield statement, line
        line += text.count(b"\n", position, statement.end())
        position = statement.end()


def _parse_rows(text: bytes, name: str, line: int) -> tuple[np.ndarray, LineOf]:
    """The numbers between a pair of brackets. A row ends at a semicolon or with its line."""
    text = re.sub(rb"[%#][^\n]*", b"", text)
    if b";" in text:
        text = re.sub(rb";[ \t]*\n?", b"\n", text)
    dialect = Dialect(COMMAS if b"," in text else SPACES)
    first = re.search(rb"\S[^\n]*", text)
    width = len(dialect.split(first[0].decode(errors="replace"))) if first else 0
    # Without the line end after the bracket, a large table is fit for the quick parser.
    body = text.removeprefix(b"\n")
    return parse_columns([body], dialect, Columns(list(range(width)), [], width), name, line + len(text) - len(body))


def _from_triplets(table: np.ndarray, line_of: LineOf, shape: tuple[int, int] | None, name: str) -> Any:
    if table.shape[1] not in (3, 4):
        raise InputError(f"{name}: a sparse matrix needs lines of row, column and value, not {table.shape[1]} numbers.")
    rows = whole_indices(table[:, 0], 1, "row", name, line_of)
    columns = whole_indices(table[:, 1], 1, "column", name, line_of)
    largest = (int(rows.max()), int(columns.max()))
    if shape and (largest[0] > shape[0] or largest[1] > shape[1]):
        raise InputError(f"{name}: an index lies outside the declared size of {shape[0]} x {shape[1]}.")
    require_matrix_size(name, shape or largest, len(table))
    values = table[:, 2] + 1j * table[:, 3] if table.shape[1] == 4 else table[:, 2]
    return Triplets(name, shape or largest, rows - 1, columns - 1, values, line_of).assemble("general")
