"""What a user knows of a system besides its entries: its nodes, its smooth and null vectors, and its fields."""

import numbers
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from ipusim.errors import InputError

from ..files import as_vector, as_vectors, read_vector, read_vectors

CONSTANT = "constant"
DETECT = "detect"
MAX_BLOCK_SIZE = 64
# Each of these vectors is an unknown of every coarse node.
MAX_NEAR_NULL_VECTORS = 64


@dataclass(frozen=True, eq=False)
class Hints:
    """Arrays have a row for each unknown, in the user's order and units. None means that nothing is known."""

    block_size: int | None = None
    near_null_space: np.ndarray | None = None
    null_space: np.ndarray | str | None = None
    """Vectors as columns, or `CONSTANT`, or `DETECT`."""
    fields: np.ndarray | None = None

    @staticmethod
    def read(
        rows: int,
        block_size: Any = None,
        near_null_space: Any = None,
        null_space: Any = None,
        fields: Any = None,
        read_as: str | None = None,
    ) -> "Hints":
        """From the keywords of the same names, which hold arrays or the names of files."""
        if near_null_space is not None:
            near_null_space = _vectors(near_null_space, rows, "near_null_space", read_as)
            if near_null_space.shape[1] > MAX_NEAR_NULL_VECTORS:
                raise InputError(
                    f"The near-null space has {near_null_space.shape[1]:,} vectors, but multigrid takes at most "
                    f"{MAX_NEAR_NULL_VECTORS}. Elasticity needs 3 in two dimensions and 6 in three."
                )
        return Hints(
            None if block_size is None else _block_size(block_size, rows),
            near_null_space,
            None if null_space is None else _null_space(null_space, rows, read_as),
            None if fields is None else _fields(fields, rows, read_as),
        )

    def of_rows(self, chosen: np.ndarray) -> "Hints":
        """For the system of these rows alone. The block size holds if they are whole nodes."""
        size = self.block_size
        keeps_nodes = size is not None and len(chosen) % size == 0
        if size and keeps_nodes:
            nodes = chosen.reshape(-1, size)
            keeps_nodes = bool((nodes[:, -1] - nodes[:, 0] == size - 1).all())
        near = None if self.near_null_space is None else self.near_null_space[chosen]
        return Hints(
            block_size=size if keeps_nodes else None,
            near_null_space=near[:, near.any(axis=0)] if near is not None and near.any() else None,
            fields=None if self.fields is None else self.fields[chosen],
        )


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _block_size(given: Any, rows: int) -> int:
    if not isinstance(given, numbers.Integral) or isinstance(given, bool) or not 1 <= int(given) <= MAX_BLOCK_SIZE:
        raise InputError(f"The block size must be a whole number from 1 to {MAX_BLOCK_SIZE}, not {given!r:.60}.")
    if rows % int(given):
        raise InputError(
            f"The block size {given} does not divide the {rows:,} rows. If some nodes have lost unknowns to boundary "
            "conditions, leave the block size out, and the nodes are found from the pattern."
        )
    return int(given)


def _vectors(given: Any, rows: int, name: str, read_as: str | None) -> np.ndarray:
    array = read_vectors(given, rows, read_as=read_as, role=name) if _is_path(given) else as_vectors(given, rows, name)
    columns = array.reshape(rows, -1)
    is_zero = ~columns.any(axis=0)
    if is_zero.any():
        where = os.fspath(given) if _is_path(given) else name
        raise InputError(f"{where}: vector {is_zero.argmax()} (counting from 0) is all zeros. Leave it out.")
    return columns


def _null_space(given: Any, rows: int, read_as: str | None) -> np.ndarray | str:
    if isinstance(given, str) and given in (CONSTANT, DETECT):
        return given
    if isinstance(given, str) and given.isalpha() and not os.path.exists(given):
        raise InputError(f"The null space '{given}' is neither a file nor one of: {CONSTANT}, {DETECT}.")
    return _vectors(given, rows, "null_space", read_as)


def _fields(given: Any, rows: int, read_as: str | None) -> np.ndarray:
    name = os.fspath(given) if _is_path(given) else "fields"
    fields = (
        read_vector(given, rows, read_as=read_as, role="fields") if _is_path(given) else as_vector(given, rows, name)
    )
    wrong = (fields < 0) | (fields >= 2**31) | (fields != np.floor(fields))
    if wrong.any():
        row = wrong.argmax()
        raise InputError(
            f"{name}: row {row} (counting from 0) has the field {fields[row]:.15g}. Fields are whole numbers from 0."
        )
    return fields.astype(np.int64)
