"""Choosing among the arrays of a file that holds several. `FILE:NAME` names one outright."""

from collections.abc import Collection
from typing import Any, TypeAlias

from scipy import sparse

from ipusim.errors import InputError

Variables: TypeAlias = dict[str, Any]  # NumPy and SciPy arrays by name; the fields of a struct are "Problem.A"

_NAMES_SHOWN = 12


def choose_matrix(variables: Variables, wanted: str | None, name: str) -> str:
    """The variable that is wanted; or else A; or else the only matrix, or the only sparse one."""
    tables = [key for key, array in variables.items() if array.ndim == 2]
    matrices = [key for key in tables if min(variables[key].shape) > 1]
    sparse_ones = [key for key in matrices if sparse.issparse(variables[key])]
    choices = [named(tables, "A", "Problem.A"), sparse_ones, matrices]
    return choose(_described(variables), wanted, choices, "matrix", name)


def choose_vectors(variables: Variables, wanted: str | None, name: str, rows: int, role: str) -> str:
    """The variable that is wanted; or else the one named after its role, such as b; or else the only one that fits."""
    usual = named(variables, role, f"Problem.{role}") or (named(variables, "rhs") if role == "b" else [])
    vectors = [key for key, array in variables.items() if array.shape in ((rows,), (rows, 1), (1, rows))]
    tall = [key for key, array in variables.items() if array.ndim == 2 and array.shape[0] == rows > array.shape[1]]
    alone = list(variables) if len(variables) == 1 else []
    fitting = vectors or [key for key in tall if key not in named(tall, "A", "Problem.A")] or alone
    if role != "b" and len(variables) > 1:
        fitting = [key for key in fitting if key not in named(fitting, "b", "Problem.b", "rhs")]
    return choose(_described(variables), wanted, [usual, fitting], f"vector of {rows:,} values", name)


def choose(present: dict[str, str], wanted: str | None, choices: list[list[str]], what: str, name: str) -> str:
    """The key of `present` that is wanted, or else that of the first list of `choices` that is not empty.

    The values of `present` describe its keys in messages.
    """
    listing = ", ".join(list(present.values())[:_NAMES_SHOWN]) or "no numbers"
    if wanted is not None:
        found = named(present, wanted) or [key for key in present if key.endswith(f".{wanted}")]
        if len(found) != 1:
            raise InputError(f"{name}: nothing in the file is named just {wanted!r}. It holds {listing}.")
        return found[0]
    candidates = next(filter(None, choices), [])
    if not candidates:
        raise InputError(f"{name}: the file holds no {what} to take. It holds {listing}. FILE:NAME takes one by name.")
    if len(candidates) > 1:
        raise InputError(
            f"{name}: it is ambiguous which {what} is meant, as the file holds {listing}. "
            f"Name one after a colon, as in {name}:{candidates[0]}"
        )
    return candidates[0]


def named(keys: Collection[str], *names: str) -> list[str]:
    """The keys that are among the names, if need be in another case."""
    lowered = [name.lower() for name in names]
    return [key for key in keys if key in names] or [key for key in keys if key.lower() in lowered]


def _described(variables: Variables) -> dict[str, str]:
    return {key: f"{key!r} ({' x '.join(map(str, array.shape))})" for key, array in variables.items()}
