"""Functions that have a meaning of their own inside a codelet."""

import builtins
import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ipusim.dsl.code.values import Array, Span, Value, apply, cast, emitter, holder_for, is_symbolic, number, operand
from ipusim.errors import TraceError
from ipusim.ir.arithmetic import OPERATORS
from ipusim.ir.code import Atom, Buffer, Clear, Const, MatrixMultiply, Print
from ipusim.ir.types import BOOL, FLOAT16, FLOAT32, INT32, DTypeLike, as_dtype
from ipusim.ir.untyped import is_wide

MAX_LOCAL_BYTES = 1 << 16


def tile_id() -> Any:
    """The number of the tile that runs this code."""
    return Value(emitter().op("tile_id", dtype=INT32))


def worker_id() -> Any:
    """The number of the worker that runs this code; 0 in a single-worker codelet."""
    worker = emitter().worker
    if worker is None and emitter().kind == "supervisor":
        raise TraceError("the supervisor is not a worker. Use worker_id() inside `for w in workers():`.")
    return 0 if worker is None else Value(worker)


def worker_count() -> int:
    """How many workers a tile has. It is known when the codelet is translated."""
    return emitter().workers


def worker_range(*bounds: Any) -> Any:
    """This worker's part of `range(*bounds)`. Of n iterations, each worker in turn takes the next ceil(n / workers)."""
    if emitter().worker is None:
        raise TraceError('worker_range needs @codelet(kind="workers"), or `for w in workers():` in a supervisor.')
    return replace(_range(*bounds), role="share")


def workers() -> Any:
    """In a supervisor, `for w in workers():` runs its body on all workers at once, and waits for them."""
    if emitter().kind != "supervisor" or emitter().worker is not None:
        raise TraceError('only the top level of a @codelet(kind="supervisor") can start the workers.')
    return Span(0, emitter().workers, role="workers")


def local(shape: Any, dtype: DTypeLike = FLOAT32) -> Any:
    """An array of zeros on the stack, with a shape that is known when the codelet is translated."""
    lengths = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    element = as_dtype(dtype)
    out = emitter()
    if min(lengths) < 1 or math.prod(lengths) * element.itemsize > MAX_LOCAL_BYTES:
        raise TraceError(
            f"a local array has 1 to {MAX_LOCAL_BYTES:,} bytes, not shape {lengths}. Pass a tensor instead."
        )
    buffer = Buffer(next(out.ids), element, "local", math.prod(lengths))
    out.emit(Clear(buffer))
    return Array(buffer, "local array", Const(lengths[0], INT32), lengths[1:])


def matrix_multiply(c: Any, a: Any, b: Any, accumulate: bool = False) -> None:
    """Set `c` to, or increase it by, the product of the 2-D arrays `a` and `b`, on the tile's matrix unit.

    The operands are float16 or float32. Each element is a float32 sum of rounded products, in ascending order.
    """
    if not all(isinstance(x, Array) and x.ndim == 2 and x.dtype in (FLOAT16, FLOAT32) for x in (c, a, b)):
        raise TraceError("matrix_multiply takes three 2-D arrays of float16 or float32.")
    if a.dtype is not b.dtype or c.tail != b.tail or c.buffer in (a.buffer, b.buffer):
        raise TraceError("matrix_multiply needs a and b of one type, and a separate c with as many columns as b.")
    if c.read_only:
        raise TraceError(f"'{c.label}' cannot be written: {c.read_only}")
    (n,), (k,) = c.tail, a.tail
    a, b = a[: c.shape[0]], b[:k]
    args = (c.offset, a.offset, b.offset, c.rows, Const(n, INT32), Const(k, INT32))
    emitter().emit(MatrixMultiply(c.buffer, a.buffer, b.buffer, args, bool(accumulate)))


@dataclass(frozen=True)
class Text:
    """A string with run-time values in it, as a template for `str.format`."""

    template: str
    atoms: tuple[Atom, ...] = ()

    @staticmethod
    def of(value: Any, spec: str = "") -> "Text":
        if isinstance(value, Text):
            return value
        if not is_symbolic(value):
            return Text(format(value, spec).replace("{", "{{").replace("}", "}}"))
        atom = operand(value)
        assert not isinstance(atom, int | float)
        format(atom.dtype.host.type(0), spec)  # a bad format fails now, with its line
        return Text(f"{{:{spec}}}" if spec else "{!s}", (atom,))

    @staticmethod
    def join(separator: str, parts: list["Text"]) -> "Text":
        template = Text.of(separator).template.join(part.template for part in parts)
        return Text(template, tuple(atom for part in parts for atom in part.atoms))


def emit_print(*values: Any, sep: str = " ") -> None:
    text = Text.join(sep, [Text.of(value) for value in values])
    emitter().emit(Print(text.atoms, text.template))


