"""Control flow on the device."""

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar

import numpy as np

from ipusim.dsl.code.source import outside_names
from ipusim.dsl.creation import scalar
from ipusim.dsl.program import current, refuse
from ipusim.dsl.rebinding import Bindings
from ipusim.dsl.tensors import Tensor
from ipusim.dsl.view import View, arranged
from ipusim.ir.layout import Layout
from ipusim.ir.program import (
    Branch,
    Call,
    ReadClock,
    Repeat,
    Variable,
    While,
    all_steps,
    variables_read,
    variables_written,
)
from ipusim.ir.types import BOOL, INT32, INT64, DType

_MAX_NESTING = 32
_Parameters = ParamSpec("_Parameters")
_Given = TypeVar("_Given")


class _WithOnly(Generic[_Given]):
    """Python would take an ordinary context manager as true in `if if_(...):`."""

    def __init__(self, name: str, manager: AbstractContextManager[_Given]) -> None:
        self._name, self._manager = name, manager

    def __enter__(self) -> _Given:
        return self._manager.__enter__()

    def __exit__(self, *raised: Any) -> None:
        self._manager.__exit__(*raised)

    def __bool__(self) -> NoReturn:
        raise refuse(f"{self._name} opens a block. Write `with {self._name}(...):`.")

    __iter__ = __bool__


def _with_only(generator: Callable[_Parameters, Iterator[_Given]]) -> Callable[_Parameters, _WithOnly[_Given]]:
    manager = contextmanager(generator)

    @functools.wraps(generator)
    def opened(*args: _Parameters.args, **options: _Parameters.kwargs) -> _WithOnly[_Given]:
        return _WithOnly(generator.__name__, manager(*args, **options))

    return opened


@_with_only
def if_(condition: Any) -> Iterator[None]:
    """Run the block if a one-element tensor is true."""
    program = current()
    variable = _steering(condition() if callable(condition) else condition, BOOL)
    bindings = Bindings()
    with program._block("if_") as block:
        yield
    bindings.check(block, block.steps, repeats=False, always_runs=False)
    program._emit(Branch(variable, block.steps, []))
    program._blocks[-1].steps[-1].where = block.where


@_with_only
def else_() -> Iterator[None]:
    """Run the block if the `if_` just before it did not run."""
    program = current()
    bindings = Bindings()
    branch = next(reversed(program._blocks[-1].steps), None)
    if not isinstance(branch, Branch) or branch.otherwise:
        raise refuse("else_ must directly follow a `with if_(...)` block.")
    with program._block("else_") as block:
        yield
    bindings.check(block, block.steps, repeats=False, always_runs=False)
    branch.otherwise = block.steps


@_with_only
def while_(condition: Callable[[], Any]) -> Iterator[None]:
    """Repeat the block while `condition()` is true. The device evaluates it before each iteration.

    >>> with ipu.Program(tiles=2) as program:
    ...     x = ipu.ones(2)
    ...     with ipu.while_(lambda: x.sum() < 20):
    ...         x *= 3
    ...     ipu.output("x", x)
    >>> ipu.run(program)["x"].tolist()
    [27.0, 27.0]
    """
    if not callable(condition):
        raise refuse(
            "the condition must be computed again for each iteration. Write `with while_(lambda: condition):`."
        )
    program = current()
    bindings = Bindings()
    with program._block("while_") as test:
        variable = _steering(condition(), BOOL)
    with program._block("while_") as block:
        yield
    loop = While(test.steps, variable, block.steps)
    bindings.check(block, [loop], repeats=True, always_runs=False)
    program._emit(loop)


