"""Element types, their promotion rules and their host representation."""

import enum
from typing import Any

import numpy as np

from ipusim import hooks
from ipusim.errors import TraceError

_STRETCH = 1 << 14
_PAIR = np.dtype([("hi", np.float32), ("lo", np.float32)])


class DType(enum.Enum):
    """An element type. `twofloat32` is the unevaluated sum of two float32; `float64` is emulated in software."""

    BOOL = "bool"
    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"
    UINT16 = "uint16"
    INT32 = "int32"
    UINT32 = "uint32"
    INT64 = "int64"
    UINT64 = "uint64"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    TWOFLOAT32 = "twofloat32"
    FLOAT64 = "float64"

    def __init__(self, name: str) -> None:
        self.storage: np.dtype = _PAIR if name == "twofloat32" else np.dtype(name)
        self.host: np.dtype = np.dtype("float64" if name == "twofloat32" else name)
        self.itemsize: int = self.storage.itemsize
        self.is_float: bool = self.host.kind == "f"
        self.is_integer: bool = self.host.kind in "iu"
        self.is_signed: bool = self.host.kind == "i"

    def __repr__(self) -> str:
        return self.value

    __str__ = __repr__

    def __eq__(self, other: object) -> bool:
        """As with NumPy's types, `x.dtype == np.float32` and `x.dtype == "float32"` can hold."""
        if isinstance(other, str):
            return other == self.value
        return self is other or (isinstance(other, type | np.dtype) and self.storage == other)

    __hash__ = enum.Enum.__hash__

    @property
    def dtype(self) -> np.dtype:
        """Lets NumPy take this as a type, as in `np.zeros(3, x.dtype)`."""
        return self.host

    def __call__(self, value: Any) -> Any:
        """Convert a tensor, a value in a codelet, a number or an array to this type."""
        if not isinstance(value, int | float | list | tuple | np.generic | np.ndarray):
            if not hasattr(value, "astype"):
                hooks.refuse_conversion(value, self)
            return value.astype(self)
        try:
            converted = self.decode(self.encode(value)) if self.is_float else np.array(value, self.host)
        except (TypeError, ValueError, OverflowError):
            hooks.refuse_conversion(value, self)
        return converted if converted.ndim else _FIRM_SCALARS.get(self, self.host.type)(converted)

    def encode(self, values: Any) -> np.ndarray:
        """Host values as they are stored on a tile."""
        array = np.asarray(values)
        if array.dtype == self.storage:
            return array
        with np.errstate(over="ignore", invalid="ignore"):
            if self is not DType.TWOFLOAT32:
                return array.astype(self.storage)
            pairs = np.empty(array.shape, _PAIR)
            flat = array.reshape(-1)
            # In stretches, so that the temporaries stay in the cache.
            for start in range(0, len(flat), _STRETCH):
                part = pairs.reshape(-1)[start : start + _STRETCH]
                exact = flat[start : start + _STRETCH]
                high = exact.astype(np.float32)
                part["hi"] = high
                part["lo"] = np.where(np.isfinite(high), exact.astype(np.float64, copy=False) - high, 0)
        return pairs

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """Stored values as ordinary NumPy numbers. A twofloat32 becomes a float64."""
        if self is not DType.TWOFLOAT32:
            return stored
        return np.asarray(np.add(stored["hi"], stored["lo"], dtype=np.float64))


BOOL, INT32, INT64 = DType.BOOL, DType.INT32, DType.INT64
FLOAT16, FLOAT32, TWOFLOAT32, FLOAT64 = DType.FLOAT16, DType.FLOAT32, DType.TWOFLOAT32, DType.FLOAT64


# NumPy's 64-bit scalars adapt to the operand beside them, as Python's numbers do. These keep their `element` type.
class _Int64(np.int64):
    element = INT64


class _Float64(np.float64):
    element = FLOAT64


class _TwoFloat32(np.float64):
    element = TWOFLOAT32


_FIRM_SCALARS: dict[DType, type] = {scalar.element: scalar for scalar in (_Int64, _Float64, _TwoFloat32)}

type_order = {dtype: rank for rank, dtype in enumerate(DType)}
DTypeLike = DType | str | type | np.dtype


def as_dtype(dtype: DTypeLike) -> DType:
    if isinstance(dtype, DType):
        return dtype
    if dtype is float or dtype is int:
        return FLOAT32 if dtype is float else INT32
    try:
        return DType(dtype if isinstance(dtype, str) else np.dtype(dtype).name)
    except (ValueError, TypeError):
        raise TraceError(f"An IPU has no type {dtype!r}. {_advice_on_type(dtype)}") from None


def _advice_on_type(dtype: DTypeLike) -> str:
    """What to write in place of a type that is unknown. For one of NumPy's codes, such as "u1", it is the full name."""
    for known in DType:
        if isinstance(dtype, str) and dtype.lstrip("<=|") in (known.storage.str[1:], known.storage.char):
            return f"Write {known.value!r}."
    return f"Use one of: {', '.join(map(str, DType))}."


def type_of_data(data: Any) -> DType:
    """The element type of a tensor, a NumPy array or a scalar."""
    return getattr(data, "element", None) or as_dtype(data.dtype)


def promote(a: DType, b: DType, c_like: bool = False) -> DType:
    """The type in which two types meet.

    Integers follow NumPy, or C when `c_like`. A float wins over any integer, so that nothing drifts into software
    float64 unasked.
    """
    if a.is_integer and b.is_integer and not c_like:
        common = np.promote_types(a.storage, b.storage)
        if common.kind == "f":
            raise TraceError(f"No integer type holds both {a} and {b}. Convert one with .astype().")
        return DType(common.name)
    return max(a, b, key=type_order.__getitem__)


def smallest_index_type(largest: int) -> DType:
    return DType.UINT8 if largest < 1 << 8 else DType.UINT16 if largest < 1 << 16 else INT32
