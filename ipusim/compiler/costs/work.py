"""The units of work, which no machine constant enters.

A vector of work has one entry for each of `RESOURCES`, in `PARTS` of an operation, so that vector instructions can
count for a fraction in exact integers.

A worker has a main pipeline, for memory, integers and branches, and a floating-point pipeline. Of the instructions in
a run of a codelet's statements, those of the busier pipeline count as `issue`, and those of the other, which could be
issued beside them, as `second_issue`. A fused kernel stands for scheduled library code, where they always are, as they
are in assembly: its busier pipeline alone counts, as `library_issue`.
"""

import numpy as np

from ipusim.ir.code import Const, MatrixMultiply
from ipusim.ir.types import DType

RESOURCES = (
    "issue",
    "second_issue",
    "library_issue",
    "divide",
    "sqrt",
    "exp",
    "log",
    "trigonometric",
    "library_function",
    "integer_divide",
    "float64_convert",
    "float64_add",
    "float64_multiply",
    "float64_divide",
    "float64_function",
    "vertex_launch",
    "worker_launch",
    "matrix_panel",
    "matrix_float16",
    "matrix_float32",
)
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
