"""Codelets, and what calling one adds to a program."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Annotated, Any, Literal, TypeAlias, overload

import numpy as np

from ipusim.dsl.code.names import Facts, Names
from ipusim.dsl.code.source import outside_names, parse
from ipusim.dsl.code.statements import Body
from ipusim.dsl.code.values import Array, Emitter
from ipusim.dsl.elementwise import regular_array
from ipusim.dsl.program import caller, current, refuse
from ipusim.dsl.view import View, arranged, owners_of, scatter
from ipusim.errors import TraceError
from ipusim.ir.code import Buffer, Kernel, Location, Op, Style, Workers, walk
from ipusim.ir.layout import Layout
from ipusim.ir.program import Compute, Variable
from ipusim.ir.types import INT32, DType

In: TypeAlias = Annotated[Any, "In"]
"""Marks a tensor that a codelet only reads."""
Out: TypeAlias = Annotated[Any, "Out"]
"""Marks a tensor that a codelet writes. Elements that it does not write keep their values."""
InOut: TypeAlias = Annotated[Any, "InOut"]
"""Marks a tensor that a codelet reads and writes."""
Kind = Literal["single", "workers", "supervisor"]
# Any other module or class may hold settings that change between two calls.
_LIBRARIES = {"builtins", "ipusim", "math", "numpy", "typing"}


@dataclass(frozen=True)
class _Argument:
    buffer: Buffer
    shape_of_row: tuple[int, ...]
    scalar: bool
    writable: bool


class Codelet:
    """A function that each tile runs on its own parts of the tensors that it is called with."""

    def __init__(self, function: Any, kind: Kind, tiles: np.ndarray | None = None, style: Style = "plain") -> None:
        if kind not in ("single", "workers", "supervisor"):
            raise refuse(f'a codelet\'s kind is "single", "workers" or "supervisor", not {kind!r}.')
        if style not in ("plain", "vectors", "assembly"):
            raise refuse(f'a codelet\'s style is "plain", "vectors" or "assembly", not {style!r}.')
        if not isinstance(function, FunctionType):
            raise refuse("@codelet goes on a plain function.")
        self._source_function = function
        self._kind = kind
        self._tiles = tiles
        self._style = style
        self._signature = inspect.signature(function)
        self.__name__ = function.__name__
        self.__doc__ = function.__doc__

    def on(self, tiles: int | Iterable[int]) -> "Codelet":
        """This codelet for chosen tiles. Otherwise it runs on every tile that holds part of an argument."""
        chosen = regular_array(list(tiles) if isinstance(tiles, Iterable) else [tiles])
        if chosen.size and chosen.dtype.kind not in "iu":
            raise refuse(f"on() takes tile numbers, not {chosen.dtype} values. For a mask, use np.flatnonzero(mask).")
        return Codelet(self._source_function, self._kind, np.unique(chosen).astype(np.int64), self._style)

    def __call__(self, *args: Any, **options: Any) -> None:
        program = current()
        try:
            bound = self._signature.bind(*args, **options)
        except TypeError as error:
            raise refuse(f"codelet '{self.__name__}': {error}.") from None
        bound.apply_defaults()
        variables: list[Variable] = []
        copies: list[tuple[Variable, Buffer, View]] = []

        def describe(name: str, value: Any) -> Any:
            access = self._access(name)
            if isinstance(value, tuple | list) and any(isinstance(item, View) for item in value):
                return tuple(describe(name, item) for item in value)
            if not isinstance(value, View):
                if access in ("Out", "InOut") and value is not None and not isinstance(value, tuple | list):
                    raise refuse(f"argument '{name}' of '{self.__name__}' is written, so it must be a tensor.")
                return value
            variable = in_whole_rows(value)
            if variable not in variables:
                variables.append(variable)
            buffer = _buffer(variables, variable)
            if variable != value._storage:
                copies.append((variable, buffer, value))
            return _Argument(buffer, value.shape[1:], not value.shape, access in ("Out", "InOut"))

        arguments = {name: describe(name, value) for name, value in bound.arguments.items()}
        kernel = self._kernel(arguments, tuple(_buffer(variables, variable) for variable in variables))
        written = kernel.written
        program._emit(Compute(kernel, tuple(variables), self._where_to_run(kernel, variables, written)))
        for variable, buffer, view in copies:
            if buffer in written:
                scatter(View(variable), view._variable, view._elements())

    def _access(self, name: str) -> str:
        annotation = self._signature.parameters[name].annotation
        text = annotation if isinstance(annotation, str) else repr(annotation)
        return next((access for access in ("InOut", "Out") if re.search(rf"\b{access}\b", text)), "In")

    def _where_to_run(self, kernel: Kernel, variables: list[Variable], written: set[Buffer]) -> np.ndarray | None:
        """The tiles, or None for a call that writes a replicated tensor, and so must run alike on all."""
        layouts = {v.layout.extent_key: v.layout for v in variables if not v.layout.replicated}
        shared = [v for v, b in zip(variables, kernel.buffers, strict=True) if b in written and v.layout.replicated]
        if shared:
            knows_its_tile = any(isinstance(each, Op) and each.op == "tile_id" for each in walk(kernel.body))
            if layouts or self._tiles is not None or knows_its_tile:
                raise refuse(
                    f"codelet '{self.__name__}' writes the replicated tensor '{shared[0].name}', whose copies would "
                    "then differ between tiles. Give it a mapping such as counts([1] * tiles), and reduce it later."
                )
            return None
        if self._tiles is not None:
            if len(self._tiles) and not 0 <= self._tiles[0] <= self._tiles[-1] < current().tiles:
                raise refuse(f"codelet '{self.__name__}' can run on tiles 0 to {current().tiles - 1}.")
            return self._tiles
        used = np.full(current().tiles, not layouts)
        for layout in layouts.values():
            used[layout.tiles] = True
        return np.flatnonzero(used)

    def _kernel(self, arguments: dict[str, Any], buffers: tuple[Buffer, ...]) -> Kernel:
        constants = _frozen((self._source_function, *arguments.values()), set())
        key = ((self._kind, self._style), constants)
        memo = current()._memo
        if key not in memo or constants is None:
            memo[key] = Kernel(self.__name__, buffers, self._translate(arguments, len(buffers)), self._style)
        kernel: Kernel = memo[key]
        return kernel

    def _translate(self, arguments: dict[str, Any], first_id: int) -> Any:
        """The kernel's statements. Passes are repeated until one learns nothing new; see `names.py`."""
        function = parse(self._source_function)
        facts = Facts()
        while True:
            facts.learned = False
            out = Emitter(first_id, current().machine.workers, self._kind, facts.precisions)
            out.where = Location(function.file, function.node.lineno)
            try:
                with out.active():
                    worker = out.register(INT32) if self._kind == "workers" else None
                    out.worker = worker
                    values = {name: _symbolic(out, name, value) for name, value in arguments.items()}
                    Body(function, Names(facts, (), function.outer)).run(values)
                if facts.learned:
                    continue
                if out.wanted == facts.precisions:
                    return out.block if worker is None else [Workers(worker, out.block, where=out.where)]
                # Only now is it certain which floats are untyped: an earlier pass may not have seen every assignment.
                facts.precisions = out.wanted
            except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError) as error:
                if not facts.learned:
                    raise TraceError(
                        f"{out.where}: {error} (codelet '{self.__name__}', called at {caller()})"
                    ) from None


