"""Solver configs: their keys, the registry of solver types, and strict parsing with helpful errors."""

from .installed import load_installed_solvers
from .limits import with_limits
from .models import (
    MAX_COUNT,
    MAX_NESTING,
    ConfigLike,
    ConstantOrFile,
    Count,
    FloatType,
    IterativeConfig,
    Multicolor,
    Options,
    Positive,
    RunConfig,
    SolverConfig,
    Tolerance,
    WorkingType,
    fields_by_key,
    holds_solver,
    nested_solvers,
    option,
)
from .parsing import load_config, parse_solver
from .registry import SOLVER_TYPES, Configurable, register_solver

__all__ = [
    "MAX_COUNT",
    "MAX_NESTING",
    "SOLVER_TYPES",
    "ConfigLike",
    "Configurable",
    "ConstantOrFile",
    "Count",
    "FloatType",
    "IterativeConfig",
    "Multicolor",
    "Options",
    "Positive",
    "RunConfig",
    "SolverConfig",
    "Tolerance",
    "WorkingType",
    "fields_by_key",
    "holds_solver",
    "load_config",
    "load_installed_solvers",
    "nested_solvers",
    "option",
    "parse_solver",
    "register_solver",
    "with_limits",
]
