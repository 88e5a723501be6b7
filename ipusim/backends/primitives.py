"""The meaning of each primitive operation, on NumPy scalars. A twofloat32 is a pair of float32."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ipusim.backends.libm import library_function
from ipusim.ir.code import LIBRARY_FUNCTIONS, Const, Op
from ipusim.ir.types import TWOFLOAT32, DType

# What a register holds: a NumPy scalar of any type, or a pair of them. Only the IR knows which.
Value: TypeAlias = Any


def value_of(constant: Const) -> Value:
    """A constant as a register would hold it."""
    if constant.dtype is TWOFLOAT32:
        pair = TWOFLOAT32.encode(np.float64(constant.value))[()]
        return tuple(pair)
    return constant.dtype.host.type(constant.value)


def meaning_of(op: Op) -> Callable[..., Value]:
    """The function from an operation's arguments to its result."""
    dtype = op.out.dtype
    if op.op in LIBRARY_FUNCTIONS:
        function = library_function(op.op, dtype)
        return lambda *args: dtype.host.type(function(*map(float, args)))
    if op.op == "cast":
        return lambda x: _cast(x, dtype)
    if op.op == "bitcast":
        return lambda x: x.view(dtype.host)
    return _MEANINGS[op.op]


def _cast(x: Value, dtype: DType) -> Value:
    """NumPy's cast, except that a float saturates in an integer, and NaN gives 0."""
    if not (dtype.is_integer and x.dtype.kind == "f"):
        return x.astype(dtype.host)
    if np.isnan(x):
        return dtype.host.type(0)
    limits = np.iinfo(dtype.host)
    clamped = min(max(float(x), limits.min), limits.max)
    return dtype.host.type(int(clamped))


def _bits(x: Value) -> int:
    """An integer's bits as an unsigned number: 255 for the int8 -1."""
    mask = (1 << 8 * x.itemsize) - 1
    return int(x) & mask


def _shift(x: Value, count: Value, left: bool) -> Value:
    if 0 <= count < 8 * x.itemsize:
        return x << count if left else x >> count
    # Every bit is shifted out, which leaves only copies of the sign.
    zero = x.dtype.type(0)
    return ~zero if x < 0 and not left else zero


_MEANINGS: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in "add sub mul neg abs lt le gt ge eq ne xor floordiv mod".split()},
    **{name: getattr(np, name) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "offset": operator.add,
    "stride": operator.mul,
    "row_of": operator.floordiv,
    "column_of": operator.mod,
    "copy": lambda x: x,
    "select": lambda test, x, y: x if test else y,
    "pair": lambda hi, lo: (hi, lo),
    "hi": operator.itemgetter(0),
    "lo": operator.itemgetter(1),
    "min": lambda x, y: x if x < y or x != x else y,
    "max": lambda x, y: x if x > y or x != x else y,
    "shl": lambda x, count: _shift(x, count, left=True),
    "shr": lambda x, count: _shift(x, count, left=False),
    "popcount": lambda x: x.dtype.type(_bits(x).bit_count()),
    "clz": lambda x: x.dtype.type(8 * x.itemsize - _bits(x).bit_length()),
}
