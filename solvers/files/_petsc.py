"""PETSc's binary files: matrices, vectors and index sets, one after another, in big-endian numbers.

A file does not say how wide its numbers are. The first class id shows the width of the integers. The scalars are
real or complex, whichever makes each object end where the next one begins, and the last where the file ends.
"""

from collections import Counter
from typing import IO, Any

import numpy as np
from scipy import sparse

from ipusim.errors import InputError

from ._checks import require_matrix_size
from ._containers import read_all
from ._hints import Hints, settle_with
from ._variables import Variables

_MATRIX, _VECTOR, _INDEX_SET = 1211216, 1211214, 1211218
_NAMES = {_MATRIX: "A", _VECTOR: "b", _INDEX_SET: "indices"}
_DENSE = -1  # in the place of the number of entries


class _MisfitError(Exception):
    """The file cannot be read with scalars of this width."""


def integer_type(head: bytes) -> str | None:
    """The type of the file's integers, or None if the file is not PETSc's."""
    return next((f">i{width}" for width in (4, 8) if int.from_bytes(head[:width]) in _NAMES), None)


def read_variables(stream: IO[bytes], name: str, hints: Hints) -> Variables:
    """The matrices as A, A2, A3 and so on, and the vectors as b, b2, b3."""
    content = read_all(stream, name)
    for scalar in (">f4", ">c8") if "single" in hints else (">f8", ">c16"):
        try:
            return _Objects(content, scalar, name).take_all()
        except _MisfitError:
            continue
    raise InputError(
        f"{name}: this PETSc file is not as long as its headers say. If it is truncated, fetch it again. "
        f"Was it written by a single-precision build? {settle_with('single')}"
    )


class _Objects:
    def __init__(self, content: bytes, scalar: str, name: str) -> None:
        self._content = content
        self._offset = 0
        self._integer = str(integer_type(content))
        self._scalar = scalar
        self._name = name

    def take_all(self) -> Variables:
        variables = {}
        seen: Counter[int] = Counter()
        while self._offset < len(self._content):
            kind, rows = self._take(2, self._integer).tolist()
            if kind not in _NAMES:
                raise _MisfitError
            seen[kind] += 1
            key = _NAMES[kind] + (str(seen[kind]) if seen[kind] > 1 else "")
            if kind == _MATRIX:
                variables[key] = self._take_matrix(rows)
            else:
                variables[key] = self._take(rows, self._scalar if kind == _VECTOR else self._integer)
        return variables

    def _take_matrix(self, rows: int) -> Any:
        columns, entries = self._take(2, self._integer).tolist()
        if min(rows, columns) < 1:
            raise InputError(f"{self._name}: the matrix is empty ({rows} x {columns}), so there is nothing to solve.")
        if entries == _DENSE:
            return self._take(rows * columns, self._scalar).reshape(rows, columns)
        lengths = self._take(rows, self._integer)
        indices = self._take(entries, self._integer)
        values = self._take(entries, self._scalar)
        require_matrix_size(self._name, (rows, columns), entries)
        if lengths.min() < 0 or lengths.max() > entries or lengths.sum() != entries:
            raise InputError(f"{self._name}: the rows do not add up to {entries:,} entries. The file is damaged.")
        return sparse.csr_array((values, indices, np.append(0, np.cumsum(lengths))), shape=(rows, columns))

    def _take(self, count: int, dtype: str) -> np.ndarray:
        end = self._offset + count * np.dtype(dtype).itemsize
        if count < 0 or end > len(self._content):
            raise _MisfitError
        stored = np.frombuffer(self._content, dtype, count, self._offset)
        self._offset = end
        return stored.astype(stored.dtype.newbyteorder("="))
