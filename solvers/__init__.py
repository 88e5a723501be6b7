"""Sparse linear solvers that run on the simulated tiles."""

from . import methods  # noqa: F401  (registers the built-in solvers)
from .config import IterativeConfig, SolverConfig, register_solver
from .matrix import Matrix
from .methods.base import IterativeSolver, KrylovSolver, Solver
from .methods.monitor import Monitor
from .poisson import Poisson
from .prepared import PreparedSolver, build_program, prepare, solve
from .result import NotConvergedError, SolveResult
from .schema import config_schema

__all__ = [
    "IterativeConfig",
    "IterativeSolver",
    "KrylovSolver",
    "Matrix",
    "Monitor",
    "NotConvergedError",
    "Poisson",
    "PreparedSolver",
    "SolveResult",
    "Solver",
    "SolverConfig",
    "build_program",
    "config_schema",
    "prepare",
    "register_solver",
    "solve",
]
