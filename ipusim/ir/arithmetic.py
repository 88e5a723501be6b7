"""The operators of both DSLs, under NumPy's names: type promotion, then expansion into primitive operations."""

import math
from collections.abc import Callable

import numpy as np

from ipusim.errors import TraceError
from ipusim.ir.builder import Builder
from ipusim.ir.code import LIBRARY_FUNCTIONS, Atom, Const
from ipusim.ir.twofloat import DoubleWords, Word
from ipusim.ir.types import BOOL, FLOAT32, FLOAT64, INT32, INT64, TWOFLOAT32, DType, promote

Number = bool | int | float
Operand = Atom | Number

_COMPARISONS = {
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
}
_ANY_NUMBER = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "negative": "neg",
    "minimum": "min",
    "maximum": "max",
}
_ON_BOOL = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
_BITWISE = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "invert": "not"}
_INTEGER = {"left_shift": "shl", "right_shift": "shr", "count_leading_zeros": "clz"}
_LOGICAL = {"logical_and": "and", "logical_or": "or", "logical_xor": "xor", "logical_not": "not"}
_ROUNDING = ("floor", "ceil", "trunc", "rint")
_FLOAT = {"divide": "div", "sqrt": "sqrt"} | {
    (f"arc{name[1:]}" if name.startswith("a") else name): name for name in LIBRARY_FUNCTIONS - {"pow", "fmod"}
}
_COMPOSED = (
    "absolute fabs positive square reciprocal rsqrt sigmoid sign signbit copysign isnan isinf isfinite floor_divide "
    "remainder fmod power fmin fmax bitwise_count where"
).split()
OPERATORS = frozenset([*_COMPARISONS, *_ANY_NUMBER, *_BITWISE, *_INTEGER, *_LOGICAL, *_ROUNDING, *_FLOAT, *_COMPOSED])


def natural_type(value: Operand) -> DType:
    if not isinstance(value, Number):
        return value.dtype
    if isinstance(value, bool | float):
        return BOOL if isinstance(value, bool) else FLOAT32
    return INT32 if -(1 << 31) <= value < 1 << 31 else INT64 if value < 1 << 63 else DType.UINT64


def constant(value: Number, dtype: DType) -> Const:
    if dtype.is_integer:
        limits = np.iinfo(dtype.host)
        if not limits.min <= value <= limits.max:
            raise TraceError(f"{value} does not fit in {dtype}. Convert the other operand to a wider type.")
        return Const(int(value), dtype)
    return Const(dtype.decode(dtype.encode(float(value))).item(), dtype)


def identity(op: str, dtype: DType) -> Const:
    """The value that a reduction by `op` starts from."""
    if op in ("minimum", "maximum"):
        if dtype.is_float:
            return Const(math.inf if op == "minimum" else -math.inf, dtype)
        low, high = (0, 1) if dtype is BOOL else (np.iinfo(dtype.host).min, np.iinfo(dtype.host).max)
        return constant(high if op == "minimum" else low, dtype)
    return constant(op in ("multiply", "logical_and"), dtype)


