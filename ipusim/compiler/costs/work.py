"""The units of work, which no machine constant enters.

A vector of work has one entry for each of `RESOURCES`, in `PARTS` of an operation, so that vector instructions can
count for a fraction in exact integers.

A worker has a main pipeline, for memory, integers and branches, and a floating-point pipeline. Of the instructions in
a run of a codelet's statements, those of the busier pipeline count as `issue`, and those of the other, which could be
issued beside them, as `second_issue`. A fused kernel stands for scheduled library code, where they always are: its
busier pipeline alone counts, as `library_issue`.
"""

import numpy as np

from ipusim.ir.code import Const, MatrixMultiply
from ipusim.ir.types import DType

# Rough worker cycles, used only to tell which of a tile's workers had the most to do.
_NOMINAL = {
    "issue": 1,
    "second_issue": 1,
    "library_issue": 1,
    "divide": 3,
    "sqrt": 5,
    "exp": 3,
    "log": 6,
    "trigonometric": 2300,
    "library_function": 300,
    "integer_divide": 300,
    "float64_convert": 40,
    "float64_add": 200,
    "float64_multiply": 200,
    "float64_divide": 400,
    "float64_function": 8000,
    "vertex_launch": 0,
    "worker_launch": 0,
    "matrix_panel": 20,
    "matrix_float16": 0,
    "matrix_float32": 0,
}
RESOURCES = tuple(_NOMINAL)
NOMINAL_CYCLES = np.array(list(_NOMINAL.values()), np.int64)
PARTS = 4

# The piece of the right-hand matrix that the matrix unit holds at one time.
PANEL_COLUMNS = 16
PANEL_DEPTH_BYTES = 32

# One size, or an array of sizes to price at once.
Sizes = int | np.ndarray


def work_of(**operations: int) -> np.ndarray:
    """The vector for so many whole operations of each resource, as in `work_of(issue=3, sqrt=1)`."""
    return np.array([operations.get(resource, 0) * PARTS for resource in RESOURCES], np.int64)


def matrix_panels(n: Sizes, k: Sizes, dtype: DType) -> tuple[Sizes, int]:
    """Into how many panels the matrix unit cuts a k by n matrix, and the multiply-adds of one panel with one row.

    A float32 panel is 8 by 16, so a matrix of 20 by 20 makes 3 * 2 panels.
    """
    depth = PANEL_DEPTH_BYTES // dtype.itemsize
    across = (n + PANEL_COLUMNS - 1) // PANEL_COLUMNS
    down = (k + depth - 1) // depth
    return across * down, PANEL_COLUMNS * depth


def panels_of(product: MatrixMultiply) -> tuple[int, int]:
    """`matrix_panels` for a statement."""
    *_, n, k = product.args
    assert isinstance(n, Const) and isinstance(k, Const)
    panels, multiply_adds_per_row = matrix_panels(int(n.value), int(k.value), product.a.dtype)
    return int(panels), multiply_adds_per_row
