"""Matrices and vectors from files and from the caller's objects, checked and in one canonical form."""

from ._arrays import as_any_matrix, as_any_vectors, as_matrix, as_row_block, as_vector, as_vectors
from ._ldu import ldu_matrix
from ._reading import read_any_matrix, read_any_vectors, read_matrix, read_vector, read_vectors
from ._row_groups import RowGroups
from ._writing import check_vector_path, write_vector

__all__ = [
    "RowGroups",
    "as_row_block",
    "as_any_matrix",
    "as_any_vectors",
    "as_matrix",
    "as_vector",
    "as_vectors",
    "check_vector_path",
    "ldu_matrix",
    "read_any_matrix",
    "read_any_vectors",
    "read_matrix",
    "read_vector",
    "read_vectors",
    "write_vector",
]
