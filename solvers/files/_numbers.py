"""One field of text as a number, in full or not at all."""

import cmath
import math
import re
from collections.abc import Iterable
from typing import Literal

from ipusim.errors import InputError

from ._checks import at_line, non_finite_error
from ._hints import Hints, settle_with

Spelling = Literal["decimal-comma", "decimal-point"] | None

# Fortran writes D or Q for E, and drops the letter to make room for a three-digit exponent.
_FORTRAN = re.compile(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+))(?:[dDqQ]([+-]?\d+)|(?<=\d)([+-]\d{3}))")
_COMMA = re.compile(r"[+-]?[\d.\s]*,[\d.,]+([eEdD][+-]?\d+)?")
_COMPLEX = re.compile(r"\(?([-+\d.eE]*[\d.])(?:[ij]|im)\)?")
_SPACED_COMPLEX = re.compile(r"(?<=[\d.]) ([+-]) (?=[-+\d.eE]{1,40}(?:[ij]|im)\b)")
_SPACES = "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_GROUPED = {
    "decimal-comma": re.compile(rf"(?<![\d.,])[1-9]\d{{0,2}}([.{_SPACES}]\d{{3}})+(?![\d.])"),
    "decimal-point": re.compile(rf"(?<![\d.,])[1-9]\d{{0,2}}([,{_SPACES}]\d{{3}})+(?![\d,])"),
}
_MAX_INTEGER = 2**53


def to_float(field: str) -> float | None:
    """The value of a decimal number as C, Fortran or a word processor writes it; None for anything else."""
    if "_" in field:
        return None
    field = field.replace("\N{MINUS SIGN}", "-")
    try:
        return float(field)
    except ValueError:
        match = _FORTRAN.fullmatch(field)
        if match is None or (match[3] and "." not in field):
            return None
        return float(f"{match[1]}e{match[2] or match[3]}")


def to_number(field: str) -> float | complex | None:
    """Like `to_float`, but also for 1+2i, (1+2j) and 1+2im, as MATLAB, R, NumPy and Julia write them."""
    if (value := to_float(field)) is not None:
        return value
    if match := _COMPLEX.fullmatch(field):
        try:
            return complex(match[1].replace("+-", "-") + "j")
        except ValueError:
            return None
    return None


def join_complex(line: str) -> str:
    """Turn each `1 + 2i` into `1+2i`, which is one field."""
    return _SPACED_COMPLEX.sub(r"\1", line)


def parse_number(field: str, name: str, line: int) -> float | complex:
    value = to_number(field)
    if value is not None and cmath.isfinite(value):
        return value
    where = at_line(name, line)
    if value is not None:
        raise non_finite_error(where, f"the value {quote(field)}")
    if _COMMA.fullmatch(field):
        raise InputError(
            f"{where}: {quote(field)} has a comma, which could be a decimal comma, group thousands or separate "
            f"columns. Write numbers as in 1234.5, or, for a table or a column, say which it is. "
            f"{settle_with('decimal-comma', 'decimal-point')}"
        )
    raise InputError(f"{where}: {quote(field)} is not a number. Write numbers as in -1234.5 or 1.2e-3.")


def parse_real(field: str, name: str, line: int) -> float:
    value = to_float(field)
    if value is not None and math.isfinite(value):
        return value
    parse_number(field, name, line)  # explains every other fault
    raise InputError(
        f"{at_line(name, line)}: {quote(field)} is complex. This format has a field for each part of a complex "
        "number, and says in its header that the values are complex."
    )


def parse_integer(field: str, name: str, line: int) -> int:
    """An index or a size. MATLAB and `numpy.savetxt` write these as 1.0e+00."""
    value = to_float(field)
    if value is None or not value.is_integer():
        raise InputError(f"{at_line(name, line)}: an index or size must be a whole number, not {quote(field)}.")
    if abs(value) > _MAX_INTEGER:
        raise InputError(f"{at_line(name, line)}: the index or size {quote(field)} is more than any memory can hold.")
    return int(value)


def respell(text: str, spelling: Spelling) -> str:
    """The text with its numbers as C writes them: 1.234,5 or 1,234.5 becomes 1234.5."""
    if spelling is None:
        return text
    text = _GROUPED[spelling].sub(lambda number: re.sub(r"\D", "", number[0]), text)
    return re.sub(r",(?=\d)", ".", text) if spelling == "decimal-comma" else text


def find_spelling(cells: Iterable[str], hints: Hints) -> Spelling:
    """The spelling that the user gave, or else the only one in which all of these cells' numbers make sense."""
    spellings: tuple[Spelling, ...] = ("decimal-comma", "decimal-point")
    for spelling in spellings:
        if spelling in hints:
            return spelling
    numbers = [cell for cell in cells if _COMMA.fullmatch(cell) or to_float(cell) is not None]
    if not any("," in number for number in numbers):
        return None
    possible = [spelling for spelling in spellings if all(_is_spelt(number, spelling) for number in numbers)]
    return possible[0] if len(possible) == 1 else None


def _is_spelt(number: str, spelling: Spelling) -> bool:
    plain = respell(number, spelling)
    decimal_marks = number.count("," if spelling == "decimal-comma" else ".")
    return to_float(plain) is not None and plain.count(".") == decimal_marks


def quote(text: str) -> str:
    """A piece of a file, short and free of control characters, for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
