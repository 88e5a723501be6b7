"""Assembled matrices in the Harwell-Boeing and Rutherford-Boeing formats: compressed columns on Fortran cards."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import numpy as np
from scipy import sparse

from ipusim.errors import InputError

from ._checks import at_line, require_matrix_size, require_memory
from ._fortran import Field, Format, parse_format, split_formats
from ._lines import read_whole
from ._numbers import parse_integer, parse_real, quote, to_float
from ._triplets import LineOf, Triplets, require_indices
from ._variables import Variables

_TYPE_LINE = re.compile(rb"\s*[RCPIQ][SUHZR][AE](\s+\d+){3}", re.IGNORECASE)
_VECTOR_LINE = re.compile(r"\s*(?P<storage>[FM])(?P<others>[GXN ]{0,2})\s*(?P<count>[1-9]\d*)(\s+(?P<entries>\d+))?")
_SYMMETRIES = {"U": "general", "R": "general", "S": "symmetric", "H": "hermitian", "Z": "skew-symmetric"}


def has_header(head: bytes) -> bool:
    lines = head.splitlines()
    return len(lines) > 2 and _TYPE_LINE.match(lines[2]) is not None


@dataclass(frozen=True)
class _Header:
    """The first four lines. `field` is R, I, C or P: real, integer, complex or a pattern."""

    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int
    formats: list[str]  # of pointers, indices, values and right-hand sides
    has_vectors: bool


class _Cards:
    """The lines of a file, taken one section after another."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self.name = name
        self.lines = read_whole(stream, name).splitlines(keepends=True)
        self.header = _parse_header([self.text(number) for number in (2, 3, 4)], name)
        self.taken = 5 if self.header.has_vectors else 4

    def text(self, number: int) -> str:
        return self.lines[number - 1].decode(errors="replace") if number <= len(self.lines) else ""

    def take_columns(self, shape: tuple[int, int], entries: int, value_format: int | None) -> Triplets:
        """The next three sections: column pointers, row indices and values. With no format, the values are 1."""
        pointers, pointer_line = self._take(shape[1] + 1, 0, "column pointers", _parse_index)
        _require_pointers(pointers, entries, self.name, pointer_line)
        rows, index_line = self._take(entries, 1, "row indices", _parse_index)
        require_indices(rows, shape[0], "row", self.name, index_line)
        values = np.ones(entries) if value_format is None else self.take_values(entries, value_format)
        columns = np.repeat(np.arange(shape[1]), np.diff(pointers))
        return Triplets(self.name, shape, rows.astype(np.int64) - 1, columns, values, index_line)

    def take_values(self, count: int, which_format: int) -> np.ndarray:
        if self.header.field != "C":
            return self._take(count, which_format, "values", _parse_value)[0]
        parts, _ = self._take(2 * count, which_format, "real and imaginary parts", _parse_value)
        return parts[::2] + 1j * parts[1::2]

    def require_end(self) -> None:
        for number, line in enumerate(self.lines[self.taken :], self.taken + 1):
            if line.strip():
                raise InputError(
                    f"{at_line(self.name, number)}: the file goes on after the matrix that its header describes. "
                    "Check the type and sizes on line 3, and keep one matrix in a file."
                )

    def _take(
        self, count: int, which_format: int, what: str, parse: Callable[[str, Field, str, int], float]
    ) -> tuple[np.ndarray, LineOf]:
        """Return the next `count` numbers, and a function from a position among them to its line."""
        form = self._format(which_format, what)
        numbers: list[float] = []
        lines: list[int] = []
        while len(numbers) < count:
            if self.taken >= len(self.lines):
                raise InputError(
                    f"{at_line(self.name, len(self.lines))}: the file ends after {len(numbers)} of {count} {what}. "
                    "It is truncated: fetch it again."
                )
            self.taken += 1
            if self.lines[self.taken - 1].isspace():
                continue
            fields = (form.later if numbers else form.first)[: count - len(numbers)]
            texts = self._split(fields, form, what)
            numbers += [parse(text, field, self.name, self.taken) for text, field in zip(texts, fields, strict=True)]
            lines.append(self.taken)
        return np.array(numbers), lambda position: lines[form.line_of(position)]

    def _format(self, which: int, what: str) -> Format:
        formats = self.header.formats
        form = parse_format(formats[which]) if which < len(formats) else None
        if form is None:
            raise InputError(
                f"{at_line(self.name, 4)}: expected Fortran formats such as (16I5) or (1P3D24.15), but "
                f"{quote(self.text(4).strip())} has none for the {what}."
            )
        return form

    def _split(self, fields: list[Field], form: Format, what: str) -> list[str]:
        line = self.text(self.taken)
        where = at_line(self.name, self.taken)
        widths = [field.end - field.start for field in fields]
        words = line.split()
        if not line.endswith(("\n", "\r")) and len(line) < fields[-1].end and not self._ends_as_usual():
            raise InputError(f"{where}: the file ends in the middle of this line. It is truncated: fetch it again.")
        # Blanks come first because some writers, SciPy among them, do not keep to the width that they declare.
        if len(words) == len(fields) and all(to_float(word) is not None for word in words):
            if all(len(word) <= width for word, width in zip(words, widths, strict=True)):
                return words
        texts = [line[field.start : field.end].strip() for field in fields]
        if not all(texts) or line[fields[-1].end : form.later[-1].end].strip():
            raise InputError(
                f"{where}: expected {len(fields)} {what}, each {widths[0]} characters wide. "
                "Check the sizes on line 3 and the formats on line 4."
            )
        return [re.sub(r"(?<=[EeDd]) ", "+", text) for text in texts]  # old compilers print E 02 for E+02

    def _ends_as_usual(self) -> bool:
        """Whether the last number of this line has as much after its point as the number before it."""
        words = (self.text(self.taken - 1) + self.text(self.taken)).split()
        fractions = [word.partition(".")[2] for word in words[-2:]]
        return len(fractions) == 2 and len(fractions[0]) == len(fractions[1]) > 0


