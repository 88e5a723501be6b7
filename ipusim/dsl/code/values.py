"""What names stand for while a codelet is translated: numbers and arrays that exist only at run time."""

import math
import operator
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ipusim.dsl.operators import Operators, plain_number
from ipusim.dsl.program import refuse
from ipusim.dsl.view import View
from ipusim.errors import TraceError
from ipusim.ir.arithmetic import Arithmetic, Number, Operand, natural_type
from ipusim.ir.builder import Builder
from ipusim.ir.code import Atom, Buffer, Check, Const, Reg, Store
from ipusim.ir.types import FLOAT32, INT32, INT64, DType, DTypeLike, as_dtype
from ipusim.ir.untyped import is_wide, precision_among, rounds_in_float32, working_precision

_active = threading.local()
ZERO = Const(0, INT32)

# The places at which an untyped float was rounded: source lines, and the keys of names.
Origins = frozenset[Hashable]


class Emitter(Builder):
    """The kernel that is being written.

    `precisions` has the origins whose untyped floats must be wider than float32, as earlier passes found. `wanted`
    collects what this pass finds.
    """

    def __init__(self, first_id: int, workers: int, kind: str, precisions: dict[Hashable, DType]) -> None:
        super().__init__(first_id)
        self.arithmetic = Arithmetic(self, c_like=True)
        self.workers, self.kind = workers, kind
        self.worker: Reg | None = None
        self.precisions = precisions
        self.wanted = dict(precisions)

    @contextmanager
    def active(self) -> Iterator[None]:
        _active.emitter = self
        try:
            yield
        finally:
            _active.emitter = None


def emitter() -> Emitter:
    found: Emitter | None = getattr(_active, "emitter", None)
    if found is None:
        raise refuse("this can be used only inside a @codelet function.")
    return found


class Value(Operators):
    """A number in a register.

    An untyped float, as `ir/untyped.py` defines it, has `origins`. They are empty if float32 holds it exactly. It shows
    as a float32, even where its register is wider.
    """

    def __init__(self, atom: Atom, origins: Origins | None = None) -> None:
        self.atom = atom
        self.origins = origins

    @property
    def dtype(self) -> DType:
        return self.atom.dtype if self.origins is None else FLOAT32

    def astype(self, dtype: DTypeLike) -> "Value":
        return cast(self, as_dtype(dtype))

    def view(self, dtype: DTypeLike) -> "Value":
        return Value(emitter().arithmetic.bitcast(cast(self, self.dtype).atom, as_dtype(dtype)))

    def __getitem__(self, index: Any) -> "Value":
        if isinstance(index, int) and index == 0:
            return self
        raise TraceError("this is a number, not an array.")

    def __iter__(self) -> Any:
        raise TraceError("this is a number, not a sequence.")

    def __bool__(self) -> bool:
        raise TraceError("this value exists only at run time, but here it is needed while the codelet is translated.")

    __index__ = __float__ = __bool__

    def _apply(self, name: str, *operands: Any) -> "Value":
        return apply(name, *operands)

    def _refuse(self, message: str) -> Exception:
        return TraceError(message)


