"""The options that convolution and pooling share: sizes for each axis, and padding."""

import operator
from typing import Any

import numpy as np

from ipusim.dsl import refuse
from ipusim.ops._splitting import ceil_div


def per_axis(op: str, name: str, value: Any, axes: int) -> np.ndarray:
    values = list(value) if isinstance(value, tuple | list) or np.ndim(value) else [value] * axes
    if len(values) != axes or not all(isinstance(each, int | np.integer) and each >= 1 for each in values):
        raise refuse(f"{op}: {name} is a whole number of at least 1, or {axes} of them, not {value!r}.")
    return np.array(values, np.int64)


def margins(op: str, padding: Any, size: np.ndarray, span: np.ndarray, stride: np.ndarray) -> np.ndarray:
    """The padding before each axis and that after it, for a window that covers `span` elements."""
    if isinstance(padding, str) and padding.lower() in ("same", "valid"):
        covered = (ceil_div(size, stride) - 1) * stride + span
        total = np.maximum(covered - size, 0) if padding.lower() == "same" else np.zeros_like(size)
        pairs = np.array([total // 2, ceil_div(total, 2)])
    else:
        pairs = _pairs(op, padding, len(size))
    padded = size + pairs.sum(axis=0)
    if np.any(span > padded):
        raise refuse(f"{op}: the window spans {span.tolist()}, more than the padded input, {padded.tolist()}.")
    return pairs


def _pairs(op: str, padding: Any, axes: int) -> np.ndarray:
    try:
        each = padding if np.iterable(padding) else [padding] * axes
        pairs = np.array([[operator.index(side) for side in np.broadcast_to(entry, 2)] for entry in each])
        if pairs.shape == (axes, 2) and pairs.min() >= 0:
            return pairs.T
    except (TypeError, ValueError):
        pass
    raise refuse(
        f'{op}: padding is "valid", "same", a count, or for each of the {axes} axes a count or (before, after). '
        f"It cannot be {padding!r}."
    )
