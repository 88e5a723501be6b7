"""The solvers, one to a file, and what they are built from. Importing a module registers its solver."""

from . import (
    bicgstab,
    cg,
    chebyshev,
    complex_valued,
    field_split,
    gauss_seidel,
    gmres,
    ilu,
    jacobi,
    lsqr,
    minres,
    multigrid,
    pipelined_cg,
    refinement,
    restarter,
    single_reduction_cg,
)

__all__ = [
    "bicgstab",
    "cg",
    "chebyshev",
    "complex_valued",
    "field_split",
    "gauss_seidel",
    "gmres",
    "ilu",
    "jacobi",
    "lsqr",
    "minres",
    "multigrid",
    "pipelined_cg",
    "refinement",
    "restarter",
    "single_reduction_cg",
]