@dataclass(frozen=True, eq=False)
class Array(Operators):
    """`rows` rows of shape `tail`, from element `offset` of a buffer on."""

    buffer: Buffer
    label: str
    rows: Atom
    tail: tuple[int, ...] = ()
    offset: Atom = ZERO
    read_only: str = ""
    scalar: bool = False

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.rows.value if isinstance(self.rows, Const) else Value(self.rows), *self.tail

    @property
    def ndim(self) -> int:
        return 1 + len(self.tail)

    @property
    def size(self) -> Any:
        return self.shape[0] * math.prod(self.tail) if self.tail else self.shape[0]

    def reshape(self, *shape: Any) -> "Array":
        """The first elements in another shape. Only the first length may be -1, or unknown until run time."""
        rows, *rest = shape[0] if isinstance(shape[0], tuple) else shape
        tail = tuple(map(operator.index, rest))
        if min(tail, default=1) < 1:
            raise TraceError(f"only the first length of a shape may be -1, and none of {tail} may be 0.")
        available = self.size // math.prod(tail) if tail else self.size
        if isinstance(rows, int) and rows == -1:
            return replace(self, rows=cast(available, INT32).atom, tail=tail, scalar=False)
        return replace(self, rows=self._checked(rows, cast(available + 1, INT32).atom), tail=tail, scalar=False)

    def __getitem__(self, key: Any) -> Any:
        part = self._select(key)
        if isinstance(part, Array):
            return part
        return Value(emitter().load(self.buffer, part, self.label if self.read_only else ""))

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.read_only:
            raise TraceError(f"'{self.label}' cannot be written: {self.read_only}")
        part = self._select(key)
        if isinstance(part, Array):
            raise TraceError(f"assign the elements of '{self.label}' one by one, in a loop.")
        emitter().emit(Store(self.buffer, part, cast(value, self.dtype).atom))

    def __iter__(self) -> Iterator[Any]:
        if not isinstance(self.rows, Const):
            raise TraceError(f"the length of '{self.label}' differs from tile to tile. Write a for loop over it.")
        return (self[row] for row in range(self.shape[0]))

    def _select(self, key: Any) -> "Array | Atom":
        if self.scalar and (key is Ellipsis or (isinstance(key, tuple) and not key)):
            key = 0
        first, *rest = key if isinstance(key, tuple) else (key,)
        if isinstance(first, slice):
            if rest or first.step is not None:
                raise TraceError("a slice in a codelet is a run of whole rows, with no step.")
            start = self._checked(self._from_end(first.start, 0), cast(self.shape[0] + 1, INT32).atom)
            length = self._from_end(first.stop, self.shape[0]) - wrap(start)
            rows = self._checked(length, cast(self.shape[0] - wrap(start) + 1, INT32).atom)
            return replace(self, rows=rows, offset=self._address(start), scalar=False)
        address = self._address(self._checked(self._from_end(first, None), self.rows))
        if not self.tail:
            if rest:
                raise TraceError(f"too many indices for '{self.label}'.")
            return address
        row = replace(self, rows=Const(self.tail[0], INT32), tail=self.tail[1:], offset=address)
        return row._select(tuple(rest)) if rest else row

    def _from_end(self, index: Any, default: Any) -> Any:
        index = default if index is None else plain_number(index)
        return self.shape[0] + index if isinstance(index, int) and index < 0 else index

    def _checked(self, index: Any, bound: Atom) -> Atom:
        atom = integer(index, f"an index of '{self.label}'")
        out = emitter()
        if not (isinstance(atom, Const) and isinstance(bound, Const) and 0 <= atom.value < bound.value):
            out.emit(Check(self.buffer, atom, out.arithmetic.cast(bound, atom.dtype), self.label))
        return out.arithmetic.cast(atom, INT32)

    def _address(self, row: Atom) -> Atom:
        if self.tail:
            row = emitter().op("stride", row, Const(math.prod(self.tail), INT32))
        return row if self.offset == ZERO else emitter().op("offset", self.offset, row)

    def _apply(self, name: str, *operands: Any) -> Value:
        return apply(name, *operands)

    def _refuse(self, message: str) -> Exception:
        return TraceError(message)


@dataclass(frozen=True)
class Span:
    """What a `for` loop runs over: a range, and what each index stands for."""

    start: Any
    stop: Any
    step: Any = 1
    role: str = "plain"
    item: Any = None


def wrap(atom: Atom) -> Any:
    return atom.value if isinstance(atom, Const) else Value(atom)


def is_number(value: Any) -> bool:
    return isinstance(plain_number(value), Value | Const | Number) or (isinstance(value, Array) and value.scalar)


def is_symbolic(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(is_symbolic, value))
    return isinstance(value, Value | Array | Span)


def number(value: Any) -> Value | Const | Number:
    """What a codelet can compute with. A scalar tensor is loaded."""
    value = value[0] if isinstance(value, Array) and value.scalar else plain_number(value)
    if isinstance(value, Array):
        raise TraceError(f"'{value.label}' is an array. A codelet works on its elements: write {value.label}[i].")
    if isinstance(value, View):
        raise TraceError(f"tensor '{value.name}' must be passed to the codelet as an argument.")
    if not isinstance(value, Value | Const | Number):
        raise TraceError(f"a number is needed here, not {type(value).__name__}.")
    return value


