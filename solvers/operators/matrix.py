"""A sparse matrix on the tiles."""

import functools
import os
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ipusim.dsl import DType, Tensor, float32, full, stage
from ipusim.dsl.library import refuse_caller
from ipusim.dsl.program import current
from ipusim.ir.types import DTypeLike, as_dtype

from ..files import as_matrix, as_vector, as_vectors, read_vectors
from ..problems.scaling import MatrixUnits, Scaling, VectorUnits
from ..problems.sources import HostMatrix, MatrixLike, host_matrix, on_pattern, rows_without_diagonal, with_values
from ..tiling.distribution import Distribution
from ..tiling.patterns import Patterns, Values
from ..tiling.tiled import TiledCsr, TiledMatrix, TiledPoisson, as_partition, place, place_like
from . import entries, ordering, products
from .base import AnyVector
from .columns import parts
from .entries import Entries, Transposer
from .pieces import Pieces
from .storage import Storage, Updates, ValueTensors
from .structure import Structure


class Matrix(Structure):
    """A square sparse matrix inside a `Program`. Make one with `from_host`.

    Each tile holds some rows, in an order of its own, and the same elements of every vector. `distribute` and `collect`
    convert from and to the user's order. `A @ v` and `A.T @ v` are products, in the type of v.

    A solver may be given a matrix that ipusim has scaled. `scaling` then says how it came from the user's.
    """

    def __init__(self, name: str, patterns: Patterns, values: Values, changeable: bool = False) -> None:
        super().__init__(name, patterns)
        self.changeable = changeable
        self.scaling = Scaling()
        self.storage = Storage(self, values, changeable)
        self._host: TiledMatrix | None = None
        self._transpose: Matrix | None = None

    @classmethod
    def from_host(
        cls,
        source: MatrixLike,
        *,
        like: "Matrix | None" = None,
        partition: str | os.PathLike[str] | ArrayLike | None = None,
        units: MatrixUnits | None = None,
        changeable: bool = False,
        name: str | None = None,
    ) -> "Matrix":
        """A matrix from SciPy, a dense array, a file or a `Poisson`, on the tiles of the program that is being traced.

        With `like`, its rows lie where that matrix's do, so that both work on the same vectors. Otherwise `partition`
        places them, as for `solve`. With `units`, it stands for the user's "matrix" or for its "inverse", and is
        scaled as `like` has been. A `changeable` matrix keeps room for values that float32 does not hold.
        """
        matrix, own_name = host_matrix(source)
        if like is None:
            if units is not None:
                raise refuse_caller("units= says how a matrix relates to another. Name that one with like=.")
            tiles = current().tiles
            tiled = place(matrix, current().machine, tiles, as_partition(partition, matrix.shape[0]))
            return cls.of(name or own_name, tiled.stored() if changeable else tiled, changeable)

        if not isinstance(like, Matrix) or partition is not None:
            raise refuse_caller("`like` is another Matrix, and takes the place of a partition.")
        if matrix.shape != like.shape:
            raise refuse_caller(f"this matrix has {matrix.shape[0]:,} rows, but '{like.name}' has {like.rows:,}.")
        if units is not None:
            matrix = like.scaling.of_matrix(matrix.tocsr(), _checked(units, MatrixUnits))
        made = like._beside(name or own_name, place_like(matrix, like.host), changeable or like.changeable)
        made.scaling = like.scaling if units == "matrix" else Scaling()
        return made

    @classmethod
    def of(cls, name: str, tiled: TiledMatrix, changeable: bool = False, scaling: Scaling | None = None) -> "Matrix":
        """A matrix that the host has already placed."""
        made = cls(name, tiled.patterns, tiled.values(), changeable)
        made._host = tiled
        made.scaling = scaling or Scaling()
        return made

    def __repr__(self) -> str:
        return f"<Matrix '{self.name}' of {self.rows:,} rows, on {np.count_nonzero(self.rows_per_tile)} tiles>"

    # Products

    def multiply(self, x: AnyVector, dtype: DType, out: AnyVector | None = None) -> AnyVector:
        with stage("spmv"):
            y = self.vector_like(x, dtype, f"{self.name} product") if out is None else out
            diagonal, local, boundary = self.values(dtype)
            boundary_part = (boundary, *self.boundary_index)
            halos = [self.halo_of(column) for column in parts(x)]
            local_part = (local, *self.local_index)
            products.spmv(parts(y), parts(x), halos, diagonal, local_part, boundary_part, self.boundary_rows, dtype)
            self._add_pieces(y, halos, dtype)
        return y

    def subtract_boundary(self, y: AnyVector, x: AnyVector) -> None:
        """y -= the part of A x that comes from other tiles."""
        boundary = (self.values(y.dtype).boundary, *self.boundary_index)
        halos = [self.halo_of(column) for column in parts(x)]
        products.subtract_boundary(parts(y), halos, boundary, self.boundary_rows)
        self._add_pieces(y, halos, y.dtype, subtract=True)

    def _add_pieces(self, y: AnyVector, halos: list[Tensor], dtype: DType, subtract: bool = False) -> None:
        if pieces := self._pieces:
            for column, halo in zip(parts(y), halos, strict=True):
                pieces.add_products(column, halo, self.values(dtype).boundary, dtype, subtract)

    @property
    def _pieces(self) -> Pieces | None:
        if self.patterns.long_rows and "pieces" not in self._made:
            self._made["pieces"] = Pieces(self, self.patterns.long_rows)
        return self._made.get("pieces")

    @property
    def T(self) -> "Matrix":
        """The transpose, on the same vectors. It has its own copy of the values, which follows all changes to these."""
        if self.is_generated:
            return self
        if self._transpose is None:
            self._transpose = self._new_transpose()
        return self._transpose

    # Vectors in the user's order

    def distribute(
        self,
        vector: Tensor | ArrayLike | os.PathLike[str],
        dtype: DTypeLike = float32,
        *,
        units: VectorUnits | None = None,
    ) -> Tensor:
        """A vector for this matrix, from a tensor, an array, a file or a number in the user's order of rows.

        A shape of (n, k) gives k vectors. With `units`, host data is that of the user's system, and is scaled as this
        matrix has been: like a "solution", a "residual", the "diagonal" or the "inverse diagonal".
        """
        element = as_dtype(dtype)
        if isinstance(vector, Tensor):
            if units is not None:
                raise refuse_caller("units= converts host data, not a tensor.")
            if not vector.shape:
                return full(self.rows, vector, element, self.mapping, vector.name)
            if vector.ndim > 2 or len(vector) != self.rows:
                raise refuse_caller(
                    f"'{self.name}' has {self.rows:,} rows, but '{vector.name}' has shape {vector.shape}."
                )
            return ordering.distribute_tensor(self, self.distribution, vector, element)
        if isinstance(vector, str | os.PathLike):
            array = read_vectors(vector, self.rows)
        elif np.ndim(vector) == 0 and units is None:
            return full(self.rows, as_vector(vector, 1, "the vector")[0], element, self.mapping, f"{self.name} vector")
        else:
            array = as_vectors(vector, self.rows, f"the vector for '{self.name}'")
            array = array.reshape(self.rows, 1) if np.shape(vector) == (self.rows, 1) else array
        if units is not None:
            array = self.scaling.of_vector(array, _checked(units, VectorUnits))
        return ordering.distribute_array(self, self.distribution, array, element)

    def collect(self, vector: Tensor) -> Tensor:
        """One of this matrix's vectors, or a tensor of shape (n, k), in the user's order of rows."""
        self.check_vector(vector)
        return ordering.collect(self, self.distribution, vector)

    # Values on the tiles

    def values(self, dtype: DType) -> ValueTensors:
        """The tensors that hold the values for work in `dtype`, for kernels to read."""
        return self.storage.get(dtype)

    def stored_diagonal(self, dtype: DType) -> Tensor:
        diagonal = self.values(dtype).diagonal
        assert diagonal is not None
        return diagonal

    def entries(self, dtype: DTypeLike = float32) -> Entries:
        """A copy of all values, for elementwise expressions with numbers and with other entries of this pattern."""
        return self.storage.entries(as_dtype(dtype)).astype(dtype)

    def by_row(self, v: Tensor) -> Entries:
        """The entries that have v[i] everywhere in row i. A product with them scales the rows."""
        return entries.by_row(self, self._one_vector(v), self._pieces)

    def by_column(self, v: Tensor) -> Entries:
        """The entries that have v[j] everywhere in column j."""
        return entries.by_column(self, self._one_vector(v))

    def set_entries(self, values: Entries | Tensor) -> None:
        """Change all values on the tiles: to an expression of entries, or to a tensor in the order of SciPy's CSR data.

        Products use them at once. A solver's preconditioner stays as it is until the solver's `setup()`.
        """
        host = self._writable_host()
        if isinstance(values, Tensor) and values.shape == (host.matrix.nnz,):
            values = entries.from_csr_order(self, host, values)
        if not isinstance(values, Entries):
            raise refuse_caller(
                f"the new values of '{self.name}' are an expression of entries(), or a tensor of its "
                f"{host.matrix.nnz:,} stored values, not {values!r:.60}."
            )
        entries.require_patterns(values, self.patterns)
        diagonal, local, boundary = values.parts
        if (missing := rows_without_diagonal(host.matrix)).any():
            # Each row has room for a diagonal entry, but one that is not in the pattern must stay 0.
            diagonal = np.where(
                self.indices(self.patterns.per_row(missing[self.distribution.order]), "gaps"), 0, diagonal
            )
        self.storage.set(diagonal, local, boundary)

    def set_diagonal(self, diagonal: Tensor) -> None:
        """Change the diagonal on the tiles to this vector, as `set_entries` changes all values."""
        if (missing := rows_without_diagonal(self._writable_host().matrix)).any():
            raise refuse_caller(
                f"'{self.name}' stores no diagonal entry in row {missing.argmax()} (counting from 0), and its pattern "
                "is fixed. Store zeros there in the host's matrix, as SciPy's A.setdiag(A.diagonal()) does."
            )
        self.storage.set(self._one_vector(diagonal))

    # The host's side

    @property
    def host(self) -> TiledMatrix:
        """The host's copy of the matrix, with its place on the tiles."""
        if self._host is None:
            raise refuse_caller(f"the host knows nothing of '{self.name}'. Make it with Matrix.from_host.")
        return self._host

    @property
    def is_generated(self) -> bool:
        """Whether it is a `Poisson`, which is symmetric and well scaled, and whose values are fixed."""
        return isinstance(self.host, TiledPoisson)

    @property
    def distribution(self) -> Distribution:
        """Which tile holds each row, and in what order."""
        return self.host.distribution

    @property
    def source_matrix(self) -> HostMatrix:
        """Like `to_host`, but not a copy, and a generated matrix is not built."""
        return self.host.matrix

    def to_host(self) -> sparse.csr_array:
        """The matrix as the host last knew it, in the user's numbering and with any `scaling` applied."""
        return self.source_matrix.tocsr() if self.is_generated else self.host.stored().matrix.copy()

    def reload(self, source: MatrixLike, scaling: Scaling | None = None) -> Updates:
        """New values from the host on the same pattern, for a solver's `updates` to yield from."""
        old = self._changeable_host()
        self.scaling = scaling or self.scaling
        yield from self.replace_host(old.with_values(on_pattern(as_matrix(source), old.matrix)))

    def replace_host(self, tiled: TiledMatrix) -> Updates:
        """`reload` for a matrix that is known to have the same patterns."""
        self._host = tiled
        yield from self.updates(tiled.values())
        if self._transpose is not None:
            transposed = self._transpose._changeable_host().with_values(tiled.stored().matrix.T.tocsr())
            self._transpose._host = transposed
            yield from self._transpose.updates(transposed.values())

    def updates(self, values: Values) -> Updates:
        """The tensors that the host must rewrite for these new values, each with its data."""
        return self.storage.updates(values)

    def learn(self, values: Values) -> None:
        """Let the host know the values that the tiles have computed."""
        host = self._changeable_host()
        self._host = host.with_values(with_values(host.matrix, host.split.data(host.matrix, values)))

    def rescaled(self, scaling: Scaling) -> "Matrix":
        """A scaled copy of the matrix as the host knows it, on the same vectors."""
        scaled = place_like(scaling.apply(self.to_host()), self.host)
        made = self._beside(f"scaled {self.name}", scaled, self.changeable or self.storage.changed)
        made.scaling = self.scaling.then(scaling)
        made.storage.is_derived = True
        return made

    def rows_moved(self, values: Entries, row_order: np.ndarray, target: "Matrix") -> Entries:
        """This matrix's entries as those of `target`, whose row i is row `row_order[i]` of this one."""
        return entries.rows_moved(values, self._changeable_host(), row_order, target, target._changeable_host())

    def _beside(self, name: str, tiled: TiledCsr, changeable: bool) -> "Matrix":
        made = Matrix.of(name, tiled, changeable)
        if tiled.patterns is self.patterns:
            made._made = self._made
        return made

    def _new_transpose(self) -> "Matrix":
        own = self.host.stored()
        tiled = place_like(own.matrix.T.tocsr(), own)
        transposed = self._beside(f"{self.name}.T", tiled, self.changeable)
        transposed._transpose = self
        # Its indices take memory, so a matrix that never changes has none.
        transposer = functools.cache(lambda: Transposer(own, tiled, transposed))
        transposed.storage.follow(self.storage, lambda values: transposed.storage.set(*transposer()(values).parts))
        return transposed

    def _changeable_host(self) -> TiledCsr:
        if not isinstance(self.host, TiledCsr):
            raise refuse_caller(
                f"'{self.name}' is generated, so its values are fixed. Use Matrix.from_host(..., changeable=True)."
            )
        return self.host

    def _writable_host(self) -> TiledCsr:
        if self.storage.is_derived:
            raise refuse_caller(f"'{self.name}' follows the matrix that it was derived from. Change that one.")
        return self._changeable_host()

    def _one_vector(self, v: Tensor) -> Tensor:
        self.check_vector(v)
        if v.ndim != 1:
            raise refuse_caller(f"this takes one vector, but '{v.name}' has shape {v.shape}.")
        return v


def _checked(units: Any, kind: Any) -> Any:
    if units not in get_args(kind):
        raise refuse_caller(f"there are no units {units!r} here. Use {' or '.join(map(repr, get_args(kind)))}.")
    return units
