"""Converts between users' arrays and variables' stored form."""

import numpy as np
from numpy.typing import ArrayLike

from ipusim.errors import InputError
from ipusim.ir.program import Variable


def to_stored(variable: Variable, values: ArrayLike, what: str) -> np.ndarray:
    """A new flat array, in the variable's storage order. `what` names the values in errors."""
    array = np.asarray(values)
    dtype = variable.dtype
    if array.dtype.kind not in "biuf" and array.dtype != dtype.storage:
        raise InputError(f"{what} must hold real numbers, not {array.dtype}.")
    if array.shape != variable.shape and not array.size == variable.layout.size == 1:
        raise InputError(f"{what} must have shape {variable.shape}, not {array.shape}.")
    stored = dtype.encode(array)
    if dtype.is_integer and not np.array_equal(stored, array):
        raise InputError(f"{what} has values that {dtype} cannot hold.")
    stored = stored.reshape(-1)
    if variable.space == "tile":
        stored = variable.layout.to_storage(stored)
    # The user may change the array afterwards.
    return stored.copy() if np.may_share_memory(stored, array) else stored


def in_element_order(variable: Variable, stored: np.ndarray) -> np.ndarray:
    """Only tiles store elements out of order. Host and remote memory ignore the order of a layout."""
    return variable.layout.to_elements(stored) if variable.space == "tile" else stored


def from_stored(variable: Variable, stored: np.ndarray | bytes, shape: tuple[int, ...] | None = None) -> np.ndarray:
    array = np.frombuffer(stored, variable.dtype.storage) if isinstance(stored, bytes) else stored
    if not array.flags.writeable:
        array = array.copy()
    elements = in_element_order(variable, array)
    return variable.dtype.decode(elements).reshape(variable.shape if shape is None else shape)
