"""One field of text as a number, in full or not at all."""

import math
import re

from ipusim.errors import InputError

from ._checks import at_line, complex_error, non_finite_error

# Fortran writes D or Q for E, and drops the letter to make room for a three-digit exponent.
_FORTRAN = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[dDqQ]([+-]?\d+)|(?<=\d)([+-]\d{3}))")
_COMMA = re.compile(r"[+-]?[\d.]*,[\d.,]+([eEdD][+-]?\d+)?")
_COMPLEX = re.compile(r"\(?[-+\d.eE]*[\d.](?:[ij]|im)\)?")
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


def parse_real(field: str, name: str, line: int) -> float:
    value = to_float(field)
    if value is not None and math.isfinite(value):
        return value
    where = at_line(name, line)
    if value is not None:
        raise non_finite_error(where, f"the value {quote(field)}")
    if _COMPLEX.fullmatch(field):
        raise complex_error(where)
    if _COMMA.fullmatch(field):
        raise InputError(
            f"{where}: {quote(field)} has a comma, which could be a decimal comma, group thousands or separate "
            "columns. Write numbers with a decimal point and no grouping, as in 1234.5."
        )
    raise InputError(f"{where}: {quote(field)} is not a number. Write numbers as in -1234.5 or 1.2e-3.")


def parse_integer(field: str, name: str, line: int) -> int:
    """An index or a size. MATLAB and `numpy.savetxt` write these as 1.0e+00."""
    value = to_float(field)
    if value is None or not value.is_integer():
        raise InputError(f"{at_line(name, line)}: an index or size must be a whole number, not {quote(field)}.")
    if abs(value) > _MAX_INTEGER:
        raise InputError(f"{at_line(name, line)}: the index or size {quote(field)} is more than any memory can hold.")
    return int(value)


def quote(text: str) -> str:
    """A piece of a file, short and free of control characters, for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
