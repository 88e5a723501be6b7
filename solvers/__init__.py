"""Sparse linear solvers that run on the simulated tiles."""

from . import methods  # noqa: F401  (registers the built-in solvers)
from .config import IterativeConfig, SolverConfig, register_solver
from .front.entry import build_program, prepare, solve
from .front.prepared import PreparedSolver
from .front.result import NotConvergedError, SolveResult
from .front.traced import TracedSolver, make_solver
from .methods.iterative import IterativeSolver, KrylovSolver
from .methods.monitor import Monitor
from .methods.solver import Solver
from .methods.status import Status
from .operators.matrix import Matrix
from .operators.operator import Operator
from .problems.poisson import Poisson
from .problems.row_source import RowSource
from .schema import config_schema

__all__ = [
    "IterativeConfig",
    "IterativeSolver",
    "KrylovSolver",
    "Matrix",
    "Monitor",
    "NotConvergedError",
    "Operator",
    "Poisson",
    "PreparedSolver",
    "RowSource",
    "SolveResult",
    "Solver",
    "SolverConfig",
    "Status",
    "TracedSolver",
    "build_program",
    "config_schema",
    "make_solver",
    "prepare",
    "register_solver",
    "solve",
]
