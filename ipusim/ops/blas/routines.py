"""The interface. Each routine names its operands' axes, and hands them to the backend of its device."""

from typing import Any

from ipusim.ops.blas.dispatch import Device, call


def asum(x: Any, *, device: Device = None) -> Any:
    """The sum of magnitudes."""
    return call("asum", device, x=(x, "n"))


def axpy(alpha: Any, x: Any, y: Any, *, device: Device = None) -> Any:
    """alpha x + y."""
    return call("axpy", device, alpha, x=(x, "n"), y=(y, "n"))


def axpby(alpha: Any, x: Any, beta: Any, y: Any, *, device: Device = None) -> Any:
    """alpha x + beta y."""
    return call("axpby", device, alpha, beta, x=(x, "n"), y=(y, "n"))


def copy(x: Any, *, device: Device = None) -> Any:
    """A new vector with the values of x."""
    return call("copy", device, x=(x, "n"))


def dot(x: Any, y: Any, *, device: Device = None) -> Any:
    """The sum of products."""
    return call("dot", device, x=(x, "n"), y=(y, "n"))


def sdsdot(start: Any, x: Any, y: Any, *, device: Device = None) -> Any:
    """start + dot(x, y), formed in float64 and rounded to the vectors' type."""
    return call("sdsdot", device, start, x=(x, "n"), y=(y, "n"))


def iamax(x: Any, *, device: Device = None) -> Any:
    """The first index, from 0, of the largest magnitude."""
    return call("iamax", device, x=(x, "n"))


def iamin(x: Any, *, device: Device = None) -> Any:
    """The first index, from 0, of the smallest magnitude."""
    return call("iamin", device, x=(x, "n"))


def nrm2(x: Any, *, device: Device = None) -> Any:
    """The Euclidean norm, without overflow or underflow in the squares."""
    return call("nrm2", device, x=(x, "n"))


def rot(x: Any, y: Any, c: Any, s: Any, *, device: Device = None) -> Any:
    """(c x + s y, c y - s x)."""
    return call("rot", device, c, s, x=(x, "n"), y=(y, "n"))


def rotg(a: Any, b: Any, *, device: Device = None) -> Any:
    """The (c, s) with which `rot` takes (a, b) to (r, 0). The sign of r is that of the larger of a and b."""
    return call("rotg", device, a=(a, ""), b=(b, ""))


def rotm(x: Any, y: Any, param: Any, *, device: Device = None) -> Any:
    """(h11 x + h12 y, h21 x + h22 y), for param = (flag, h11, h21, h12, h22).

    Flag -1 uses all four, 0 has ones on the diagonal, 1 has h12 = 1 and h21 = -1, and -2 is the identity.
    """
    return call("rotm", device, x=(x, "n"), y=(y, "n"), param=(param, "5"))


def rotmg(d1: Any, d2: Any, x1: Any, y1: Any, *, device: Device = None) -> Any:
    """The param with which `rotm` zeroes the second element of (x1, y1), when their squares weigh d1 and d2."""
    return call("rotmg", device, d1=(d1, ""), d2=(d2, ""), x1=(x1, ""), y1=(y1, ""))


def scal(alpha: Any, x: Any, *, device: Device = None) -> Any:
    """alpha x."""
    return call("scal", device, alpha, x=(x, "n"))


def swap(x: Any, y: Any, *, device: Device = None) -> Any:
    """Copies of (y, x). On the tiles each is mapped like the vector whose place it takes."""
    return call("swap", device, x=(x, "n"), y=(y, "n"))


def gemv(a: Any, x: Any, y: Any = None, *, alpha: Any = 1, beta: Any = 1, device: Device = None) -> Any:
    """alpha a x + beta y."""
    return call("gemv", device, alpha, beta, a=(a, "mn"), x=(x, "n"), y=(y, "m"))


def symv(
    a: Any, x: Any, y: Any = None, *, alpha: Any = 1, beta: Any = 1, lower: bool = False, device: Device = None
) -> Any:
    """alpha a x + beta y, for a symmetric matrix given by one triangle."""
    return call("symv", device, alpha, beta, lower, a=(a, "nn"), x=(x, "n"), y=(y, "n"))


