"""The words with which a user settles how an ambiguous file is read."""

import re
from collections.abc import Iterable
from typing import TypeAlias

from ipusim.documents import nearest
from ipusim.errors import InputError

Hints: TypeAlias = frozenset[str]
ReadAs: TypeAlias = str | Iterable[str] | None

MEANINGS = {
    "triplets": "Each line of the table is a row index, a column index and a value.",
    "complex": "Each line of the table is a row index, a column index, a real part and an imaginary part.",
    "dense": "Each line of the table is a row of the matrix.",
    "header": "The first line of numbers is a heading or gives the size, and is no part of the matrix.",
    "no-header": "The first line of numbers is part of the matrix.",
    "row-numbers": "The first column numbers the lines, and is no part of the matrix.",
    "from-0": "Indices count from 0.",
    "symmetric": "The triplets hold one triangle of a symmetric matrix.",
    "blank-is-zero": "An empty cell of a dense table is 0.",
    "decimal-comma": "Numbers are written as 1.234,5.",
    "decimal-point": "Numbers are written as 1,234.5.",
    "single": "The binary file is from a single-precision build of PETSc.",
}
_ALTERNATIVES = ({"triplets", "complex", "dense"}, {"header", "no-header"}, {"decimal-comma", "decimal-point"})


def parse_hints(read_as: ReadAs) -> Hints:
    """The set of words in a list, or in a text such as "triplets,symmetric"."""
    text = read_as if isinstance(read_as, str) else ",".join(map(str, read_as or ()))
    words = frozenset(re.findall(r"[^,\s]+", text.lower()))
    if unknown := sorted(words - MEANINGS.keys()):
        raise InputError(
            f"--read-as does not know {unknown[0]!r}. Did you mean {nearest(unknown[0], MEANINGS)!r}? "
            f"It takes {', '.join(MEANINGS)}."
        )
    for alternatives in _ALTERNATIVES:
        if len(both := sorted(words & alternatives)) > 1:
            raise InputError(f"--read-as has both {both[0]} and {both[1]}. Give one of them.")
    return words


def settle_with(*words: str) -> str:
    """The advice that ends the message about an ambiguous file."""
    return f"Add {' or '.join(f'--read-as {word}' for word in words)} (in Python, read_as=)."
