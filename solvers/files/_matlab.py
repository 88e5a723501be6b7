"""MATLAB's .mat files: versions 4 to 7 through SciPy, and version 7.3, which is HDF5, through h5py."""

import struct
import warnings
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from scipy import sparse

from ipusim.errors import InputError

from ._checks import require_memory
from ._variables import Variables

_HDF5 = b"\x89HDF\r\n\x1a\n"
_MAX_DEPTH = 4
_NUMERIC_CLASSES = (b"double", b"single", b"logical", b"int", b"uint")


def has_header(head: bytes) -> bool:
    return (head.startswith(b"MATLAB ") and b"\0" in head) or _is_version_4(head)


def read_variables(stream: IO[bytes], name: str) -> Variables:
    stream.seek(512)  # MATLAB's own header comes first
    is_hdf5 = stream.read(len(_HDF5)) == _HDF5
    stream.seek(0)
    try:
        return _read_hdf5(stream, name) if is_hdf5 else _read_classic(stream)
    except (InputError, MemoryError, ImportError):
        raise
    except Exception as error:  # both libraries raise errors of many types for a damaged file
        raise InputError(f"{name}: this MATLAB file is truncated or damaged ({error}). Save it again.") from error


def _is_version_4(head: bytes) -> bool:
    """That version has no signature. It starts with a type code, a shape, a flag and the length of a name."""
    if len(head) < 22:
        return False
    for order, codes in (("<", range(53)), (">", range(1000, 1053))):
        code, _, _, is_complex, name_length = struct.unpack_from(f"{order}5i", head)
        if code in codes and is_complex in (0, 1) and 1 < name_length <= 64 and head[20:21].isalpha():
            return True
    return False


def _read_classic(stream: IO[bytes]) -> Variables:
    from scipy.io import loadmat

    with warnings.catch_warnings(action="ignore"):  # about objects and function handles, which are not needed
        contents = loadmat(stream, spmatrix=False)
    return dict(pair for key, value in contents.items() if key[:2] != "__" for pair in _classic_arrays(key, value))


def _classic_arrays(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if sparse.issparse(value):
        yield key, value
    elif isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _classic_arrays(f"{key}.{field}", value[field].item())
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        yield key, value


def _read_hdf5(stream: IO[bytes], name: str) -> Variables:
    import h5py

    with h5py.File(stream) as file:
        return dict(_hdf5_arrays(file, "", name))


def _hdf5_arrays(group: Any, prefix: str, name: str) -> Iterator[tuple[str, Any]]:
    for key, item in group.items():
        kind = bytes(item.attrs.get("MATLAB_class", b""))
        if "MATLAB_sparse" in item.attrs:
            yield prefix + key, _hdf5_sparse(item, name)
        elif kind == b"struct" and hasattr(item, "items") and prefix.count(".") < _MAX_DEPTH:
            yield from _hdf5_arrays(item, f"{prefix}{key}.", name)
        elif kind.startswith(_NUMERIC_CLASSES) and "MATLAB_empty" not in item.attrs:
            yield prefix + key, _hdf5_values(item, name).T  # MATLAB stores column after column


def _hdf5_sparse(group: Any, name: str) -> sparse.csc_array:
    starts = _hdf5_values(group["jc"], name).astype(np.int64)
    shape = (int(group.attrs["MATLAB_sparse"]), len(starts) - 1)
    if "data" not in group:
        return sparse.csc_array(shape)
    rows = _hdf5_values(group["ir"], name).astype(np.int64)
    return sparse.csc_array((_hdf5_values(group["data"], name), rows, starts), shape=shape)


def _hdf5_values(dataset: Any, name: str) -> np.ndarray:
    require_memory(name, f"the variable {dataset.name}", 3 * dataset.nbytes)
    values = dataset[...]
    return values["real"] + 1j * values["imag"] if values.dtype.names else values
