"""Refusals that every format shares. `where` names the argument, the file, or the file and line."""

from typing import Any

from ipusim.errors import InputError
from ipusim.host_limits import available_memory

# Triplets and their compressed copy are alive together, and no use of a matrix needs fewer than a few vectors.
_BYTES_PER_ENTRY = 32
_BYTES_PER_ROW = 64
MAX_EMPTY_ROWS = 1_000_000


def at_line(name: str, line: int) -> str:
    return f"{name}, line {line}"


def require_real(where: str, array: Any) -> None:
    if array.dtype.kind == "c":
        raise InputError(
            f"{where}: the values are complex, and only real ones can be used here. "
            "Write (B + iC)(x + iy) = c + id as the real system [[B, -C], [C, B]] [x, y] = [c, d]."
        )


def require_square(where: str, shape: tuple[int, int]) -> None:
    rows, columns = shape
    if rows != columns:
        hint = "Is it a vector?" if 1 in shape else "A system needs as many equations as unknowns."
        raise InputError(f"{where}: the matrix is {rows} x {columns}, not square. {hint}")


def non_finite_error(where: str, what: str) -> InputError:
    return InputError(f"{where}: {what} is non-finite (NaN, infinite or past 1.8e308). Replace it by a finite number.")


def require_memory(where: str, promise: str, needed_bytes: int) -> None:
    available = available_memory()
    if needed_bytes > available:
        raise InputError(
            f"{where}: {promise} would need about {needed_bytes >> 20:,} MiB of memory, and {available >> 20:,} MiB "
            "are available. Check that size, or use a host with more memory."
        )


def require_matrix_size(where: str, shape: tuple[int, ...], entries: int, mirrored: bool = False) -> None:
    """Refuse, before anything is allocated, a matrix that is empty or nearly so, or that cannot be held."""
    if len(shape) != 2:
        raise InputError(f"{where}: a matrix has two dimensions, but this has shape {shape}. Is it a vector?")
    rows, columns = shape
    if min(shape) <= 0 or entries == 0:
        raise InputError(
            f"{where}: the matrix is empty ({rows} x {columns}, no entries), so there is nothing to solve."
        )
    most_entries = 2 * entries if mirrored else entries
    needed = max(shape) * _BYTES_PER_ROW + most_entries * _BYTES_PER_ENTRY
    require_memory(where, f"{max(shape):,} rows and {entries:,} entries", needed)
    if max(shape) - most_entries > MAX_EMPTY_ROWS:
        raise InputError(
            f"{where}: the matrix is {rows:,} x {columns:,} but has only {entries:,} entries. The limit is "
            f"{MAX_EMPTY_ROWS:,} more rows or columns than entries. Check the size, or leave out the empty ones."
        )


def require_vector_shape(where: str, shape: tuple[int, ...], rows: int) -> None:
    if shape in ((rows,), (rows, 1), (1, rows)):
        return
    if len(shape) == 1 or (len(shape) == 2 and 1 in shape):
        length = shape[-1] if shape[0] == 1 else shape[0]
        raise InputError(f"{where}: the vector has the wrong length: {length} values, where {rows} are needed.")
    raise InputError(f"{where}: expected one vector of length {rows}, but got shape {shape}. Give a single column.")


def holds_one_vector(shape: tuple[int, ...], rows: int) -> bool:
    """Whether a shape is to be judged as one vector, of whatever length, rather than as several columns."""
    return len(shape) < 2 or (len(shape) == 2 and (shape[1] == 1 or shape[0] == 1 < rows))


def require_columns_shape(where: str, shape: tuple[int, ...], rows: int) -> None:
    """Refuse all but one vector, or several as the columns of an array."""
    if holds_one_vector(shape, rows):
        return require_vector_shape(where, shape, rows)
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"{where}: expected a vector, or several as {rows} rows of k columns, but got shape {shape}.")
    if shape[0] != rows:
        advice = "Transpose it, so that each column is one vector." if shape[1] == rows else "Each column is a vector."
        raise InputError(f"{where}: the shape is {shape[0]} x {shape[1]}, but {rows} rows are needed. {advice}")
    require_memory(where, f"{shape[1]:,} vectors of {rows:,} values", 2 * 8 * rows * shape[1])
