"""Assembled matrices in the Harwell-Boeing and Rutherford-Boeing formats: compressed columns on Fortran cards."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import numpy as np
from scipy import sparse

from ipusim.errors import InputError

from ._checks import at_line, complex_error, require_matrix_size
from ._numbers import parse_integer, parse_real, quote, to_float
from ._triplets import Triplets, require_indices

_TYPE_LINE = re.compile(rb"\s*[RCPIQ][SUHZR][AE](\s+\d+){3}", re.IGNORECASE)
_FORMAT = re.compile(r"\((?:([+-]?\d+)P,?)?(\d*)(?:I|ES|EN|[EDFG])([1-9]\d*)(?:\.(\d+))?(?:E\d+)?\)")
_MIRROR_SIGNS = {"U": 0, "R": 0, "S": 1, "H": 1, "Z": -1}


def has_header(head: bytes) -> bool:
    lines = head.splitlines()
    return len(lines) > 2 and _TYPE_LINE.match(lines[2]) is not None


@dataclass(frozen=True)
class _Format:
    """A Fortran edit descriptor such as (1P3D24.15): scale 1, 3 fields to a line, 24 wide, 15 decimals."""

    scale: int
    per_line: int
    width: int
    decimals: int

    def parse_value(self, field: str, name: str, line: int) -> float:
        value = parse_real(field, name, line)
        if value and self.decimals and "." not in field:
            raise InputError(
                f"{at_line(name, line)}: {quote(field)} has no decimal point, so Fortran would divide it by "
                f"1e{self.decimals} and other readers would not. Write the decimal point."
            )
        if self.scale and field.lstrip("+-").replace(".", "").isdigit():  # an exponent overrides the scale factor
            return parse_real(f"{field}e{-self.scale}", name, line)
        return value


class _Cards:
    """The lines of a file, taken one section after another."""

    def __init__(self, lines: list[bytes], name: str, taken: int) -> None:
        self.lines, self.name, self.taken = lines, name, taken

    def take(
        self, count: int, form: _Format, what: str, parse: Callable[[str, str, int], float]
    ) -> tuple[np.ndarray, Callable[[int], int]]:
        """Return the next `count` numbers, and a function from a position among them to its line."""
        first_line = self.taken + 1
        numbers: list[float] = []
        while len(numbers) < count:
            if self.taken >= len(self.lines):
                raise InputError(
                    f"{at_line(self.name, len(self.lines))}: the file ends after {len(numbers)} of {count} {what}. "
                    "It is truncated: fetch it again."
                )
            self.taken += 1
            fields = self._split(min(form.per_line, count - len(numbers)), form, what)
            numbers += [parse(field, self.name, self.taken) for field in fields]
        return np.array(numbers), lambda position: first_line + position // form.per_line

    def require_end(self) -> None:
        for number, line in enumerate(self.lines[self.taken :], self.taken + 1):
            if line.strip():
                raise InputError(
                    f"{at_line(self.name, number)}: the file goes on after the matrix that its header describes. "
                    "Check the type and sizes on line 3, and keep one matrix in a file."
                )

    def _split(self, count: int, form: _Format, what: str) -> list[str]:
        line = self.lines[self.taken - 1].decode(errors="replace")
        where = at_line(self.name, self.taken)
        if not line.endswith(("\n", "\r")) and len(line) < count * form.width:
            raise InputError(f"{where}: the file ends in the middle of this line. It is truncated: fetch it again.")
        # Blanks come first because some writers, SciPy among them, do not keep to the width that they declare.
        fields = line.split()
        if len(fields) == count and all(len(field) <= form.width and to_float(field) is not None for field in fields):
            return fields
        fields = [line[k * form.width : (k + 1) * form.width].strip() for k in range(count)]
        if not all(fields) or line[count * form.width : form.per_line * form.width].strip():
            raise InputError(
                f"{where}: expected {count} {what}, each {form.width} characters wide. "
                "Check the sizes on line 3 and the formats on line 4."
            )
        return [re.sub(r"(?<=[EeDd]) ", "+", field) for field in fields]  # old compilers print E 02 for E+02


def read_matrix(stream: IO[bytes], name: str) -> sparse.csr_array:
    head = stream.read(1 << 12)
    _, counts, sizes, formats = [line.decode(errors="replace").upper() for line in (*head.splitlines(), b"")[:4]]
    kind, *numbers = sizes.split()
    field, symmetry, storage = list(kind)
    rows, columns, entries = (parse_integer(number, name, 3) for number in numbers[:3])
    _require_assembled_real(field, storage, at_line(name, 3))
    require_matrix_size(at_line(name, 3), (rows, columns), entries)
    forms = _parse_formats(formats, 2 if field == "P" else 3, at_line(name, 4))
    has_vectors = any(parse_integer(count, name, 2) for count in counts.split()[4:5])

    cards = _Cards((head + stream.read()).splitlines(keepends=True), name, taken=5 if has_vectors else 4)
    pointers, pointer_line = cards.take(columns + 1, forms[0], "column pointers", parse_integer)
    _require_pointers(pointers, entries, name, pointer_line)
    row_indices, index_line = cards.take(entries, forms[1], "row indices", parse_integer)
    require_indices(row_indices, rows, "row", name, index_line)
    values = np.ones(entries) if field == "P" else cards.take(entries, forms[2], "values", forms[2].parse_value)[0]
    if not has_vectors:
        cards.require_end()
    column_indices = np.repeat(np.arange(columns), np.diff(pointers))
    triplets = Triplets(name, (rows, columns), row_indices - 1, column_indices, values, index_line)
    return triplets.assemble(_MIRROR_SIGNS[symmetry])


def _require_assembled_real(field: str, storage: str, where: str) -> None:
    if field == "C":
        raise complex_error(where)
    if field == "Q":
        raise InputError(f"{where}: type Q keeps its values in another file. Save pattern and values together.")
    if storage == "E":
        raise InputError(
            f"{where}: the matrix is elemental (unassembled). Assemble it, and save it as type RUA or RSA."
        )


def _parse_formats(line: str, count: int, where: str) -> list[_Format]:
    matches = [_FORMAT.fullmatch(text) for text in re.findall(r"\(.*?\)", line.replace(" ", ""))[:count]]
    forms = [_Format(int(m[1] or 0), int(m[2] or 1), int(m[3]), int(m[4] or 0)) for m in matches if m]
    if len(forms) < count or not all(form.per_line for form in forms):
        raise InputError(
            f"{where}: expected {count} Fortran formats such as (16I5) or (1P3D24.15), but found {quote(line.strip())}."
        )
    return forms


def _require_pointers(pointers: np.ndarray, entries: int, name: str, line_of: Callable[[int], int]) -> None:
    wrong = np.append(pointers[0] != 1, np.diff(pointers) < 0)
    wrong[-1] |= pointers[-1] != entries + 1
    if wrong.any():
        position = int(wrong.argmax())
        raise InputError(
            f"{at_line(name, line_of(position))}: column pointer {position + 1} is {pointers[position]}, but pointers "
            f"must start at 1, never fall, and end at {entries + 1}, one past the number of entries on line 3."
        )
