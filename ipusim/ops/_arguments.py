"""Checks and conversions of what users pass to the ops."""

import math
import operator
from typing import Any

import numpy as np

from ipusim.dsl import DType, In, Tensor, codelet, float16, float32, full_like, refuse, tensor, worker_range
from ipusim.dsl.elementwise import host_array, type_beside
from ipusim.errors import TraceError
from ipusim.ir.types import as_dtype


def expect_target(op: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise refuse(f"{op} writes its first argument, so that must be a tensor, not {type(value).__name__}.")


def as_tensor(value: Any, beside: Any = None) -> Tensor:
    """A tensor, or host data as one. Python's floats keep the precision of the operand that they stand `beside`."""
    return value if isinstance(value, Tensor) else tensor(value, type_beside(value, beside))


def as_floats(op: str, value: Any, beside: Any = None) -> Tensor:
    x = as_tensor(value, beside)
    if not x.dtype.is_float:
        raise refuse(f"{op} needs floating-point values, but '{x.name}' is {x.dtype}. Convert it with .astype().")
    return x


def as_integers(op: str, what: str, value: Any) -> Tensor:
    x = as_tensor(value)
    if x.size and not x.dtype.is_integer:
        raise refuse(f"{op} needs integers as its {what}, not {x.dtype}.")
    return x


def whole_number(op: str, what: str, value: Any, least: int = 0, most: int | None = None) -> int:
    if not isinstance(value, int | np.integer) or value < least or (most is not None and value > most):
        span = f"at least {least}" if most is None else f"from {least} to {most}"
        raise refuse(f"{op} needs {what} to be a whole number, {span}, not {value!r}.")
    return operator.index(value)


def real_number(op: str, what: str, value: Any) -> float:
    if not isinstance(value, int | float | np.integer | np.floating) or math.isnan(value):
        raise refuse(f"{op} needs a plain number as its {what}, not {value!r}.")
    return float(value)


def dtype_of(op: str, dtype: Any) -> DType:
    try:
        return as_dtype(dtype)
    except TraceError as error:
        raise refuse(f"{op}: {error}") from None


def pair_of(op: str, what: str, value: Any) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise refuse(f"{op} needs {what}, as a pair, not {value!r}.")
    return value[0], value[1]


def axis_of(op: str, x: Tensor, axis: Any) -> int:
    if not isinstance(axis, int | np.integer) or not -x.ndim <= axis < x.ndim:
        raise refuse(f"{op}: '{x.name}' has shape {x.shape}, so it has no axis {axis!r}.")
    return int(axis) % x.ndim


def shape_of(op: str, shape: Any) -> tuple[int, ...]:
    return tuple(whole_number(op, "each length", n) for n in (shape if isinstance(shape, tuple | list) else (shape,)))


def one_of(op: str, what: str, value: Any, choices: Any) -> None:
    if not isinstance(value, str) or value not in choices:
        raise refuse(f"{op} has no {what} {value!r}. Use one of: {', '.join(map(repr, choices))}.")


def expect_shape(op: str, what: str, value: Any, shape: tuple[int, ...]) -> None:
    if (given := _given_shape(value)) != shape:
        raise refuse(f"{op} needs {what} of shape {shape}, not {given}.")


def expect_broadcast(op: str, what: str, value: Any, shape: tuple[int, ...]) -> None:
    given = _given_shape(value)
    if len(given) > len(shape) or any(n not in (1, m) for n, m in zip(given[::-1], shape[::-1], strict=False)):
        raise refuse(f"{op} needs {what} of shape {shape}, or one that broadcasts to it, not {given}.")


def _given_shape(value: Any) -> tuple[int, ...]:
    return value.shape if isinstance(value, Tensor) else host_array(value).shape


def working_type(dtype: DType) -> DType:
    return float32 if dtype is float16 else dtype


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value of a type."""
    if dtype.is_float:
        return -np.inf, np.inf
    if not dtype.is_integer:
        return False, True
    limits = np.iinfo(dtype.host)
    return dtype.host.type(limits.min), dtype.host.type(limits.max)


def converted(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else x.astype(dtype)


def widened(x: Any) -> Any:
    """float16 is computed in float32, and rounded once at the end."""
    return converted(x, working_type(x.dtype)) if isinstance(x, Tensor) else x


def upstream(op: str, grad: Any, result: Tensor) -> Any:
    """The gradient of a result, broadcast to its shape, on its tiles and in its working type."""
    expect_broadcast(op, "a gradient", grad, result.shape)
    return full_like(result, grad, working_type(result.dtype), "gradient")


def require(holds: Tensor, message: str) -> None:
    """Stop the run with `message` and the user's line, unless every element is true."""
    check_all(holds.ravel(), str(refuse(message)))


@codelet(kind="workers")
def check_all(holds: In, message: str) -> None:
    for i in worker_range(len(holds)):
        assert holds[i], message