@overload
def codelet(function: Callable[..., None], /) -> Codelet: ...
@overload
def codelet(*, kind: Kind = ..., style: Style = ...) -> Callable[[Callable[..., None]], Codelet]: ...
def codelet(function: Any = None, /, *, kind: Kind = "single", style: Style = "plain") -> Any:
    """Make a function into a codelet. Mark the tensors that it writes `Out` or `InOut`; the rest are `In`.

    One worker runs it, or with kind "workers" all do. A "supervisor" starts them with `for w in workers():`.
    Arguments that are not tensors are constants of the compiled code.

    `style` says how it would be written for a real tile, which changes only its cycles: as "plain" C++, as C++ with
    "vectors" written by hand, or in "assembly".
    """
    make = functools.partial(Codelet, kind=kind, style=style)
    return make if function is None else make(function)


def in_whole_rows(view: View) -> Variable:
    """The view as a variable with no row split between tiles. A split row goes to the tile of its first element."""
    if view._storage.space != "tile":
        raise refuse(f"'{view.name}' is in {view._storage.space} memory. Bring it to the tiles with .to_tiles().")
    row = math.prod(view.shape[1:])
    layout = view._layout()
    if layout.holds_whole_rows(row):
        return arranged(view, layout)
    firsts = view._elements().reshape(-1, row)[:, 0]
    return arranged(view, Layout.from_owners(np.repeat(owners_of(view._variable, firsts), row)))


def _buffer(variables: list[Variable], variable: Variable) -> Buffer:
    number = variables.index(variable)
    layout = variable.layout
    if layout.replicated:
        return Buffer(number, variable.dtype, "replicated", layout.size)
    extent = next(i for i, other in enumerate(variables) if other.layout.extent_key == layout.extent_key)
    return Buffer(number, variable.dtype, "tile", extent=extent)


def _symbolic(out: Emitter, name: str, value: Any) -> Any:
    """What the codelet's source sees in the place of an argument."""
    if isinstance(value, tuple) and any(isinstance(item, _Argument) for item in value):
        return tuple(_symbolic(out, f"{name}[{position}]", item) for position, item in enumerate(value))
    if not isinstance(value, _Argument):
        return value
    rows = out.size(value.buffer, math.prod(value.shape_of_row))
    read_only = "" if value.writable else "it is an input. Mark it Out or InOut."
    array = Array(value.buffer, name, rows, value.shape_of_row, read_only=read_only, scalar=value.scalar)
    is_plain_number = value.scalar and value.buffer.kind == "replicated" and not value.writable
    return array[0] if is_plain_number else array


def _frozen(value: Any, seen: set[Any]) -> Any:
    """A key that stands for a constant of a kernel, or None if the constant could change unnoticed."""
    if isinstance(value, Codelet):
        value = value._source_function
    if isinstance(value, FunctionType) and not (value.__module__ or "").startswith("ipusim.dsl.") and value not in seen:
        seen.add(value)
        inner = _frozen((*outside_names(value).values(), *(value.__defaults__ or ())), seen)
        return inner and (value, inner)
    if isinstance(value, tuple):
        parts = [_frozen(item, seen) for item in value]
        return None if any(part is None for part in parts) else (len(parts), *parts)
    if isinstance(value, int | float | str | np.generic | None) or any(value is a for a in (In, Out, InOut)):
        return repr(value)
    if isinstance(value, ModuleType | type):
        home = value.__name__ if isinstance(value, ModuleType) else value.__module__
        return value if home.partition(".")[0] in _LIBRARIES else None
    return value if isinstance(value, _Argument | DType | FunctionType | np.ufunc | type(len)) else None
