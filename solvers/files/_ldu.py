"""Matrices in OpenFOAM's LDU storage."""

from typing import Any

import numpy as np
from scipy import sparse

from ipusim.errors import InputError

from ._arrays import as_matrix, as_vector, real_array


def ldu_matrix(diagonal: Any, lower: Any, upper: Any, lower_address: Any, upper_address: Any) -> sparse.csr_array:
    """Assemble a matrix from one coefficient for each cell and two for each internal face.

    Face f joins the cells l = lower_address[f] (its owner) and u = upper_address[f] (its neighbour), with l < u,
    counting from 0. Then A[l, u] = upper[f] and A[u, l] = lower[f]. If `upper` or `lower` is None, A is symmetric.
    Faces that join the same two cells are summed.

    >>> ldu_matrix([4, 4], [-1], [-2], lower_address=[0], upper_address=[1]).toarray().tolist()
    [[4.0, -2.0], [-1.0, 4.0]]
    """
    diagonal = real_array(diagonal, "diagonal")
    cells = diagonal.size
    diagonal = as_vector(diagonal, cells, "diagonal")
    faces = real_array(lower_address, "lower_address").size
    owner = _cell_numbers(lower_address, faces, cells, "lower_address")
    neighbour = _cell_numbers(upper_address, faces, cells, "upper_address")
    if (owner >= neighbour).any():
        face = (owner >= neighbour).argmax()
        raise InputError(
            f"Face {face} has lower_address {owner[face]} and upper_address {neighbour[face]}, but the lower address "
            "must be the smaller. Are the two arrays swapped?"
        )
    given = [as_vector(v, faces, name) for name, v in (("lower", lower), ("upper", upper)) if v is not None]
    if not given:
        raise InputError("lower and upper are both None. Give one of them for a symmetric matrix, or both.")
    every_cell = np.arange(cells)
    rows = np.concatenate([every_cell, neighbour, owner])
    columns = np.concatenate([every_cell, owner, neighbour])
    values = np.concatenate([diagonal, given[0], given[-1]])
    return as_matrix(sparse.coo_array((values, (rows, columns)), shape=(cells, cells)), "LDU matrix")


def _cell_numbers(address: Any, faces: int, cells: int, name: str) -> np.ndarray:
    numbers = as_vector(address, faces, name)
    wrong = (numbers < 0) | (numbers >= cells) | (numbers != np.floor(numbers))
    if wrong.any():
        face = wrong.argmax()
        raise InputError(
            f"{name}[{face}] is {numbers[face]:.15g}, but the diagonal's cells are numbered from 0 to {cells - 1}."
        )
    return numbers.astype(np.int64)
