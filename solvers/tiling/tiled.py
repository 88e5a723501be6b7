"""A matrix on the host together with its place on the tiles."""

import copy
import os
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ipusim.documents import names_a_file
from ipusim.errors import DoesNotFitError, InputError
from ipusim.machine import Machine
from ipusim.runtime.stages import THREADS, Workers

from ..files import as_vector, read_vector
from ..problems.blocks import Generated, RowBlocks, Whole, blocks_of
from ..problems.poisson import Poisson
from ..problems.sources import HostMatrix, has_same_pattern
from ..words import counted
from .boxes import first_release_boxes
from .distribution import Distribution
from .grid import Grid
from .partition import METHODS, checked_owners, partition_rows
from .patterns import Patterns, Values
from .slabs import Slabs
from .splitting import SplitMatrix, split

# A method's name, or each row's tile.
Partition = str | np.ndarray

# The diagonal, the row pointers, the vector and its product: the least that any program holds for a row.
_LEAST_BYTES_PER_ROW = 13
_LEAST_BYTES_PER_ENTRY = 4
# An empty tile costs the host as much to plan for as a full one. The largest preset has 376,832 tiles.
MAX_EMPTY_TILES = 500_000


class TiledMatrix(ABC):
    """The host's side of a matrix on tiles. `blocks` are its rows in the user's order."""

    patterns: Patterns
    blocks: RowBlocks

    @property
    @abstractmethod
    def matrix(self) -> HostMatrix:
        """All of it in this process, unless it is generated."""

    @property
    @abstractmethod
    def distribution(self) -> Distribution:
        """Where its rows are."""

    @abstractmethod
    def values(self) -> Values: ...

    @abstractmethod
    def stored(self) -> "TiledCsr":
        """The same matrix in the same place, with every entry held on the host."""


class TiledCsr(TiledMatrix):
    """A stored matrix. With no distribution of the `columns`, it is square and its diagonal is kept apart.

    With `single`, the tiles will need its values only in float32.
    """

    def __init__(
        self,
        matrix: sparse.csr_array | RowBlocks,
        rows: Distribution,
        columns: Distribution | None = None,
        name: str = "A",
        single: bool = False,
    ) -> None:
        self.blocks = blocks_of(matrix)
        workers = self.blocks.workers
        slabs = Slabs.of(self.blocks, rows.places(workers), (columns or rows).places(workers))
        self.patterns, values = split(name, slabs, columns is None, single)
        self._values: Values | None = values
        self._sides = rows, columns
        # Matrices with the same positions share the list, which the first that needs it fills.
        self._splits: list[SplitMatrix] = []

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return self.blocks.tocsr()

    @property
    def distribution(self) -> Distribution:
        return self._sides[0]

    @property
    def split(self) -> SplitMatrix:
        if not self._splits:
            self._splits.append(SplitMatrix(self.matrix, *self._sides))
        return self._splits[0]

    def values(self) -> Values:
        return self._values or self.split.values(self.matrix)

    def stored(self) -> "TiledCsr":
        return self

    def with_values(self, matrix: sparse.csr_array) -> "TiledCsr":
        """A matrix that stores the same positions. It shares this one's patterns."""
        other = copy.copy(self)
        other.matrix = matrix
        other.blocks = Whole(matrix)
        other._values = None
        return other


class TiledPoisson(TiledMatrix):
    """A generated matrix. Nothing of the size of the whole is built until it is asked for."""

    def __init__(self, matrix: Poisson, machine: Machine, tiles: int, workers: Workers = THREADS) -> None:
        self._problem = matrix
        self.blocks = Generated(matrix, workers)
        self.grid = Grid(matrix.cells, tiles, machine.tiles_per_ipu)
        _refuse_if_hopeless(self.grid.largest_box, tiles, machine)
        self.patterns = self.grid.patterns

    @property
    def matrix(self) -> Poisson:
        return self._problem

    @cached_property
    def distribution(self) -> Distribution:
        return Distribution(self.grid.order(), self.patterns.on_tiles(self.patterns.local.counts))

    def values(self) -> Values:
        return self.grid.values()

    def stored(self) -> TiledCsr:
        return TiledCsr(self.blocks, self.distribution)