def operand(value: Any, precision: DType = FLOAT32) -> Operand:
    """A number for the arithmetic. An untyped float is asked to have `precision`, and is narrowed if it has more."""
    value = number(value)
    if not isinstance(value, Value):
        return value
    if value.origins is None:
        return value.atom
    _ask_for(value.origins, precision)
    too_wide = precision_among([value.atom.dtype, precision]) is not precision
    return emitter().arithmetic.cast(value.atom, precision) if too_wide else value.atom


def stand_in(value: Value | Const | Number) -> Operand:
    """An operand of the type that a number shows, to work out types with."""
    return Reg(0, value.dtype) if isinstance(value, Value) else value


def is_typed_float(value: Value | Const | Number) -> bool:
    """Whether a number is a float with a type of its own."""
    if isinstance(value, Value):
        return value.dtype.is_float and value.origins is None
    return isinstance(value, Const) and value.dtype.is_float


def origins_of(name: str, numbers: Sequence[Value | Const | Number]) -> Origins:
    """Those of the untyped float that an operator makes of these numbers, on the current line."""
    inherited = frozenset().union(*(value.origins for value in numbers if isinstance(value, Value) and value.origins))
    if inherited or rounds_in_float32(name, [stand_in(value) for value in numbers]):
        return inherited | {emitter().where}
    return inherited


def holder_for(choices: Sequence[Value | Const | Number], dtype: DType) -> tuple[DType, Origins | None]:
    """The register's type and the origins of a value that shows as `dtype`, and is one of `choices`."""
    if dtype is not FLOAT32 or any(map(is_typed_float, choices)):
        return dtype, None
    origins = origins_of("where", choices)
    return _precision_here(origins), origins


def apply(name: str, *operands: Any) -> Value:
    """The result of an operator, by its NumPy name."""
    out = emitter()
    values = [number(value) for value in operands]
    conditions = [operand(values.pop(0))] if name == "where" else []
    typed = [value.dtype for value in values if not isinstance(value, Number) and is_typed_float(value)]
    if typed:
        precision = precision_among(typed)
        return Value(out.arithmetic(name, *conditions, *[operand(value, precision) for value in values]))

    origins = origins_of(name, values)
    precision = working_precision(name, _precision_here(origins))
    if is_wide(precision) and _gives_float(name, conditions, values):
        # A plain exponent lets `x ** 2` be a product.
        args = [x if name == "power" and isinstance(x, Number) else cast(x, precision).atom for x in values]
    else:
        # Untyped floats that are compared must be equally precise, or 0.1 would differ from 0.1.
        registers = [value.atom.dtype for value in values if isinstance(value, Value)]
        precision = precision_among(registers)
        if is_wide(precision) and _gives_float(name, conditions, values):
            precision = FLOAT32
        args = [operand(value, precision) for value in values]
    result = out.arithmetic(name, *conditions, *args)
    return Value(result, origins if result.dtype.is_float else None)


def cast(value: Any, dtype: DType) -> Value:
    """A number with a type of its own."""
    value = number(value)
    if isinstance(value, Value):
        _ask_for(value.origins or frozenset(), dtype)
        return Value(emitter().arithmetic.cast(value.atom, dtype))
    return Value(emitter().arithmetic.cast(value, dtype))


def _ask_for(origins: Origins, precision: DType) -> None:
    if is_wide(precision):
        wanted = emitter().wanted
        for origin in origins:
            wanted[origin] = precision_among([wanted.get(origin, FLOAT32), precision])


def _precision_here(origins: Origins) -> DType:
    """The precision in which the current line makes an untyped float with these origins."""
    return emitter().precisions.get(emitter().where, FLOAT32) if origins else FLOAT32


def _gives_float(name: str, conditions: list[Operand], values: list[Value | Const | Number]) -> bool:
    scratch = Arithmetic(Builder(), c_like=True)
    return scratch(name, *conditions, *map(stand_in, values)).dtype.is_float


def integer(value: Any, what: str) -> Atom:
    """An int32, or an int64 if the value's type needs one."""
    dtype = natural_type(operand(value))
    if dtype.is_float:
        raise TraceError(f"{what} must be an integer, not {dtype}. Use // for division, or int(...).")
    return cast(value, INT32 if dtype is INT32 or dtype.itemsize < 4 else INT64).atom
