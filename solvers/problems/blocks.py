"""A matrix as a source of blocks of rows, which is how the stages of a set-up see it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from ipusim.backends.host_loops import compiled
from ipusim.errors import InputError
from ipusim.ir.layout import offsets_of
from ipusim.runtime.stages import THREADS, Held, Workers

from .poisson import Poisson

# A call on a block of this many entries needs about 400 MB.
MAX_BLOCK_ENTRIES = 1 << 22
# Up to twice this, a matrix is one block. Beyond, the number of blocks and their size grow alike.
_SMALL_BLOCK_ENTRIES = 1 << 19


def block_count(entries: int) -> int:
    """A power of two, so that blocks tend to share out evenly among cores, nodes and IPUs."""
    balanced = round(math.log2(max(entries / _SMALL_BLOCK_ENTRIES, 1)) / 2)
    bounded = math.ceil(math.log2(max(entries / MAX_BLOCK_ENTRIES, 1)))
    return 1 << max(balanced, bounded)


def even_bounds(offsets: np.ndarray, count: int) -> np.ndarray:
    """Where to cut items with these running totals into at most `count` runs of about equal totals."""
    cuts = np.searchsorted(offsets, np.arange(1, count) * (offsets[-1] / count))
    inside = cuts[(offsets[cuts] > 0) & (offsets[cuts] < offsets[-1])]
    distinct = np.unique(offsets[inside], return_index=True)[1]
    return np.array([0, *inside[distinct], len(offsets) - 1], np.int64)


def index_type(largest: int) -> type[np.signedinteger]:
    return np.int32 if largest < 2**31 else np.int64


def unchecked_csr(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """A matrix of these very arrays. SciPy's constructor would scan them, and copy those that are views."""
    matrix = sparse.csr_array((0, 0), dtype=data.dtype)
    matrix.data = data
    matrix.indices = indices
    matrix.indptr = indptr.astype(indices.dtype, copy=False)
    matrix._shape = int(shape[0]), int(shape[1])
    return matrix


class RowBlocks(ABC):
    """Block b has rows `bounds[b]` up to the next, with the whole matrix's column numbers. `workers` can reach it."""

    shape: tuple[int, int]
    nnz: int
    bounds: np.ndarray
    workers: Workers

    @property
    def count(self) -> int:
        return len(self.bounds) - 1

    def span(self, number: int) -> slice:
        return slice(int(self.bounds[number]), int(self.bounds[number + 1]))

    @abstractmethod
    def block(self, number: int) -> sparse.csr_array:
        """Not a copy, so it must not be changed."""

    def rows(self, chosen: np.ndarray) -> sparse.csr_array:
        """A copy of these rows, in this order. Only the blocks that have some are fetched."""
        chosen = np.ascontiguousarray(chosen)
        numbers = np.flatnonzero(np.bincount(np.searchsorted(self.bounds, chosen, side="right") - 1)).tolist()
        return _copied_rows([(int(self.bounds[number]), self.block(number)) for number in numbers], chosen, self)

    def tocsr(self) -> sparse.csr_array:
        """All of it, in this process."""
        return self.block(0) if self.count == 1 else self.rows(np.arange(self.shape[0]))

    def sample(self) -> sparse.csr_array:
        """The square part of the middle block, from which the kind of a large matrix is judged."""
        middle = self.count // 2
        return self.workers.once("take a sample", lambda: self.block(middle)[:, self.span(middle)])

    def require_memory(self, bytes_per_entry: int, what: str) -> None:
        needed = bytes_per_entry * self.nnz
        if self.count > 1 and needed > (free := self.workers.free_memory()):
            raise InputError(
                f"{what} a matrix of {self.nnz:,} entries needs about {needed / 2**30:,.0f} GiB on the hosts, and they "
                f"have {free / 2**30:,.0f} GiB. Run it on a cluster with more, or use a smaller problem."
            )

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        factor = self.workers.hold(x)
        return np.concatenate(self.workers.ask("product", partial(_times, self, factor), self.count))


