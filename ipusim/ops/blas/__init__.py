"""Real BLAS in full storage, on the simulated tiles or on the host.

A routine returns its result and overwrites nothing. Transposes and strides are views, such as `a.T` and `x[::2]`.
It runs on its `device`: "host", "ipu" or a `Machine`, and by default where its operands are. `bind` chooses once.
"""

from typing import Any

from ipusim.ops.blas.dispatch import Backend, MissingRoutineError, bind
from ipusim.ops.blas.dispatch import missing as _missing
from ipusim.ops.blas.routines import (
    asum,
    axpby,
    axpy,
    copy,
    dot,
    gemm,
    gemm_batch,
    gemv,
    ger,
    iamax,
    iamin,
    nrm2,
    rot,
    rotg,
    rotm,
    rotmg,
    scal,
    sdsdot,
    swap,
    symm,
    symv,
    syr,
    syr2,
    syr2k,
    syrk,
    trmm,
    trmv,
    trsm,
    trsv,
)

__all__ = [
    "Backend",
    "MissingRoutineError",
    "asum",
    "axpby",
    "axpy",
    "bind",
    "copy",
    "dot",
    "gemm",
    "gemm_batch",
    "gemv",
    "ger",
    "iamax",
    "iamin",
    "nrm2",
    "rot",
    "rotg",
    "rotm",
    "rotmg",
    "scal",
    "sdsdot",
    "swap",
    "symm",
    "symv",
    "syr",
    "syr2",
    "syr2k",
    "syrk",
    "trmm",
    "trmv",
    "trsm",
    "trsv",
]


def __getattr__(name: str) -> Any:
    raise _missing(name)
