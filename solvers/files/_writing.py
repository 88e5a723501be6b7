"""Saving a vector without ever leaving half a file."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from ipusim.errors import InputError

from ._arrays import as_any_vectors, number_array

_VALUES_PER_WRITE = 1 << 16


def check_vector_path(path: str | os.PathLike[str]) -> None:
    """Refuse a path that `write_vector` could not write, so that a long solve is not started in vain."""
    target = _target(path)
    if Path(path).suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: the suffix chooses the format. End the name in .csv, .mat, .npy or .mtx.")
    if not os.path.isdir(target.parent):
        raise InputError(f"{path}: the directory {target.parent} does not exist. Create it first.")
    if os.path.exists(target) and not os.path.isfile(target):
        raise InputError(f"{path}: this is a directory or a device. Name a file.")
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise InputError(f"{path}: no permission to write there. Choose another place.")
    try:
        with suppress(FileNotFoundError):
            target.stat()  # fails if the name is too long
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise _unwritable(path, error) from error


def write_vector(path: str | os.PathLike[str], x: Any) -> None:
    """Save a vector, or several as columns, exactly in float64 or complex128.

    The suffix chooses the format: .csv, .mat (as the variable x), .npy or .mtx.
    A failure keeps an existing file as it was.
    """
    check_vector_path(path)
    values = number_array(x, "x")
    has_columns = values.ndim > 1 and len(values) > 1
    vectors = as_any_vectors(values, len(values) if has_columns else values.size, "x")
    target = _target(path)
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(draft, "xb") as file:
            _WRITERS[Path(path).suffix.lower()](file, vectors)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        draft.unlink(missing_ok=True)


def _unwritable(path: str | os.PathLike[str], error: OSError) -> InputError:
    return InputError(f"{path}: cannot be written: {error.strerror or error}. Choose another place.")


def _target(path: str | os.PathLike[str]) -> Path:
    """Where the bytes go: a symbolic link is written through, not replaced."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def _write_matrix_market(file: IO[bytes], vectors: np.ndarray) -> None:
    columns = vectors.shape[1] if vectors.ndim == 2 else 1
    field = "complex" if vectors.dtype.kind == "c" else "real"
    line = "{0.real!r} {0.imag!r}\n" if field == "complex" else "{!r}\n"
    file.write(f"%%MatrixMarket matrix array {field} general\n{len(vectors)} {columns}\n".encode())
    values = vectors.ravel(order="F")  # the format lists column after column
    for start in range(0, values.size, _VALUES_PER_WRITE):
        piece = values[start : start + _VALUES_PER_WRITE].tolist()
        file.write("".join(map(line.format, piece)).encode())


def _write_csv(file: IO[bytes], vectors: np.ndarray) -> None:
    """A line for each row. A complex number is written as 1.0+2.0i, which MATLAB, R and spreadsheets read."""
    cell = "{0.real!r}{0.imag:+}i" if vectors.dtype.kind == "c" else "{!r}"
    for row in vectors.reshape(len(vectors), -1):
        file.write((",".join(map(cell.format, row.tolist())) + "\n").encode())


def _write_matlab(file: IO[bytes], vectors: np.ndarray) -> None:
    from scipy.io import savemat

    savemat(file, {"x": vectors}, oned_as="column")


_WRITERS: dict[str, Callable[[IO[bytes], np.ndarray], None]] = {
    ".csv": _write_csv,
    ".mat": _write_matlab,
    ".npy": partial(np.save, allow_pickle=False),
    ".mtx": _write_matrix_market,
}
