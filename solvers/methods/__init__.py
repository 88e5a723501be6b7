"""The solvers, one to a file, and what they are built from. Importing a module registers its solver."""

from . import bicgstab, cg, chebyshev, gauss_seidel, gmres, ilu, jacobi, multigrid, refinement, restarter

__all__ = [
    "bicgstab",
    "cg",
    "chebyshev",
    "gauss_seidel",
    "gmres",
    "ilu",
    "jacobi",
    "multigrid",
    "refinement",
    "restarter",
]
