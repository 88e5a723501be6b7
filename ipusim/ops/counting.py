"""Histograms."""

from typing import Any

import numpy as np

from ipusim.dsl import (
    DType,
    In,
    InOut,
    Tensor,
    by_owner,
    codelet,
    current_program,
    float64,
    int32,
    int64,
    linear,
    refuse,
    replicated,
    tensor,
    twofloat32,
    uint64,
    worker_range,
    workers,
    zeros,
)
from ipusim.dsl.elementwise import given_shape
from ipusim.ops._arguments import as_tensor, require
from ipusim.ops._moving import mapped, sum_of_parts

# Up to this many bins, each worker has counters of its own.
_PRIVATE_BINS = 1024


def histogram(x: Any, bins: Any, range: tuple[float, float] | None = None) -> Tensor:
    """The int32 counts of `np.histogram`. `bins` holds the edges, or is a number of equal bins over `range`.

    A bin includes its left edge, and the last its right edge too. Values outside, and NaN, are not counted.
    """
    x = as_tensor(x)
    if isinstance(bins, Tensor):
        if bins.ndim != 1 or len(bins) < 2:
            raise refuse(f"histogram needs a vector of at least two edges, not shape {bins.shape}.")
        edges = mapped(bins, replicated())
        require(edges[:-1] <= edges[1:], "histogram: the edges must not decrease")
    else:
        edges = _comparable(_host_edges(bins, range, x.dtype), x.dtype)
    count = len(edges) - 1
    if not x.size:
        return zeros(count, int32, name="histogram")
    values = (x.remap(linear(grain=1)) if x.is_replicated else x).ravel()
    tiles = np.unique(values.owners())
    lanes = current_program().machine.workers if count <= _PRIVATE_BINS else 1
    counters = zeros((len(tiles), lanes, count), int32, by_owner(tiles), "histogram")
    count_values(counters, values, edges)
    return mapped(sum_of_parts(counters[:, 0]))


def _host_edges(bins: Any, span: tuple[float, float] | None, dtype: DType) -> np.ndarray:
    if isinstance(bins, str) or (not given_shape(bins) and span is None):
        raise refuse("histogram fixes its bins before the values exist. Give their edges, or a number and range=.")
    try:
        edges = np.histogram_bin_edges(np.zeros(0, dtype.host if dtype.is_float else int), bins, span)
    except (ValueError, TypeError) as error:
        raise refuse(f"histogram: {error}.") from None
    if len(edges) < 2 or np.isnan(edges).any():
        raise refuse(f"histogram needs at least two edges, none of them NaN, not {bins!r}.")
    return edges


def _comparable(edges: np.ndarray, dtype: DType) -> Tensor:
    """Edges that the tiles compare cheaply, rounded so that no value changes its bin."""
    last = np.arange(len(edges)) == len(edges) - 1
    if dtype in (float64, twofloat32):
        return tensor(edges, dtype, replicated(), "edges")
    if dtype.is_float:
        near = dtype.encode(edges)
        with np.errstate(over="ignore"):
            moved = np.nextafter(near, dtype.encode(np.where(last, -np.inf, np.inf)))
        rounded_outward = np.where(last, near > edges, near < edges)
        return tensor(np.where(rounded_outward, moved, near), dtype, replicated(), "edges")
    if edges.dtype.kind == "f":
        edges = np.where(last, np.floor(edges), np.ceil(edges))
    largest = np.abs(edges.astype(float)).max()
    if largest >= 2**63 or dtype is uint64:
        kind = float64
    else:
        kind = int32 if largest < 2**31 else int64
    return tensor(edges, kind, replicated(), "edges")


def _count(counters: Any, value: Any, edges: Any) -> None:
    if edges[0] <= value <= edges[-1]:
        low, high = 0, len(counters)
        while high - low > 1:
            middle = (low + high) >> 1
            above = value >= edges[middle]
            low, high = middle if above else low, high if above else middle
        counters[low] += 1


@codelet(kind="supervisor")
def count_values(counters: InOut, values: In, edges: In) -> None:
    lanes, bins = counters.shape[1:]
    if lanes == 1:
        for value in values:
            _count(counters[0, 0], value, edges)
    else:
        for worker in workers():
            for i in worker_range(len(values)):
                _count(counters[0, worker], values[i], edges)
        for _ in workers():
            for j in worker_range(bins):
                for lane in range(1, lanes):
                    counters[0, 0, j] += counters[0, lane, j]
