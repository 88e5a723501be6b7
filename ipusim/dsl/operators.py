"""Python's operators and NumPy's ufuncs, for tensors and for values in codelets."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ipusim.ir.arithmetic import OPERATORS
from ipusim.ir.code import Const
from ipusim.ir.types import DType, type_of_data


def _forward(name: str) -> Callable[..., Any]:
    return lambda self, *others: self._apply(name, self, *others)


def _reflected(name: str) -> Callable[..., Any]:
    return lambda self, other: self._apply(name, other, self)


class Operators:
    def _apply(self, name: str, *operands: Any) -> Any:
        raise NotImplementedError

    def _refuse(self, message: str) -> Exception:
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc.__name__ == "matmul":
            return self.__array_function__(np.matmul, (), inputs, options)
        out = options.pop("out", None)
        if method != "__call__" or ufunc.__name__ not in OPERATORS or options:
            call = (
                ufunc.__name__
                + ("" if method == "__call__" else f".{method}")
                + "".join(f" with {k}=" for k in options)
            )
            raise self._refuse(f"the tiles have no numpy.{call}.")
        result = self._apply(ufunc.__name__, *inputs)
        if out is None:
            return result
        if not isinstance(out[0], Operators):
            raise self._refuse("a NumPy array cannot take a result that exists only when the program runs.")
        out[0][...] = result  # type: ignore[index]
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.where and len(args) == 3:
            return self._apply("where", *args)
        if function is np.clip:
            return clip(*args, **{name.removeprefix("a_"): value for name, value in options.items()})
        if function in (np.round, np.around) and len(args) == 1 and not options:
            return self._apply("rint", *args)
        raise self._refuse(f"the tiles have no numpy.{function.__name__}. Look in ipusim.ops, or write a codelet.")

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _forward("power"), _reflected("power")
    __and__, __rand__ = _forward("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _forward("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _forward("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _forward("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _forward("right_shift"), _reflected("right_shift")
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
    __eq__, __ne__ = _forward("equal"), _forward("not_equal")
    __neg__, __pos__ = _forward("negative"), _forward("positive")
    __abs__, __invert__ = _forward("absolute"), _forward("invert")
    __hash__ = object.__hash__

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other


def plain_number(value: Any) -> Any:
    """A NumPy scalar as an operand. NumPy's default types, of 64 bits, adapt to the other operand like Python's own."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if not isinstance(value, np.generic) or value.dtype.kind not in "biuf":
        return value
    adapts = value.dtype.name in ("float64", "int64", "bool") and not hasattr(value, "element")
    return value.item() if adapts else Const(value.item(), type_of_data(value))


def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """The values, raised to `min` and then lowered to `max`. Either may be None."""
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def rsqrt(x: Any) -> Any:
    """1 / sqrt(x)."""
    return x._apply("rsqrt", x) if isinstance(x, Operators) else 1 / np.sqrt(x)


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x))."""
    return x._apply("sigmoid", x) if isinstance(x, Operators) else 1 / (1 + np.exp(-x))


def erf(x: Any) -> Any:
    """The error function."""
    return x._apply("erf", x)


def count_leading_zeros(x: Any) -> Any:
    """The number of zero bits above an integer's highest set bit."""
    return x._apply("count_leading_zeros", x)


def bitcast(x: Any, dtype: DType) -> Any:
    """The same bits, read as another type of the same width."""
    return x.view(dtype)