class Whole(RowBlocks):
    """A matrix that this process has."""

    def __init__(self, matrix: sparse.csr_array, workers: Workers = THREADS) -> None:
        arrays = matrix.data, matrix.indices, matrix.indptr
        # Compiled loops take no strided views.
        if not all(array.flags.c_contiguous for array in arrays):
            matrix = matrix.copy()
        self.matrix = matrix
        self.shape = matrix.shape
        self.nnz = matrix.nnz
        self.bounds = even_bounds(matrix.indptr, block_count(matrix.nnz))
        self.workers = workers

    def block(self, number: int) -> sparse.csr_array:
        whole = self.matrix
        span = self.span(number)
        starts = whole.indptr[span.start : span.stop + 1]
        entries = slice(starts[0], starts[-1])
        shape = len(starts) - 1, self.shape[1]
        return unchecked_csr(whole.data[entries], whole.indices[entries], starts - starts[0], shape)

    def rows(self, chosen: np.ndarray) -> sparse.csr_array:
        return _copied_rows([(0, self.matrix)], np.ascontiguousarray(chosen), self)

    def tocsr(self) -> sparse.csr_array:
        return self.matrix


@dataclass(eq=False)
class HeldBlocks(RowBlocks):
    """Blocks that stay where a stage made them."""

    shape: tuple[int, int]
    nnz: int
    bounds: np.ndarray
    workers: Workers
    blocks: Sequence[Held[sparse.csr_array]]

    def block(self, number: int) -> sparse.csr_array:
        return self.blocks[number].get()


class Generated(RowBlocks):
    """Rows that are made whenever they are asked for."""

    def __init__(self, problem: Poisson, workers: Workers = THREADS) -> None:
        self.problem = problem
        self.shape = problem.shape
        self.nnz = problem.nnz
        count = min(block_count(self.nnz), self.shape[0])
        self.bounds = np.arange(count + 1) * self.shape[0] // count
        self.workers = workers

    def tocsr(self) -> sparse.csr_array:
        return self.problem.tocsr()

    def block(self, number: int) -> sparse.csr_array:
        return self.rows(np.arange(self.bounds[number], self.bounds[number + 1]))

    def rows(self, chosen: np.ndarray) -> sparse.csr_array:
        return unchecked_csr(*self.problem.rows(chosen), (len(chosen), self.shape[1]))


def blocks_of(A: "sparse.csr_array | Poisson | RowBlocks", workers: Workers = THREADS) -> RowBlocks:
    """A matrix where these workers can reach it. One that is in blocks already keeps its own workers."""
    if isinstance(A, RowBlocks):
        return A
    if isinstance(A, Poisson):
        return Generated(A, workers)
    whole = Whole(A, workers)
    if workers.in_process:
        return whole
    held = [workers.hold(whole.block(number)) for number in range(whole.count)]
    return HeldBlocks(whole.shape, whole.nnz, whole.bounds, workers, held)


def row_sums(block: sparse.csr_array, factor: float) -> np.ndarray:
    """The product with a vector that has `factor` everywhere."""
    sums = np.empty(block.shape[0])
    _sum_rows(block.indptr, block.data, float(factor), sums)
    return sums


def _times(A: RowBlocks, x: Held[np.ndarray], number: int) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(A.block(number) @ x.get())


def _copied_rows(blocks: list[tuple[int, sparse.csr_array]], chosen: np.ndarray, whole: RowBlocks) -> sparse.csr_array:
    """`blocks` come with their first rows, and have all the `chosen`."""
    lengths = np.empty(len(chosen), np.int64)
    for first, block in blocks:
        _measure_rows(block.indptr, first, chosen, lengths)
    starts = offsets_of(lengths)
    indices = np.empty(starts[-1], index_type(max(starts[-1], whole.shape[1])))
    data = np.empty(starts[-1])
    for first, block in blocks:
        _copy_rows(block.indptr, block.indices, block.data, first, chosen, starts, indices, data)
    return unchecked_csr(data, indices, starts, (len(chosen), whole.shape[1]))


@compiled
def _measure_rows(indptr: np.ndarray, first: int, chosen: np.ndarray, lengths: np.ndarray) -> None:
    for k in range(len(chosen)):
        row = chosen[k] - first
        if row >= 0 and row < len(indptr) - 1:
            lengths[k] = indptr[row + 1] - indptr[row]


@compiled
def _copy_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    first: int,
    chosen: np.ndarray,
    starts: np.ndarray,
    new_indices: np.ndarray,
    new_data: np.ndarray,
) -> None:
    for k in range(len(chosen)):
        row = chosen[k] - first
        if row >= 0 and row < len(indptr) - 1:
            shift = starts[k] - indptr[row]
            for entry in range(indptr[row], indptr[row + 1]):
                new_indices[entry + shift] = indices[entry]
                new_data[entry + shift] = data[entry]


@compiled
def _sum_rows(indptr: np.ndarray, data: np.ndarray, factor: float, sums: np.ndarray) -> None:
    for row in range(len(sums)):
        total = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            total += data[entry] * factor
        sums[row] = total