def as_span(values: Any) -> Span:
    if isinstance(values, Array):
        return Span(0, values.shape[0], item=values.__getitem__)
    if isinstance(values, range):
        return Span(values.start, values.stop, values.step)
    if not isinstance(values, Span):
        raise TraceError(f"cannot loop over {type(values).__name__} at run time.")
    return values


def trip_count(span: Span) -> Any:
    return (span.stop - span.start - np.sign(span.step)) // span.step + 1


def _range(*bounds: Any) -> Span:
    return Span(0, *bounds) if len(bounds) == 1 else Span(*bounds)


def _item(span: Span, index: Any) -> Any:
    return span.item(index) if span.item else index


def _nth(span: Span, n: Any) -> Any:
    plain = isinstance(span.start, int) and isinstance(span.step, int) and (span.start, span.step) == (0, 1)
    return _item(span, n if plain else span.start + n * span.step)


def _unshared(values: Any, function: str) -> Span:
    span = as_span(values)
    if span.role != "plain":
        raise TraceError(f"{function} cannot take worker_range or workers. Loop over indices, with a step if need be.")
    return span


def _reversed(values: Any) -> Any:
    if isinstance(values, tuple | list):
        return reversed(values)
    span = _unshared(values, "reversed")
    if isinstance(span.step, int) and span.step == 1:
        return replace(span, start=span.stop - 1, stop=span.start - 1, step=-1)
    return Span(trip_count(span) - 1, -1, -1, span.role, lambda n: _nth(span, n))


def _enumerate(values: Any, start: Any = 0) -> Any:
    if isinstance(values, tuple | list):
        return enumerate(values, start)
    span = as_span(values)
    return Span(0, trip_count(span), 1, span.role, lambda n: (n + start, _nth(span, n)))


def _zip(*sequences: Any, strict: bool = False) -> Any:
    if all(isinstance(values, tuple | list) for values in sequences):
        return zip(*sequences, strict=strict)
    spans = [_unshared(values, "zip") for values in sequences]
    count = functools.reduce(np.minimum, map(trip_count, spans))
    return Span(0, count, item=lambda n: tuple(_nth(span, n) for span in spans))


def _extreme(name: str) -> Callable[..., Any]:
    return lambda *values: functools.reduce(functools.partial(apply, name), values[0] if len(values) == 1 else values)


def _logical(name: str, start: Any) -> Callable[[Any], Any]:
    return lambda values: functools.reduce(functools.partial(apply, name), values, start)


def _to_integer(x: Any) -> Value:
    return x if isinstance(x, Value) and x.dtype.is_integer and x.dtype.itemsize >= 4 else cast(x, INT32)


def _to_float(x: Any) -> Value:
    """Python's `float`: a float stays as it is, and an integer becomes an untyped float."""
    if isinstance(x, Value) and x.dtype.is_float:
        return x
    value = number(x)
    if isinstance(value, Value) and is_wide(value.dtype):
        return value
    dtype, origins = holder_for([value], FLOAT32)
    return Value(cast(value, dtype).atom, origins)


def _rounded(name: str) -> Callable[[Any], Value]:
    return lambda x: _to_integer(apply(name, x))


def _numpy_name(math_name: str) -> str:
    """math.asin is numpy.arcsin."""
    return f"arc{math_name[1:]}" if math_name.startswith("a") else math_name


# What Python's own functions mean when an argument exists only at run time.
BUILT_INS: dict[Any, Callable[..., Any]] = {
    getattr(math, name): functools.partial(apply, _numpy_name(name))
    for name in dir(math)
    if _numpy_name(name) in OPERATORS and name != "remainder"  # math.remainder rounds to nearest, and NumPy's down
}
BUILT_INS |= {
    builtins.len: lambda x: x.shape[0] if isinstance(x, Array) else len(x),
    builtins.range: _range,
    builtins.reversed: _reversed,
    builtins.enumerate: _enumerate,
    builtins.zip: _zip,
    builtins.min: _extreme("minimum"),
    builtins.max: _extreme("maximum"),
    builtins.any: _logical("logical_or", False),
    builtins.all: _logical("logical_and", True),
    builtins.int: _to_integer,
    builtins.float: _to_float,
    builtins.bool: lambda x: cast(x, BOOL),
    builtins.round: _rounded("rint"),
    builtins.divmod: lambda x, y: (x // y, x % y),
    math.log: lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    math.hypot: lambda x, y, *others: functools.reduce(np.hypot, (y, *others), x),
    math.floor: _rounded("floor"),
    math.ceil: _rounded("ceil"),
    math.trunc: _rounded("trunc"),
    math.pow: lambda x, y: BUILT_INS[float](x) ** y,
}