class Arithmetic:
    """Python numbers take the type of the typed operand beside them, as in NumPy 2.

    With `c_like`, integers narrower than 32 bits are widened first, as in an IPU's registers.
    """

    def __init__(self, builder: Builder, c_like: bool = False) -> None:
        self.builder = builder
        self.c_like = c_like
        self.words = DoubleWords(builder)

    def __call__(self, name: str, *operands: Operand) -> Atom:
        if name == "where":
            condition, *choices = operands
            return self.builder.op("select", self.cast(condition, BOOL), *self._unify(choices))
        if name in _LOGICAL:
            return self.builder.op(_LOGICAL[name], *(self.cast(operand, BOOL) for operand in operands))
        if name in _FLOAT:
            return self._primitive(_FLOAT[name], *self._unify(operands, floating=True))
        if name == "power":
            return self._power(*operands)
        if name in _COMPARISONS:
            return self._primitive(_COMPARISONS[name], *self._comparable(operands))
        args = self._unify(operands, floating=name in ("rsqrt", "sigmoid", "reciprocal", "copysign", "fabs", "signbit"))
        dtype = args[0].dtype
        if name in _ROUNDING:
            return self._primitive(name, *args) if dtype.is_float else args[0]
        if name in _BITWISE or name in _INTEGER or name == "bitwise_count":
            if dtype.is_float or (dtype is BOOL and name not in _BITWISE):
                raise TraceError(f"'{name}' needs integers, not {dtype}.")
            if name != "bitwise_count":
                return self.builder.op((_BITWISE | _INTEGER)[name], *args)
        if dtype is BOOL and name in _ON_BOOL and not self.c_like:
            return self.builder.op(_ON_BOOL[name], *args)
        if dtype is BOOL:
            args = [self.cast(arg, INT32) for arg in args]
        if name in _ANY_NUMBER:
            return self._primitive(_ANY_NUMBER[name], *args)
        composed: Callable[..., Atom] = getattr(self, f"_{name}")
        return composed(*args)

    def cast(self, value: Operand, dtype: DType) -> Atom:
        if isinstance(value, Number):
            return constant(value, dtype)
        if value.dtype is dtype:
            return value
        if isinstance(value, Const) and value.dtype is INT32 and dtype is INT64:
            return Const(value.value, dtype)
        if value.dtype is TWOFLOAT32:
            word = self.words.split(value)
            if dtype is BOOL or dtype is FLOAT32:
                return self.cast(word.hi, dtype)
            return self.cast(self("add", self.cast(word.hi, FLOAT64), self.cast(word.low, FLOAT64)), dtype)
        if dtype is TWOFLOAT32:
            if value.dtype.itemsize <= 2 or value.dtype is FLOAT32:
                return self.words.join(Word(self.cast(value, FLOAT32)))
            wide = self.cast(value, FLOAT64)
            hi = self.cast(wide, FLOAT32)
            return self.words.join(
                Word(hi, self("where", self("isfinite", hi), self.cast(self("subtract", wide, hi), FLOAT32), 0.0))
            )
        if dtype is BOOL:
            return self.builder.op("ne", value, constant(0, value.dtype))
        return self.builder.op("cast", value, dtype=dtype)

    def bitcast(self, value: Atom, dtype: DType) -> Atom:
        if value.dtype.itemsize != dtype.itemsize or {BOOL, TWOFLOAT32} & {value.dtype, dtype}:
            raise TraceError(f"Cannot reinterpret {value.dtype} as {dtype}: both must be plain numbers of one width.")
        return self.builder.op("bitcast", value, dtype=dtype)

    def common_type(self, operands: tuple[Operand, ...] | list[Operand], floating: bool = False) -> DType:
        typed = [operand.dtype for operand in operands if not isinstance(operand, Number)]
        numbers = [operand for operand in operands if isinstance(operand, Number)]
        dtype = BOOL
        for other in typed:
            dtype = promote(dtype, other, self.c_like)
        if self.c_like and dtype.is_integer and dtype.itemsize < 4:
            dtype = INT32
        for number in numbers:
            too_wide = self.c_like and dtype is INT32 and natural_type(number).itemsize == 8
            if not typed or dtype is BOOL or too_wide or (isinstance(number, float) and not dtype.is_float):
                dtype = promote(dtype, natural_type(number), c_like=True)
        return FLOAT32 if floating and not dtype.is_float else dtype

    def _unify(self, operands: tuple[Operand, ...] | list[Operand], floating: bool = False) -> list[Atom]:
        dtype = self.common_type(operands, floating)
        return [self.cast(operand, dtype) for operand in operands]

    def _comparable(self, operands: tuple[Operand, ...]) -> list[Atom]:
        """Like `_unify`, but `unsigned > -1` and `int8 < 300` compare the true values."""
        dtype = self.common_type(operands)
        if dtype.is_integer and dtype.itemsize < 8:
            limits = np.iinfo(dtype.host)
            outside = any(isinstance(x, Number) and not limits.min <= x <= limits.max for x in operands)
            if outside or (not dtype.is_signed and any(getattr(x, "dtype", BOOL).is_signed for x in operands)):
                dtype = INT64
        return [self.cast(operand, dtype) for operand in operands]

    def _primitive(self, op: str, *args: Atom) -> Atom:
        return self.words.apply(op, *args) if args[0].dtype is TWOFLOAT32 else self.builder.op(op, *args)

    def _leading(self, x: Atom) -> Atom:
        return self.cast(x, FLOAT32) if x.dtype is TWOFLOAT32 else x

    def _positive(self, x: Atom) -> Atom:
        return x

    def _absolute(self, x: Atom) -> Atom:
        return self._primitive("abs", x) if x.dtype.is_float or x.dtype.is_signed else x

    _fabs = _absolute

    def _square(self, x: Atom) -> Atom:
        return self._primitive("mul", x, x)

    def _reciprocal(self, x: Atom) -> Atom:
        return self("divide", 1.0, x)

    def _rsqrt(self, x: Atom) -> Atom:
        return self("divide", 1.0, self("sqrt", x))

    def _sigmoid(self, x: Atom) -> Atom:
        return self("divide", 1.0, self("add", 1.0, self("exp", self("negative", x))))

    def _sign(self, x: Atom) -> Atom:
        if x.dtype.is_float:
            x = self("where", self("equal", x, 0), 0, x)
        if x.dtype.is_float or x.dtype.is_signed:
            x = self("where", self("less", x, 0), -1, x)
        return self("where", self("greater", x, 0), 1, x)

    def _signbit(self, x: Atom) -> Atom:
        x = self._leading(x)
        return self("less", self.bitcast(x, DType(f"int{8 * x.dtype.itemsize}")), 0)

    def _copysign(self, x: Atom, y: Atom) -> Atom:
        size = self._absolute(x)
        return self("where", self._signbit(y), self("negative", size), size)

    def _isnan(self, x: Atom) -> Atom:
        return self("not_equal", self._leading(x), self._leading(x))

    def _isinf(self, x: Atom) -> Atom:
        return self("equal", self._absolute(self._leading(x)), math.inf) if x.dtype.is_float else Const(False, BOOL)

    def _isfinite(self, x: Atom) -> Atom:
        return self("less", self._absolute(self._leading(x)), math.inf) if x.dtype.is_float else Const(True, BOOL)

    def _fmin(self, x: Atom, y: Atom) -> Atom:
        return self("where", self("logical_or", self("less", x, y), self._isnan(y)), x, y)

    def _fmax(self, x: Atom, y: Atom) -> Atom:
        return self("where", self("logical_or", self("greater", x, y), self._isnan(y)), x, y)

    def _bitwise_count(self, x: Atom) -> Atom:
        return self.cast(self.builder.op("popcount", self._absolute(x)), DType.UINT8)

    def _fmod(self, x: Atom, y: Atom) -> Atom:
        if x.dtype.is_float:
            return self._primitive("fmod", x, y)
        floored = self.builder.op("mod", x, y)
        return self("where", self._signs_differ(floored, x), self("subtract", floored, y), floored)

    def _remainder(self, x: Atom, y: Atom) -> Atom:
        if not x.dtype.is_float:
            return self.builder.op("mod", x, y)
        truncated = self._fmod(x, y)
        return self._copysign(self("where", self._signs_differ(truncated, y), self("add", truncated, y), truncated), y)

    def _floor_divide(self, x: Atom, y: Atom) -> Atom:
        if not x.dtype.is_float:
            return self.builder.op("floordiv", x, y)
        if x.dtype is DType.FLOAT16:
            return self.cast(self._floor_divide(self.cast(x, FLOAT32), self.cast(y, FLOAT32)), x.dtype)
        truncated, quotient = self._fmod(x, y), self("divide", x, y)
        near = self("divide", self("subtract", x, truncated), y)
        near = self("where", self._signs_differ(truncated, y), self("subtract", near, 1), near)
        whole = self("floor", near)
        whole = self("add", whole, self("greater", self("subtract", near, whole), 0.5))
        return self("where", self("equal", y, 0), quotient, self._copysign(whole, quotient))

    def _signs_differ(self, remainder: Atom, other: Atom) -> Atom:
        opposite = self("not_equal", self("less", remainder, 0), self("less", other, 0))
        return self("logical_and", self("not_equal", remainder, 0), opposite)

    def _power(self, x: Operand, y: Operand) -> Atom:
        base, exponent = self._unify((x, y))
        if base.dtype is BOOL:
            base, exponent = self.cast(base, INT32), self.cast(exponent, INT32)
        known = isinstance(y, Number) and y >= 0 and math.isfinite(y) and y == int(y)
        if base.dtype.is_float and not (known and (y == 2 or base.dtype is TWOFLOAT32)):
            return self("sqrt", base) if y == 0.5 else self._primitive("pow", base, exponent)
        if isinstance(y, Number) and not known:
            raise TraceError("Integers cannot be raised to a negative power. Convert the base to a float.")
        result: Atom | None = None
        for bit in range(int(y).bit_length() if isinstance(y, Number) else 8 * base.dtype.itemsize):
            base = self._square(base) if bit else base
            if not isinstance(y, Number):
                factor = self("where", self("bitwise_and", self("right_shift", exponent, bit), 1), base, 1)
                result = factor if result is None else self("multiply", result, factor)
            elif int(y) >> bit & 1:
                result = base if result is None else self("multiply", result, base)
        if result is None:
            return constant(1, base.dtype)
        return result if known else self("where", self("less", exponent, 0), 0, result)
