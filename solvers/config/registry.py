"""The solver types that a config can name."""

from collections.abc import Callable
from typing import ClassVar, Protocol, TypeVar

from ipusim.errors import InputError

from .models import SolverConfig

_SolverClass = TypeVar("_SolverClass", bound=type)


class Configurable(Protocol):
    """What the registry knows of a solver's class."""

    Config: ClassVar[type[SolverConfig]]


SOLVER_TYPES: dict[str, type[Configurable]] = {}


def register_solver(name: str) -> Callable[[_SolverClass], _SolverClass]:
    """A class decorator that makes `{"type": name}` mean this solver, anywhere in a config."""

    def register(solver: _SolverClass) -> _SolverClass:
        known = registered_name(name)
        if known:
            owner = _qualified_name(SOLVER_TYPES[known])
            # Running a notebook's cell again defines the same solver again; anything else is a clash.
            if owner != _qualified_name(solver):
                raise InputError(f"The solver type '{known}' is taken by {owner}.")
        SOLVER_TYPES[known or name] = solver
        return solver

    return register


def registered_name(name: str) -> str | None:
    """A type's name as it was registered. A config may write it in any case."""
    return next((known for known in SOLVER_TYPES if known.lower() == name.lower()), None)


def _qualified_name(solver: type) -> str:
    return f"{solver.__module__}.{solver.__qualname__}"