class LaidOut(TiledMatrix):
    """A rectangular matrix of which the host keeps only what the tiles get, as of a multigrid transfer."""

    def __init__(self, name: str, slabs: Slabs, single: bool) -> None:
        self._name = name
        self.patterns, self._values = split(name, slabs, False, single)

    @property
    def matrix(self) -> HostMatrix:
        return self.stored().matrix

    @property
    def distribution(self) -> Distribution:
        return self.stored().distribution

    def values(self) -> Values:
        return self._values

    def stored(self) -> TiledCsr:
        raise InputError(f"The host does not keep the matrix '{self._name}'.")


def place(
    A: HostMatrix, machine: Machine, tiles: int, partition: Partition | None, workers: Workers = THREADS
) -> TiledMatrix:
    """Partition a matrix: by default into boxes if it is generated, and by the method "fast" if not."""
    check_room(A, machine, tiles)
    if isinstance(A, Poisson) and partition is None:
        return TiledPoisson(A, machine, tiles, workers)
    blocks = blocks_of(A, workers)
    if partition is None or isinstance(partition, str):
        owners = partition_rows(blocks, partition or "fast", tiles, machine.tiles_per_ipu)
    else:
        owners = checked_owners(partition, A.shape[0], tiles, "partition")
    return TiledCsr(blocks, Distribution.for_matrix(blocks, owners, tiles))


def first_release_order(A: Poisson, machine: Machine, tiles: int) -> Distribution:
    """Where the first release kept the rows of a generated matrix. Its checkpoints hold vectors in this order."""
    grid = Grid(A.cells, tiles, machine.tiles_per_ipu, first_release_boxes)
    return Distribution(grid.order(), grid.patterns.on_tiles(grid.patterns.local.counts))


def place_like(A: HostMatrix, other: TiledMatrix) -> TiledCsr:
    """A matrix whose rows lie where the other's do."""
    stored = A.tocsr()
    if isinstance(other, TiledCsr) and has_same_pattern(stored, other.matrix):
        return other.with_values(stored)
    return TiledCsr(stored, other.distribution)


def as_partition(given: str | os.PathLike[str] | ArrayLike | None, rows: int) -> Partition | None:
    """What a user gave as a partition: a method's name, or each row's tile in an array or a file."""
    if given is None or (isinstance(given, str) and given in METHODS):
        return given
    if isinstance(given, str) and not names_a_file(given):
        raise InputError(f"The partition '{given}' is neither a file nor one of: {', '.join(METHODS)}.")
    if isinstance(given, str | os.PathLike):
        return read_vector(given, rows, role="partition")
    return as_vector(given, rows, "partition")


def check_room(A: HostMatrix, machine: Machine, tiles: int) -> None:
    """Spare the host from working on a matrix that is many times too large. The compiler judges all the rest."""
    if tiles - A.shape[0] > MAX_EMPTY_TILES:
        raise InputError(
            f"{tiles:,} tiles are too many for {counted(A.shape[0], 'row')}: the limit is {MAX_EMPTY_TILES:,} more "
            "tiles than rows. Use fewer tiles."
        )
    _refuse_if_hopeless(-(-A.shape[0] // tiles), tiles, machine)


def least_data_bytes(A: HostMatrix) -> int:
    """A lower bound on the memory of all tiles together, for any program with this matrix."""
    return A.shape[0] * _LEAST_BYTES_PER_ROW + (A.nnz - A.shape[0]) * _LEAST_BYTES_PER_ENTRY


def _refuse_if_hopeless(rows: int, tiles: int, machine: Machine) -> None:
    needed = rows * _LEAST_BYTES_PER_ROW
    if needed > 4 * machine.tile_bytes:
        raise DoesNotFitError(
            f"The problem does not fit on {counted(tiles, 'tile')}: tile 0 would hold {rows:,} rows, and its "
            f"tensors for the diagonal, x and b alone need {needed:,} bytes, which is {needed - machine.tile_bytes:,} "
            f"more than its {machine.tile_bytes:,}. Use more tiles: a solver takes about 200 bytes for a short row."
        )