def read_matrix(stream: IO[bytes], name: str) -> sparse.csr_array:
    cards = _Cards(stream, name)
    matrix = _take_matrix(cards)
    if not cards.header.has_vectors:
        cards.require_end()
    return matrix


def read_vectors(stream: IO[bytes], name: str) -> Variables:
    """The right-hand sides `b` that follow the matrix, with the guesses `x0` and solutions `x` if there are any."""
    cards = _Cards(stream, name)
    if not cards.header.has_vectors:
        raise InputError(f"{name}: this Harwell-Boeing file holds a matrix and no right-hand side.")
    described = _VECTOR_LINE.match(cards.text(5).upper())
    if described is None:
        raise InputError(
            f"{at_line(name, 5)}: expected the type and number of the right-hand sides, as in 'F 1 0', "
            f"but found {quote(cards.text(5).strip())}."
        )
    rows, columns = _take_matrix(cards).shape
    count = parse_integer(described["count"], name, 5)
    require_memory(at_line(name, 5), f"{count:,} right-hand sides", 32 * rows * count)
    value_format = 2 if cards.header.field == "P" and len(cards.header.formats) == 3 else 3

    def take_full(length: int) -> np.ndarray:
        return cards.take_values(length * count, value_format).reshape(count, length).T

    if described["storage"] == "F":
        vectors = {"b": take_full(rows)}
    else:
        entries = parse_integer(described["entries"] or "0", name, 5)
        vectors = {"b": cards.take_columns((rows, count), entries, value_format).assemble("general")}
    for letter, vector in (("G", "x0"), ("X", "x")):
        if letter in described["others"]:
            vectors[vector] = take_full(columns)
    return vectors


def _take_matrix(cards: _Cards) -> sparse.csr_array:
    header = cards.header
    value_format = None if header.field == "P" else 2
    return cards.take_columns(header.shape, header.entries, value_format).assemble(header.symmetry)


def _parse_header(lines: list[str], name: str) -> _Header:
    counts, sizes, formats = lines
    kind, *numbers = sizes.upper().split()
    field, symmetry, storage = list(kind)
    rows, columns, entries = (parse_integer(number, name, 3) for number in numbers[:3])
    where = at_line(name, 3)
    if field == "Q":
        raise InputError(f"{where}: type Q keeps its values in another file. Save pattern and values together.")
    if storage == "E":
        raise InputError(
            f"{where}: the matrix is elemental (unassembled). Assemble it, and save it as type RUA or RSA."
        )
    if rows != columns and _SYMMETRIES[symmetry] != "general":
        raise InputError(f"{where}: {rows} x {columns} is not square, so it cannot be {_SYMMETRIES[symmetry]}.")
    require_matrix_size(where, (rows, columns), entries, mirrored=_SYMMETRIES[symmetry] != "general")
    has_vectors = any(parse_integer(count, name, 2) for count in counts.split()[4:5])
    return _Header(field, _SYMMETRIES[symmetry], (rows, columns), entries, split_formats(formats), has_vectors)


def _parse_index(text: str, field: Field, name: str, line: int) -> int:
    return parse_integer(text, name, line)


def _parse_value(text: str, field: Field, name: str, line: int) -> float:
    value = parse_real(text, name, line)
    if value and field.decimals and "." not in text:
        raise InputError(
            f"{at_line(name, line)}: {quote(text)} has no decimal point, so Fortran would divide it by "
            f"1e{field.decimals} and other readers would not. Write the decimal point."
        )
    if field.scale and text.lstrip("+-").replace(".", "").isdigit():  # an exponent overrides the scale factor
        return parse_real(f"{text}e{-field.scale}", name, line)
    return value


def _require_pointers(pointers: np.ndarray, entries: int, name: str, line_of: LineOf) -> None:
    wrong = np.append(pointers[0] != 1, np.diff(pointers) < 0)
    wrong[-1] |= pointers[-1] != entries + 1
    if wrong.any():
        position = int(wrong.argmax())
        raise InputError(
            f"{at_line(name, line_of(position))}: column pointer {position + 1} is {pointers[position]}, but pointers "
            f"must start at 1, never fall, and end at {entries + 1}, one past the number of entries in the header."
        )
