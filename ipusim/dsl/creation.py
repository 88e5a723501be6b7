"""New tensors, and a program's inputs and outputs."""

import functools
import math
import sys
from typing import Any, Literal

import numpy as np

from ipusim.dsl.elementwise import apply, assign, constant, given_shape, host_array
from ipusim.dsl.mappings import Mapping, as_shape, layout_of, replicated
from ipusim.dsl.program import current, element_type, refuse
from ipusim.dsl.tensors import NUMPY_FUNCTIONS, HostTensor, RemoteTensor, Tensor
from ipusim.dsl.view import View, declare
from ipusim.ir.layout import Layout
from ipusim.ir.program import Source, Variable
from ipusim.ir.types import FLOAT32, FLOAT64, DType, DTypeLike, promote


def tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    mapping: Mapping | None = None,
    name: str = "tensor",
    *,
    shape: Any = None,
    persistent: bool = False,
) -> Tensor:
    """A tensor that holds `data` when this line is reached. A `persistent` one is set once and then keeps its value.

    An array keeps its type; Python's floats and ints become float32 and int32. A `Source` needs `dtype` and `shape`.
    """
    program = current()
    element = None if dtype is None else element_type(dtype)
    if isinstance(data, View):
        raise refuse(f"'{data.name}' is a tensor already. Use its .copy(), .astype(), .remap() or .to_tiles().")
    if isinstance(data, Source):
        if element is None or shape is None:
            raise refuse("a tensor made from a Source needs dtype= and shape=.")
        variable = program._variable(name, element, layout_of(mapping, as_shape(shape)), as_shape(shape))
        variable.pinned = True
        program._graph.initial[variable] = data
    else:
        array = host_array(data, element)
        if shape is not None:
            try:
                array = array.reshape(shape)
            except (TypeError, ValueError) as error:
                raise refuse(f"{error}.") from None
        variable = constant(array, element or _type_of(data), layout_of(mapping, array.shape), name)
    variable.persistent = persistent
    _note_if_given(variable)
    made = Tensor(variable)
    if persistent:
        made._block = program._blocks[0]
    # Inside a block, the line may be reached again after the tensor was written.
    return made if persistent or len(program._blocks) == 1 else made.copy()


def empty(shape: Any, dtype: DTypeLike = FLOAT32, mapping: Mapping | None = None, name: str = "empty") -> Tensor:
    """A tensor whose values are undefined until they are written."""
    return Tensor(declare(name, element_type(dtype), layout_of(mapping, as_shape(shape)), as_shape(shape)))


def full(
    shape: Any, value: Any, dtype: DTypeLike | None = None, mapping: Mapping | None = None, name: str = "full"
) -> Tensor:
    """A tensor that the tiles fill with `value`."""
    element = _type_of(value) if dtype is None else element_type(dtype)
    made = Tensor(current()._variable(name, element, layout_of(mapping, as_shape(shape)), as_shape(shape)))
    assign(made, value)
    return made


def zeros(shape: Any, dtype: DTypeLike = FLOAT32, mapping: Mapping | None = None, name: str = "zeros") -> Tensor:
    """A tensor that the tiles fill with 0."""
    return full(shape, 0, dtype, mapping, name)


def ones(shape: Any, dtype: DTypeLike = FLOAT32, mapping: Mapping | None = None, name: str = "ones") -> Tensor:
    """A tensor that the tiles fill with 1."""
    return full(shape, 1, dtype, mapping, name)


def scalar(value: Any, dtype: DTypeLike | None = None, name: str = "scalar") -> Tensor:
    """A replicated number, which can steer control flow."""
    return full((), value, dtype, replicated(), name)


def empty_like(like: Tensor, dtype: DTypeLike | None = None, name: str = "empty") -> Tensor:
    """An `empty` tensor with another's shape, mapping and, by default, type."""
    return empty(like.shape, dtype or like.dtype, like.mapping, name)


def full_like(like: Tensor, value: Any, dtype: DTypeLike | None = None, name: str = "full") -> Tensor:
    """A tensor full of `value`, with another's shape, mapping and, by default, type."""
    return full(like.shape, value, dtype or like.dtype, like.mapping, name)


def zeros_like(like: Tensor, dtype: DTypeLike | None = None, name: str = "zeros") -> Tensor:
    """Zeros with another tensor's shape, mapping and, by default, type."""
    return full_like(like, 0, dtype, name)


def ones_like(like: Tensor, dtype: DTypeLike | None = None, name: str = "ones") -> Tensor:
    """Ones with another tensor's shape, mapping and, by default, type."""
    return full_like(like, 1, dtype, name)