@_with_only
def repeat(count: Any) -> Iterator[Tensor]:
    """Run the block `count` times, which may be a one-element tensor. Gives the iteration's number, from 0.

    >>> with ipu.Program(tiles=1) as program:
    ...     total = ipu.scalar(0)
    ...     with ipu.repeat(5) as i:
    ...         total += i
    ...     ipu.output("total", total)
    >>> int(ipu.run(program)["total"])
    10
    """
    is_integer = count.dtype.is_integer if isinstance(count, View) else isinstance(count, int | np.integer)
    if not is_integer:
        raise refuse(f"a repeat count is an integer, not {count!r}.")
    program = current()
    bindings = Bindings()
    times = _steering(count, INT64) if isinstance(count, View) else operator.index(count)
    counter = scalar(0, INT32, "iteration")
    with program._block("repeat") as block:
        yield counter.copy()
        counter += 1
    bindings.check(block, block.steps, repeats=True, always_runs=isinstance(times, int) and times > 0)
    program._emit(Repeat(times, block.steps))


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Name the steps in the block, for progress displays, the dashboard and reports. Stages nest."""
    program = current()
    outer = program._stage
    program._stage = (*outer, str(name))
    try:
        yield
    finally:
        program._stage = outer


def clock() -> Tensor:
    """The modelled cycles since the run began, as a replicated int64. Subtract two readings to time what is between."""
    variable = current()._variable("clock", INT64, Layout.everywhere(1), ())
    current()._emit(ReadClock(variable))
    return Tensor(variable)


def function(body: Callable[..., Any]) -> Callable[..., Any]:
    """Trace `body` once and call that code from many places, which saves tile memory and compile time.

    Tensor arguments are copied in, and out again if they were written. It is traced again for other shapes, types,
    mappings or plain arguments, and when a name that it uses from outside has been rebound.
    """

    @functools.wraps(body)
    def call(*args: Any, **options: Any) -> Any:
        program = current()
        if sum(block.kind == "function" for block in program._blocks) > _MAX_NESTING:
            raise refuse("a @function cannot call itself without end, since every call is traced. Use while_.")
        given = [*args, *options.values()]
        key = (call, tuple(options), *map(_signature, given), *map(_identity, _captured(body)))
        traced = program._memo.get(key)
        if traced is None or any(block.closed for block in traced.outside):
            traced = _Traced(body, args, options)
            program._memo[key] = traced
        return traced.call([value for value in given if isinstance(value, Tensor)])

    return call


class _Traced:
    """A function's steps for one kind of arguments. `outside` has the enclosing blocks whose tensors it uses."""

    def __init__(self, body: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> None:
        program = current()
        self.parameters: list[Variable] = []
        # The key holds these by identity, so they must stay alive.
        self.held = args, options, _captured(body)
        outer_stage = program._stage
        program._stage = ()
        try:
            with program._block("function") as block:
                result = body(*map(self._parameter, args), **{k: self._parameter(v) for k, v in options.items()})
                self.result = _each(result, lambda value: value.copy()._storage if isinstance(value, Tensor) else value)
        finally:
            program._stage = outer_stage
        self.outside = {used for used in block.used if not used.closed}
        steps = list(all_steps(block.steps, program._graph.functions))
        self.written = variables_written(steps)
        self.touched = self.written | variables_read(steps)
        self.number = len(program._graph.functions)
        program._graph.functions.append(block.steps)

    def call(self, arguments: list[Tensor]) -> Any:
        """Copy the arguments in, run the steps, and copy out the results and the arguments that were written."""
        program = current()
        self._refuse_aliases(arguments)
        for parameter, argument in zip(self.parameters, arguments, strict=True):
            Tensor(parameter)[...] = argument
        program._blocks[-1].used |= self.outside
        program._emit(Call(self.number))
        for parameter, argument in zip(self.parameters, arguments, strict=True):
            if parameter in self.written:
                argument[...] = Tensor(parameter)
        return _each(self.result, lambda value: Tensor(value).copy() if isinstance(value, Variable) else value)

    def _refuse_aliases(self, arguments: list[Tensor]) -> None:
        """The function works on copies, so a write through one name would not show through another."""
        variables = [argument._variable for argument in arguments]
        for parameter, argument, variable in zip(self.parameters, arguments, variables, strict=True):
            has_another_name = variables.count(variable) > 1 or variable in self.touched
            if (parameter in self.written and has_another_name) or variable in self.written:
                raise refuse(f"'{argument.name}' reaches this function in two ways, and is written. Pass a .copy().")

    def _parameter(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        variable = current()._variable(value.name, value.dtype, value._layout(), value.shape)
        variable.parameter = True
        self.parameters.append(variable)
        return Tensor(variable)


def _captured(body: Any) -> list[Any]:
    return list(outside_names(body).values()) if hasattr(body, "__code__") else []


def _signature(value: Any) -> Any:
    return (value.shape, value.dtype, value._layout()) if isinstance(value, Tensor) else _identity(value)


def _identity(value: Any) -> Any:
    """A key that changes when a plain value does, or when a name is given another object."""
    if isinstance(value, tuple | list):
        return tuple(map(_identity, value))
    return repr(value) if isinstance(value, int | float | str) else id(value)


def _each(result: Any, change: Callable[[Any], Any]) -> Any:
    """A result of nested tuples and dictionaries, with `change` applied to each leaf."""
    if isinstance(result, dict):
        return {key: _each(value, change) for key, value in result.items()}
    if isinstance(result, tuple | list):
        return tuple(_each(value, change) for value in result)
    return change(result)


def _steering(value: Any, dtype: DType) -> Variable:
    """A replicated scalar, so that every tile takes the same path."""
    if not isinstance(value, Tensor):
        return scalar(value, dtype)._variable
    if value.size != 1:
        raise refuse(f"control flow needs one value, but '{value.name}' has shape {value.shape}. Use .any() or .all().")
    return arranged(value if value.dtype is dtype else value.astype(dtype), Layout.everywhere(1))
