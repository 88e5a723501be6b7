"""Elementwise steps: broadcasting, and the choice of where the result lives."""

import copy
import math
import reprlib
from typing import Any, NoReturn

import numpy as np

from ipusim.dsl.mappings import Shape
from ipusim.dsl.operators import plain_number
from ipusim.dsl.program import current, element_type, refuse
from ipusim.dsl.view import View, arranged, gather, layout_at, owners_of, scatter
from ipusim.errors import TraceError
from ipusim.ir.arithmetic import Arithmetic, Number, Operand
from ipusim.ir.builder import Builder
from ipusim.ir.code import Const
from ipusim.ir.layout import Layout
from ipusim.ir.program import Map, Read, Variable
from ipusim.ir.types import FLOAT32, INT32, DType
from ipusim.ir.untyped import is_wide, precision_among

Input = View | np.ndarray | Const | Number


def apply(name: str, *values: Any, dtype: DType | None = None) -> Variable:
    """A new variable with an operator's result, or with a "cast" or "bitcast" to `dtype`."""
    operands = [as_input(value) for value in values]
    shapes = [_shape_of(operand) for operand in operands]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise refuse(f"'{name}' cannot broadcast shapes {' and '.join(map(str, shapes))} together.") from None
    result_type = _result_type(name, operands, dtype)
    precision = _precision(name, operands, dtype)
    layout = _result_layout([operand for operand in operands if isinstance(operand, View)], shape)
    # A converted tensor keeps its name. Any other result is named after its operator.
    source_name = getattr(values[0], "name", None) if dtype else None
    out = current()._variable(source_name or name, result_type, layout, shape)
    pairs = zip(values, operands, strict=True)
    reads = tuple(_read_precisely(value, operand, precision, shape, layout) for value, operand in pairs)
    current()._emit(Map(out, name, reads))
    if dtype is None:
        current()._untyped.note_map(current()._blocks[-1].steps)
    return out


def copied(view: View) -> Variable:
    """A new variable with a view's values. Unlike a cast, it leaves an untyped float untyped."""
    out = apply("cast", view, dtype=view.dtype)
    current()._untyped.note_map(current()._blocks[-1].steps)
    return out


def assign(target: View, value: Any, elements: np.ndarray | None = None) -> None:
    """Write a value, converted and broadcast, to a view, or to the given elements of its variable."""
    source = as_input(value)
    variable = target._variable
    shape = target.shape if elements is None else elements.shape
    given = _shape_of(source)
    padded = (1,) * (len(given) - len(shape)) + shape
    if any(length not in (1, wanted) for length, wanted in zip(given[::-1], padded[::-1], strict=False)):
        raise refuse(f"cannot assign shape {given} to shape {shape} of '{target.name}'.")
    may_repeat_elements = elements is None and 0 in (target._strides or ())
    if may_repeat_elements and np.unique(target._elements()).size < target.size:
        raise refuse(f"this broadcast view of '{target.name}' is read-only. Use .copy() first.")
    _result_type("cast", [source], variable.dtype)
    precision = precision_among([variable.dtype])
    if elements is None and target._is_whole:
        current()._emit(Map(variable, "cast", (_read_precisely(value, source, precision, padded, variable.layout),)))
        return
    elements = target._elements() if elements is None else elements
    if not isinstance(source, View) or source.dtype is not variable.dtype or source.size != elements.size:
        converted = current()._variable(variable.name, variable.dtype, layout_at(variable, elements), shape)
        current()._emit(Map(converted, "cast", (_read_precisely(value, source, precision, padded, converted.layout),)))
        source = View(converted)
    scatter(source, variable, elements)


def as_input(value: Any) -> Input:
    value = plain_number(value)
    if isinstance(value, View) and value._storage.space != "tile":
        raise refuse(f"'{value.name}' is in {value._storage.space} memory. Bring it to the tiles with .to_tiles().")
    return value if isinstance(value, View | Const | Number) else host_array(value)


def regular_array(data: Any) -> np.ndarray:
    """`np.asarray`, with an error that names the user's line if the data have no one shape."""
    try:
        return np.asarray(data)
    except TraceError:
        raise refuse("a list of tensors is not an array. Join them with stack([...]) or concatenate([...]).") from None
    except ValueError as error:
        if "inhomogeneous" in str(error):
            raise refuse(
                f"this is not an array of numbers, since its rows differ in length: {reprlib.repr(data)}."
            ) from None
        raise refuse(f"this is not an array of numbers: {error}") from None


def refuse_conversion(value: Any, dtype: DType) -> NoReturn:
    """Say why `dtype(value)` failed."""
    regular_array(value)
    raise refuse(
        f"{reprlib.repr(value)} cannot be converted to {dtype}, which takes a tensor, or numbers within its range."
    ) from None


def given_shape(value: Any) -> Shape:
    """The shape of a tensor or of host data."""
    return value.shape if isinstance(value, View) else regular_array(value).shape


def host_array(data: Any, dtype: DType | None = None) -> np.ndarray:
    """Host data as an array. Python's own floats and ints become float32 and int32, unless `dtype` says otherwise."""
    array = regular_array(data)
    if array.dtype.kind not in "biuf" and not (dtype and array.dtype == dtype.storage):
        raise refuse(f"a tensor holds real numbers, not {array.dtype if array.ndim else type(data).__name__}.")
    if dtype and dtype.is_integer and array.dtype.kind in "iu" and not isinstance(data, np.ndarray | np.generic):
        if not np.array_equal(dtype.encode(array), array):
            raise refuse(f"some of these numbers do not fit in {dtype}.")
    if dtype or isinstance(data, np.ndarray | np.generic) or array.dtype.kind == "b":
        return array
    if array.dtype.kind == "f":
        return FLOAT32.encode(array)
    narrow = INT32.encode(array)
    return narrow if np.array_equal(narrow, array) else array


