"""Finds the backend for a call, checks the operands, and runs the routine there."""

import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ipusim.dsl import DType, Program, Tensor, output, refuse, stage, tensor
from ipusim.dsl.elementwise import given_shape, regular_array
from ipusim.errors import InputError
from ipusim.machine import Machine
from ipusim.ops._boxes import converted_as_stored
from ipusim.ops.linalg.products import common_type

BACKENDS = ("host", "ipu")
_OPTIONAL = {"gemv": "y", "symv": "y", "ger": "a", "syr": "a", "syr2": "a"}


class MissingRoutineError(InputError, AttributeError):
    """A BLAS routine that the interface, or one backend, does not have."""


class Backend:
    """Made by `bind`. Its attributes are the routines, which all run on this backend."""

    def __init__(self, name: str, machine: Machine, tiles: int | None) -> None:
        self.name = name
        self._machine = machine
        self._tiles = tiles
        self._implementation = importlib.import_module(f"{__package__}.{name}")

    def __repr__(self) -> str:
        return f"<BLAS backend '{self.name}'>"

    def __getattr__(self, routine: str) -> Callable[..., Any]:
        if routine not in routine_names():
            raise missing(routine)
        return functools.partial(getattr(importlib.import_module(f"{__package__}.routines"), routine), device=self)

    def __dir__(self) -> list[str]:
        return ["name", *routine_names()]

    def _run(self, routine: str, settings: tuple[Any, ...], operands: dict[str, Any]) -> Any:
        function = getattr(self._implementation, routine)
        traced = _has_tensors(*settings, *operands.values())
        if self.name == "host":
            if traced:
                raise refuse(f"the host backend of {routine} takes NumPy arrays. For tensors, use the backend 'ipu'.")
            return function(*settings, **_as_arrays(operands))
        if traced:
            with stage(routine):
                return function(*settings, **_as_tensors(operands))
        from ipusim.launch import run

        with Program(self._tiles, self._machine) as program:
            tensors = {name: tensor(array, name=name) for name, array in _as_arrays(operands).items()}
            made = self._run(routine, settings, tensors)
            for number, value in enumerate(made if isinstance(made, tuple) else (made,)):
                output(f"result {number}", value)
        results = tuple(array[()] for array in run(program).outputs.values())
        return results if isinstance(made, tuple) else results[0]


Device: TypeAlias = Backend | Machine | str | None


def bind(backend: str, *, machine: Machine | str | Path = "gc200", tiles: int | None = None) -> Backend:
    """The routines of the backend "host" or "ipu". The latter runs NumPy operands on `tiles` tiles of `machine`."""
    if not isinstance(backend, str) or backend not in BACKENDS:
        raise InputError(
            f"There is no BLAS backend for {backend!r}. The backends are 'host' (SciPy's BLAS) and 'ipu' (simulated "
            "tiles), and a device is one of those names, or a Machine such as Machine.load('gc200')."
        )
    return Backend(backend, Machine.load(machine), tiles)


def call(routine: str, device: Device, *settings: Any, **operands: tuple[Any, str]) -> Any:
    """`settings` are factors and flags. An operand is a value, and a letter or a digit for each of its axes."""
    optional = _OPTIONAL.get(routine, "c")
    given = {name: pair for name, pair in operands.items() if pair[0] is not None or name != optional}
    _check(routine, settings, given)
    values = {name: value for name, (value, _) in given.items()}
    if device is None:
        device = "ipu" if _has_tensors(*settings, *values.values()) else "host"
    if not isinstance(device, Backend):
        device = bind("ipu", machine=device) if isinstance(device, Machine) else _by_name(str(device))
    return device._run(routine, settings, values)


_by_name = functools.cache(bind)


@functools.cache
def routine_names() -> tuple[str, ...]:
    routines = importlib.import_module(f"{__package__}.routines")
    return tuple(
        name for name, value in vars(routines).items() if getattr(value, "__module__", "") == routines.__name__
    )


def missing(routine: str) -> MissingRoutineError:
    if routine[1:] in routine_names():
        return MissingRoutineError(
            f"There is no routine '{routine}'. Call {routine[1:]}: the operands decide the type."
        )
    return MissingRoutineError(
        f"There is no BLAS routine '{routine}' here. Only real routines in full storage are provided, so none that is "
        f"banded, packed or complex: {', '.join(routine_names())}."
    )


def _check(routine: str, settings: tuple[Any, ...], operands: dict[str, tuple[Any, str]]) -> None:
    for setting in settings:
        if given_shape(setting) or not _is_real(setting):
            raise refuse(f"the factors of {routine} are single real numbers, not {setting!r}.")
    lengths = {"5": 5}  # by the letter of each axis; the first operand that has one settles it
    for name, (value, axes) in operands.items():
        if not _is_real(value):
            raise refuse(f"{routine} needs real numbers in a full array as '{name}', not {np.asarray(value).dtype}.")
        shape = np.shape(value)
        agree = all(0 < length == lengths.setdefault(axis, length) for axis, length in zip(axes, shape, strict=False))
        if len(shape) != len(axes) or not agree:
            wanted = ", ".join(f"{name}({', '.join(axes)})" for name, (_, axes) in operands.items())
            found = ", ".join(f"{name}{np.shape(value)}" for name, (value, _) in operands.items())
            raise refuse(f"{routine} needs shapes {wanted} with no empty axis, not {found}.")


def _is_real(value: Any) -> bool:
    return isinstance(value, Tensor) or regular_array(value).dtype.kind in "biuf"


def _has_tensors(*values: Any) -> bool:
    return any(isinstance(value, Tensor) for value in values)


def _as_arrays(operands: dict[str, Any]) -> dict[str, np.ndarray]:
    """In one type: that of the arrays of floats among them, or else float64."""
    floats = [x.dtype for x in operands.values() if isinstance(x, np.ndarray | np.generic) and x.dtype.kind == "f"]
    return {name: np.asarray(x, np.result_type(*floats or [float])) for name, x in operands.items()}


def _as_tensors(operands: dict[str, Any]) -> dict[str, Tensor]:
    """In one type: that of the tensors of floats among them, or else float32."""
    floats = [x for x in operands.values() if isinstance(x, Tensor) and x.dtype.is_float]
    dtype = common_type(*floats) if floats else DType.FLOAT32
    return {
        name: converted_as_stored(x, dtype) if isinstance(x, Tensor) else tensor(x, dtype, name=name)
        for name, x in operands.items()
    }
