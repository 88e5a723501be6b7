"""What the titles of a table's columns say about them."""

import re
from collections.abc import Sequence
from string import ascii_lowercase

from ipusim.errors import InputError

_INDEX = "(index|indices|idx|ind|id|number|no)?"
_ROLES = {
    "row": re.compile(f"(rows?|i|ii|r|irow|ia){_INDEX}"),
    "column": re.compile(f"(cols?|columns?|j|jj|c|icol|jcol|ja){_INDEX}"),
    "value": re.compile("values?|vals?|data|v|x|s|aij|entry|coeff?|coefficient|re|real|realpart"),
    "imaginary": re.compile("im|imag|imaginary|imagpart|imaginarypart"),
}
_LABEL = re.compile("unnamed|index|id|indexlevel|rownames?")
_NUMBERS = re.compile(f"(nodes?|dofs?|rows?|equations?){_INDEX}")


def find_roles(titles: Sequence[str], name: str) -> dict[str, int]:
    """The position of each of "row", "column", "value" and "imaginary" that a title names."""
    words = [_letters(title) for title in titles]
    lettered = [word for word in words if word]
    if lettered[:3] == list(ascii_lowercase[:3]):  # a, b, c and so on, in which i and j mean nothing
        return {}
    # R1, R2, C1 and x1 number the columns of a dense table.
    words = [
        "" if re.search(r"\d", title.partition("(")[0]) else word for title, word in zip(titles, words, strict=True)
    ]
    found = {role: [k for k, word in enumerate(words) if pattern.fullmatch(word)] for role, pattern in _ROLES.items()}
    for role, positions in found.items():
        if len(positions) > 1 and found["row"] and found["column"]:
            raise InputError(
                f"{name}: needs exactly one column for the {role}, but {[titles[k] for k in positions]} could each be "
                "it. Name the three columns row, col and value, and the others otherwise."
            )
    return {role: positions[0] for role, positions in found.items() if len(positions) == 1}


def titles_labels(title: str) -> bool:
    """Whether a first column with this title only labels the lines, as the index of pandas and R does."""
    return title.strip() in ("", "#") or _LABEL.fullmatch(_letters(title)) is not None


def titles_numbers(title: str) -> bool:
    """Whether a column with this title says which unknown each line is about."""
    return _NUMBERS.fullmatch(_letters(title)) is not None


def _letters(title: str) -> str:
    """'Row index (from 1)' gives 'rowindex'."""
    return "".join(filter(str.isalpha, re.split(r"[(\[]", title)[0].lower()))
