"""The arithmetic of cutting an axis into parts."""

from typing import Any

import numpy as np


def ceil_div(a: Any, b: Any) -> Any:
    return -(-a // b)


def parts_of(length: int, parts: int) -> np.ndarray:
    """The part that each of `length` items is in, when they are cut into at most `parts` even runs."""
    return np.arange(length) * min(parts, length) // max(length, 1)


def part_counts(length: int, tiles: int, samples: int = 48) -> np.ndarray:
    """The numbers of parts that a planner tries for an axis."""
    return np.unique(np.geomspace(1, max(min(length, tiles), 1), samples).round().astype(np.int64))