def type_beside(data: Any, *others: Any) -> DType | None:
    """The type for host data that will meet `others`, or None to leave it to `tensor`.

    It is the widest type among them, if the data are Python's floats that float32 would round.
    """
    dtype = precision_among(element_type(other.dtype) for other in others if _has_floats(other))
    if not is_wide(dtype) or isinstance(data, View):
        return None
    narrow = host_array(data)
    rounded = _is_python_floats(data, narrow) and not np.array_equal(narrow, np.asarray(data), equal_nan=True)
    return dtype if rounded else None


def constant(array: np.ndarray, dtype: DType, layout: Layout, name: str = "constant") -> Variable:
    variable = current()._variable(name, dtype, layout, array.shape)
    variable.pinned = True
    # A copy, so that later changes to the user's array do not reach the program.
    stored = layout.to_storage(dtype.encode(array).reshape(-1))
    current()._graph.initial[variable] = stored.copy() if np.may_share_memory(stored, array) else stored
    return variable


def _shape_of(operand: Input) -> Shape:
    return operand.shape if isinstance(operand, View | np.ndarray) else ()


def _result_type(name: str, operands: list[Input], dtype: DType | None) -> DType:
    builder = Builder()
    arithmetic = Arithmetic(builder)
    try:
        atoms: list[Operand] = [
            builder.register(element_type(operand.dtype)) if isinstance(operand, View | np.ndarray) else operand
            for operand in operands
        ]
        result: Any = getattr(arithmetic, name)(atoms[0], dtype) if dtype else arithmetic(name, *atoms)
        return element_type(result.dtype)
    except TraceError as error:
        raise refuse(str(error)) from None


def _has_floats(value: Any) -> bool:
    """Whether a tensor, an array or a sparse matrix holds floats."""
    return hasattr(value, "dtype") and np.dtype(value.dtype).kind == "f"


def _is_python_floats(value: Any, operand: Input) -> bool:
    """Whether an operand is the float32 array that `host_array` made of Python's own floats."""
    return (
        isinstance(operand, np.ndarray) and operand.dtype.kind == "f" and not isinstance(value, np.ndarray | np.generic)
    )


def _precision(name: str, operands: list[Input], dtype: DType | None) -> DType:
    """The precision that the untyped floats among an operator's operands need."""
    numbers = operands[1:] if name == "where" else operands
    types = [element_type(number.dtype) for number in numbers if not isinstance(number, Number)]
    return precision_among([*types, dtype] if dtype else types)


def _read_precisely(
    value: Any, operand: Input, precision: DType, shape: Shape, layout: Layout
) -> Read | Const | Number:
    """`_read`, with an untyped float in `precision`. `value` is the operand as the user gave it."""
    untyped = current()._untyped
    if _is_python_floats(value, operand):
        read = _read(np.asarray(value, np.float64), shape, layout)
        assert isinstance(read, Read)
        untyped.settle_constant(read.variable, precision)
        return read
    if is_wide(precision) and isinstance(operand, View) and untyped.is_rounded(operand._variable):
        operand = copy.copy(operand)
        operand._storage = untyped.twin(operand._storage, precision)
    return _read(operand, shape, layout)


def _result_layout(views: list[View], shape: Shape) -> Layout:
    """That of the largest operand that is spread over tiles, so that the least data moves."""
    spread = [view for view in views if not view._is_replicated]
    if not spread:
        return Layout.everywhere(math.prod(shape))
    lead = max(spread, key=lambda view: (view.size, view._is_whole))
    if lead.size == math.prod(shape):
        return lead._layout()
    owners = owners_of(lead._variable, lead._elements())
    return Layout.from_owners(np.broadcast_to(owners, shape).reshape(-1))


def _read(operand: Input, shape: Shape, layout: Layout) -> Read | Const | Number:
    """How a step with this shape and layout reads an operand, which is first brought to the tiles that need it.

    Where it can, broadcasting repeats elements instead of copying them. Beside the shape (4, 3), a column (4, 1) is
    read with `repeat=3`, as a a a b b b, and a row (3,) with `period=3`, as a b c a b c.
    """
    if isinstance(operand, Const | Number):
        return operand
    if operand.size == math.prod(shape):
        return Read(_placed(operand, layout))
    own = (1,) * (len(shape) - operand.ndim) + operand.shape
    varying = [axis for axis, length in enumerate(own) if length != 1]
    if not varying:
        return Read(_placed(operand, Layout.everywhere(1)), period=1)
    first = varying[0]
    stop = varying[-1] + 1
    repeat = math.prod(shape[stop:])
    varies_on_adjacent_axes = own[first:stop] == shape[first:stop]
    if varies_on_adjacent_axes and layout.size and layout.order is None:
        is_column = math.prod(shape[:first]) == 1
        if is_column and not layout.replicated and layout.holds_whole_rows(repeat):
            return Read(_placed(operand, Layout(layout.tiles, layout.offsets // repeat)), repeat)
        if layout.holds_whole_rows(repeat * operand.size):
            return Read(_placed(operand, Layout.everywhere(operand.size)), repeat, operand.size)
    if isinstance(operand, np.ndarray):
        return Read(_placed(np.broadcast_to(operand, shape), layout))
    return Read(gather(operand._variable, np.broadcast_to(operand._elements(), shape), layout))


def _placed(operand: View | np.ndarray, layout: Layout) -> Variable:
    if isinstance(operand, View):
        return arranged(operand, layout)
    return constant(operand, element_type(operand.dtype), layout)
