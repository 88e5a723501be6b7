"""The meaning of each primitive operation, on NumPy scalars. A twofloat32 is a pair of float32."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ipusim.backends.libm import library_function
from ipusim.ir.code import LIBRARY_FUNCTIONS, Const, Op
from ipusim.ir.types import TWOFLOAT32, DType


def value_of(constant: Const) -> Any:
    if constant.dtype is TWOFLOAT32:
        return tuple(TWOFLOAT32.encode(np.float64(constant.value))[()])
    return constant.dtype.host.type(constant.value)


def meaning_of(op: Op) -> Callable[..., Any]:
    dtype = op.out.dtype
    if op.op in LIBRARY_FUNCTIONS:
        function = library_function(op.op, dtype)
        return lambda *args: dtype.host.type(function(*map(float, args)))
    if op.op == "cast":
        return lambda x: _cast(x, dtype)
    if op.op == "bitcast":
        return lambda x: x.view(dtype.host)
    return _MEANINGS[op.op]


def _cast(x: Any, dtype: DType) -> Any:
    if not (dtype.is_integer and x.dtype.kind == "f"):
        return x.astype(dtype.host)
    limits = np.iinfo(dtype.host)
    return dtype.host.type(0 if np.isnan(x) else int(min(max(float(x), limits.min), limits.max)))


def _bits(x: Any) -> int:
    return int(x) & ((1 << 8 * x.itemsize) - 1)


def _shift(x: Any, count: Any, left: bool) -> Any:
    if 0 <= count < 8 * x.itemsize:
        return x << count if left else x >> count
    return ~x.dtype.type(0) if x < 0 and not left else x.dtype.type(0)


_MEANINGS: dict[str, Callable[..., Any]] = {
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
    "shl": lambda x, count: _shift(x, count, True),
    "shr": lambda x, count: _shift(x, count, False),
    "popcount": lambda x: x.dtype.type(_bits(x).bit_count()),
    "clz": lambda x: x.dtype.type(8 * x.itemsize - _bits(x).bit_length()),
}
