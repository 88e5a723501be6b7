"""The host's BLAS, through SciPy. It has no axpby, sdsdot, iamin or batches, so those are put together here."""

from typing import Any

import numpy as np
from numpy import ndarray
from scipy.linalg import blas

from ipusim.ops.blas.dispatch import MissingRoutineError


def _native(name: str, like: ndarray) -> Any:
    prefix = {"float32": "s", "float64": "d"}.get(like.dtype.name)
    if prefix is None:
        raise MissingRoutineError(
            f"The host backend has no {name.format('')} for {like.dtype}. Use float32 or float64, or the backend 'ipu'."
        )
    return getattr(blas, name.format(prefix) if "{" in name else prefix + name)


def _addend(beta: Any, name: str, value: ndarray | None) -> dict[str, Any]:
    return {} if value is None else {"beta": beta, name: value}


def asum(x: ndarray) -> Any:
    return x.dtype.type(_native("asum", x)(x))


def axpy(alpha: Any, x: ndarray, y: ndarray) -> Any:
    return _native("axpy", x)(x, y.copy(), a=alpha)


def axpby(alpha: Any, beta: Any, x: ndarray, y: ndarray) -> Any:
    return axpy(alpha, x, np.zeros_like(y) if beta == 0 else scal(beta, y))


def copy(x: ndarray) -> Any:
    return _native("copy", x)(x, np.empty_like(x))


def dot(x: ndarray, y: ndarray) -> Any:
    return x.dtype.type(_native("dot", x)(x, y))


def sdsdot(start: Any, x: ndarray, y: ndarray) -> Any:
    return x.dtype.type(float(start) + blas.ddot(x, y))


def iamax(x: ndarray) -> Any:
    return np.int32(_native("i{}amax", x)(x))


def iamin(x: ndarray) -> Any:
    return np.int32(np.abs(x).argmin())


def nrm2(x: ndarray) -> Any:
    return x.dtype.type(_native("nrm2", x)(x))


def rot(c: Any, s: Any, x: ndarray, y: ndarray) -> Any:
    return _native("rot", x)(x, y, c, s)


def rotg(a: ndarray, b: ndarray) -> Any:
    return tuple(map(a.dtype.type, _native("rotg", a)(a, b)))


def rotm(x: ndarray, y: ndarray, param: ndarray) -> Any:
    return _native("rotm", x)(x, y, param)


def rotmg(d1: ndarray, d2: ndarray, x1: ndarray, y1: ndarray) -> Any:
    return _native("rotmg", d1)(d1, d2, x1, y1)


def scal(alpha: Any, x: ndarray) -> Any:
    return _native("scal", x)(alpha, x.copy())


def swap(x: ndarray, y: ndarray) -> Any:
    return _native("swap", x)(x.copy(), y.copy())


def gemv(alpha: Any, beta: Any, a: ndarray, x: ndarray, y: ndarray | None = None) -> Any:
    return _native("gemv", a)(alpha, a, x, **_addend(beta, "y", y))


def symv(alpha: Any, beta: Any, lower: bool, a: ndarray, x: ndarray, y: ndarray | None = None) -> Any:
    return _native("symv", a)(alpha, a, x, lower=lower, **_addend(beta, "y", y))


def ger(alpha: Any, x: ndarray, y: ndarray, a: ndarray | None = None) -> Any:
    return _native("ger", x)(alpha, x, y, a=a)


def syr(alpha: Any, lower: bool, x: ndarray, a: ndarray | None = None) -> Any:
    return _native("syr", x)(alpha, x, lower=lower, a=a)


def syr2(alpha: Any, lower: bool, x: ndarray, y: ndarray, a: ndarray | None = None) -> Any:
    return _native("syr2", x)(alpha, x, y, lower=lower, a=a)


def trmv(lower: bool, unit_diagonal: bool, a: ndarray, x: ndarray) -> Any:
    return _native("trmv", a)(a, x, lower=lower, diag=unit_diagonal)


def trsv(lower: bool, unit_diagonal: bool, a: ndarray, b: ndarray) -> Any:
    return _native("trsv", a)(a, b, lower=lower, diag=unit_diagonal)


def gemm(alpha: Any, beta: Any, a: ndarray, b: ndarray, c: ndarray | None = None) -> Any:
    # Row-major matrices are their own transposes in Fortran's order, so this copies nothing.
    return _native("gemm", a)(alpha, b.T, a.T, **_addend(beta, "c", None if c is None else c.T)).T


def gemm_batch(alpha: Any, beta: Any, a: ndarray, b: ndarray, c: ndarray | None = None) -> Any:
    return np.stack([gemm(alpha, beta, a[i], b[i], None if c is None else c[i]) for i in range(len(a))])


def symm(alpha: Any, beta: Any, lower: bool, left: bool, a: ndarray, b: ndarray, c: ndarray | None = None) -> Any:
    return _native("symm", a)(alpha, a, b, side=not left, lower=lower, **_addend(beta, "c", c))


def syrk(alpha: Any, beta: Any, lower: bool, a: ndarray, c: ndarray | None = None) -> Any:
    return _native("syrk", a)(alpha, a, lower=lower, **_addend(beta, "c", c))


def syr2k(alpha: Any, beta: Any, lower: bool, a: ndarray, b: ndarray, c: ndarray | None = None) -> Any:
    return _native("syr2k", a)(alpha, a, b, lower=lower, **_addend(beta, "c", c))


def trmm(alpha: Any, lower: bool, left: bool, unit_diagonal: bool, a: ndarray, b: ndarray) -> Any:
    return _native("trmm", a)(alpha, a, b, side=not left, lower=lower, diag=unit_diagonal)


def trsm(alpha: Any, lower: bool, left: bool, unit_diagonal: bool, a: ndarray, b: ndarray) -> Any:
    return _native("trsm", a)(alpha, a, b, side=not left, lower=lower, diag=unit_diagonal)