def ger(x: Any, y: Any, a: Any = None, *, alpha: Any = 1, device: Device = None) -> Any:
    """alpha x y^T + a."""
    return call("ger", device, alpha, x=(x, "m"), y=(y, "n"), a=(a, "mn"))


def syr(x: Any, a: Any = None, *, alpha: Any = 1, lower: bool = False, device: Device = None) -> Any:
    """a, with alpha x x^T added to one triangle."""
    return call("syr", device, alpha, lower, x=(x, "n"), a=(a, "nn"))


def syr2(x: Any, y: Any, a: Any = None, *, alpha: Any = 1, lower: bool = False, device: Device = None) -> Any:
    """a, with alpha (x y^T + y x^T) added to one triangle."""
    return call("syr2", device, alpha, lower, x=(x, "n"), y=(y, "n"), a=(a, "nn"))


def trmv(a: Any, x: Any, *, lower: bool = False, unit_diagonal: bool = False, device: Device = None) -> Any:
    """a x, for one triangle of a."""
    return call("trmv", device, lower, unit_diagonal, a=(a, "nn"), x=(x, "n"))


def trsv(a: Any, b: Any, *, lower: bool = False, unit_diagonal: bool = False, device: Device = None) -> Any:
    """The x with a x = b, for one triangle of a."""
    return call("trsv", device, lower, unit_diagonal, a=(a, "nn"), b=(b, "n"))


def gemm(a: Any, b: Any, c: Any = None, *, alpha: Any = 1, beta: Any = 1, device: Device = None) -> Any:
    """alpha a b + beta c."""
    return call("gemm", device, alpha, beta, a=(a, "mk"), b=(b, "kn"), c=(c, "mn"))


def gemm_batch(a: Any, b: Any, c: Any = None, *, alpha: Any = 1, beta: Any = 1, device: Device = None) -> Any:
    """`gemm` for each index of the first axis."""
    return call("gemm_batch", device, alpha, beta, a=(a, "gmk"), b=(b, "gkn"), c=(c, "gmn"))


def symm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = 1,
    lower: bool = False,
    left: bool = True,
    device: Device = None,
) -> Any:
    """alpha a b + beta c, or alpha b a + beta c unless `left`, for a symmetric matrix given by one triangle."""
    return call("symm", device, alpha, beta, lower, left, a=(a, "mm" if left else "nn"), b=(b, "mn"), c=(c, "mn"))


def syrk(a: Any, c: Any = None, *, alpha: Any = 1, beta: Any = 1, lower: bool = False, device: Device = None) -> Any:
    """c, with one triangle replaced by that of alpha a a^T + beta c."""
    return call("syrk", device, alpha, beta, lower, a=(a, "nk"), c=(c, "nn"))


def syr2k(
    a: Any, b: Any, c: Any = None, *, alpha: Any = 1, beta: Any = 1, lower: bool = False, device: Device = None
) -> Any:
    """c, with one triangle replaced by that of alpha (a b^T + b a^T) + beta c."""
    return call("syr2k", device, alpha, beta, lower, a=(a, "nk"), b=(b, "nk"), c=(c, "nn"))


def trmm(
    a: Any,
    b: Any,
    *,
    alpha: Any = 1,
    lower: bool = False,
    left: bool = True,
    unit_diagonal: bool = False,
    device: Device = None,
) -> Any:
    """alpha a b, or alpha b a unless `left`, for one triangle of a."""
    return call("trmm", device, alpha, lower, left, unit_diagonal, a=(a, "mm" if left else "nn"), b=(b, "mn"))


def trsm(
    a: Any,
    b: Any,
    *,
    alpha: Any = 1,
    lower: bool = False,
    left: bool = True,
    unit_diagonal: bool = False,
    device: Device = None,
) -> Any:
    """The x with a x = alpha b, or with x a = alpha b unless `left`, for one triangle of a."""
    return call("trsm", device, alpha, lower, left, unit_diagonal, a=(a, "mm" if left else "nn"), b=(b, "mn"))