def arange(*bounds: Any, dtype: DTypeLike | None = None, mapping: Mapping | None = None, name: str = "range") -> Tensor:
    """The numbers of `np.arange(*bounds)`, by default as int32 or float32."""
    return tensor(np.arange(*bounds).tolist() or np.zeros(0, np.int32), dtype, mapping, name)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    mapping: Mapping | None = None,
    name: str = "linspace",
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, as in NumPy, but by default as float32.

    Either end may be a tensor, whose value is known only when the program runs.

    >>> with ipu.Program(tiles=2) as program:
    ...     ipu.output("x", ipu.linspace(0, ipu.input("length", ()), 5))
    >>> ipu.run(program, {"length": 2})["x"].tolist()
    [0.0, 0.5, 1.0, 1.5, 2.0]
    """
    if not isinstance(num, int | np.integer) or num < 0:
        raise refuse(f"linspace needs num to be a whole number, at least 0, not {num!r}.")
    shapes = given_shape(start), given_shape(stop)
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise refuse(f"linspace cannot broadcast shapes {shapes[0]} and {shapes[1]} together.") from None
    working = functools.reduce(promote, (end.dtype for end in (start, stop) if isinstance(end, Tensor)), FLOAT32)
    element = working if dtype is None else element_type(dtype)
    if not isinstance(start, Tensor) and not isinstance(stop, Tensor):
        values = np.linspace(host_array(start, FLOAT64), host_array(stop, FLOAT64), num, endpoint, dtype=np.float64)
        return tensor(np.floor(values) if element.is_integer else values, element, mapping, name)

    shares = np.linspace(0, 1, num, endpoint).reshape(num, *[1] * len(shape))
    share = tensor(np.broadcast_to(shares, (num, *shape)), promote(working, element), mapping, name)
    first, last = (full(shape, end, share.dtype, replicated()) for end in (start, stop))
    values = first + (last - first) * share
    # The sum can miss the last number by a rounding error.
    values = np.where(share == 1, last, values)
    return full(share.shape, np.floor(values) if element.is_integer else values, element, mapping, name)


def host_tensor(
    data: Any = None, dtype: DTypeLike | None = None, *, shape: Any = None, name: str = "host"
) -> HostTensor:
    """Host memory that holds `data`, or zeros of the given `shape`, at the start of each run."""
    variable = _off_tile("host", data, dtype, shape, name)
    _note_if_given(variable)
    return HostTensor(variable)


def remote_tensor(
    data: Any = None, dtype: DTypeLike | None = None, *, shape: Any = None, name: str = "remote"
) -> RemoteTensor:
    """Remote memory that holds `data`, or zeros of the given `shape`, at the start of each run."""
    variable = _off_tile("remote", data, dtype, shape, name)
    _note_if_given(variable)
    return RemoteTensor(variable)


def input(name: str, shape: Any, dtype: DTypeLike = FLOAT32, mapping: Mapping | None = None) -> Tensor:
    """A tensor that each run takes from its inputs, under `name`."""
    program = current()
    _check_interface("input", name, program._graph.inputs)
    variable = program._variable(name, element_type(dtype), layout_of(mapping, as_shape(shape)), as_shape(shape))
    variable.pinned = True
    program._graph.inputs[name] = variable
    return Tensor(variable)


def output(name: str, value: View) -> None:
    """Put the value that a tensor has at this line in the run's result, under `name`.

    A host or remote tensor is read when the run ends.
    """
    graph = current()._graph
    _check_interface("output", name, graph.outputs)
    if not isinstance(value, View):
        raise refuse(f"output '{name}' must be a tensor, not {type(value).__name__}.")
    if value._storage.space == "tile":
        variable = apply("cast", value, dtype=value.dtype)
        variable.name = name
    else:
        variable = value._variable
    graph.outputs[name] = variable


def _off_tile(space: Literal["host", "remote"], data: Any, dtype: DTypeLike | None, shape: Any, name: str) -> Variable:
    if (data is None) == (shape is None):
        raise refuse(f"a {space} tensor takes either data or shape=.")
    element: DType | None = None if dtype is None else element_type(dtype)
    if data is None:
        shape = as_shape(shape)
        variable = current()._variable(name, element or FLOAT32, Layout.everywhere(math.prod(shape)), shape)
    else:
        array = host_array(data, element)
        variable = constant(array, element or element_type(array.dtype), Layout.everywhere(array.size), name)
    variable.space = space
    return variable


def _note_if_given(variable: Variable) -> None:
    """Call this from a public function here. It notes whether the user called that, rather than a library."""
    calling_module = sys._getframe(2).f_globals.get("__name__", "")
    if not calling_module.startswith("ipusim."):
        current()._graph.given.append(variable)


def _type_of(data: Any) -> DType:
    if isinstance(data, View | np.generic):
        return getattr(data, "element", None) or element_type(data.dtype)
    return element_type(host_array(data).dtype)


def _check_interface(kind: str, name: str, taken: dict[str, Any]) -> None:
    block = current()._blocks[-1]
    if block.kind != "program":
        raise refuse(f"{kind} '{name}' is inside the {block.kind} at {block.where}. Move it out of that block.")
    if name in taken:
        raise refuse(f"the program already has an {kind} called '{name}'.")


NUMPY_FUNCTIONS |= {np.empty_like: empty_like, np.zeros_like: zeros_like, np.full_like: full_like}
NUMPY_FUNCTIONS |= {np.ones_like: ones_like, np.linspace: linspace}
