"""The two groups of unknowns of a saddle point or a coupled problem, and their blocks of the matrix."""

import numpy as np
from scipy import sparse


def constraint_rows(diagonal: np.ndarray) -> np.ndarray | None:
    """Whether each row is a constraint: its diagonal is zero or, as after stabilisation, has the rarer sign.

    None unless there are both kinds, and the constraints are not the majority.
    """
    sign = 1 if np.count_nonzero(diagonal > 0) >= np.count_nonzero(diagonal < 0) else -1
    is_constraint = sign * diagonal <= 0
    count = np.count_nonzero(is_constraint)
    return is_constraint if 0 < count <= len(diagonal) / 2 else None


def second_group(A: sparse.csr_array, fields: np.ndarray | None, field: int | None = None) -> np.ndarray | None:
    """Whether each row is in the group that is eliminated last, or None if no two groups are known.

    That is this `field`; or else the fields that are mostly constraints; or else the last. With no `fields`, it is the
    constraints.
    """
    constraints = constraint_rows(A.diagonal())
    if fields is None:
        return constraints
    chosen = fields == (fields.max() if field is None else field)
    if field is None and constraints is not None:
        numbers = np.unique(fields, return_inverse=True)[1]
        is_mostly = (2 * np.bincount(numbers, constraints) > np.bincount(numbers))[numbers]
        chosen = is_mostly if is_mostly.any() else chosen
    return chosen if chosen.any() and not chosen.all() else None


def block(A: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
    """For ascending numbers of rows and columns. Stored zeros stay, so the pattern does not depend on the values."""
    return sparse.csr_array(A[rows][:, columns])
