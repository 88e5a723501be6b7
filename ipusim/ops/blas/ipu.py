"""BLAS on the tiles. Operands have one floating-point type, and a factor is a number or a scalar tensor."""

from typing import Any

import numpy as np

from ipusim.dsl import In, InOut, Tensor, codelet, float64, replicated, zeros
from ipusim.ops._arguments import widened
from ipusim.ops._boxes import compact, converted_as_stored, copied
from ipusim.ops.linalg.products import matmul
from ipusim.ops.linalg.rolling import masked, ones_on_diagonal_from, rewritten, strict_triangle, transposed, triangle
from ipusim.ops.linalg.triangular import triangular_solve
from ipusim.ops.sorting import argmax, argmin

# rotmg keeps its weights within a factor of this, squared, of 1.
_RESCALING = 4096.0


def _factor(value: Any) -> Any:
    return value if isinstance(value, Tensor) else float(value)


def _scaled(alpha: Any, x: Tensor) -> Tensor:
    alpha = _factor(alpha)
    return x if isinstance(alpha, float) and alpha == 1 else converted_as_stored(alpha * x, x.dtype)


def _combined(alpha: Any, product: Tensor, beta: Any = 0, addend: Tensor | None = None) -> Any:
    """As BLAS requires, what is multiplied by a beta of zero is not read, so it may be NaN."""
    beta = _factor(beta)
    if addend is None or (isinstance(beta, float) and beta == 0):
        return _scaled(alpha, product)
    old: Any = _scaled(beta, compact(addend))
    return _scaled(alpha, product) + (np.where(beta == 0, 0, old) if isinstance(beta, Tensor) else old)


def _triangular(a: Tensor, lower: bool, unit_diagonal: bool = False) -> Tensor:
    part = masked(a[None], triangle(lower))
    return (rewritten(part, ones_on_diagonal_from) if unit_diagonal else part)[0]


def _symmetric(a: Tensor, lower: bool) -> Any:
    return _triangular(a, lower) + masked(transposed(a[None]), strict_triangle(not lower))[0]


def _in_triangle(alpha: Any, product: Tensor, beta: Any, c: Tensor | None, lower: bool) -> Any:
    updated = _triangular(_combined(alpha, product, beta, c), lower)
    return updated if c is None else updated + masked(c[None], strict_triangle(not lower))[0]


def asum(x: Tensor) -> Any:
    return abs(x).sum()


def axpy(alpha: Any, x: Tensor, y: Tensor) -> Any:
    return y + _scaled(alpha, x)


def axpby(alpha: Any, beta: Any, x: Tensor, y: Tensor) -> Any:
    return _combined(alpha, x.copy(), beta, y)


def copy(x: Tensor) -> Any:
    return x.copy()


def dot(x: Tensor, y: Tensor) -> Any:
    return converted_as_stored((widened(x) * y).sum(), x.dtype)


def sdsdot(start: Any, x: Tensor, y: Tensor) -> Any:
    return converted_as_stored(_factor(start) + dot(x.astype(float64), y), x.dtype)


def iamax(x: Tensor) -> Any:
    return argmax(abs(x))


def iamin(x: Tensor) -> Any:
    return argmin(abs(x))


def nrm2(x: Tensor) -> Any:
    values = widened(x)
    largest = abs(values).max()
    scale = np.where((largest > 0) & (largest < np.inf), largest, 1)
    return converted_as_stored(scale * np.sqrt((values / scale).sum_of_squares()), x.dtype)


def rot(c: Any, s: Any, x: Tensor, y: Tensor) -> Any:
    return _scaled(c, x) + _scaled(s, y), _scaled(c, y) - _scaled(s, x)


def rotg(a: Any, b: Any) -> Any:
    larger = np.where(abs(a) > abs(b), a, b)
    scale = np.where(larger == 0, 1, larger)
    c = np.where(larger == 0, 1, a / scale)
    s = b / scale
    length = np.sqrt(c * c + s * s)
    return c / length, s / length


def rotm(x: Tensor, y: Tensor, param: Any) -> Any:
    flag, h11, h21, h12, h22 = param.remap(replicated())
    # The flag says which entries are implied: 0 the diagonal's ones, 1 the other two, and -2 the whole identity.
    h11, h22 = (np.where((flag == 0) | (flag == -2), 1, h) for h in (h11, h22))
    h12, h21 = (np.where(flag == -2, 0, np.where(flag == 1, unit, h)) for h, unit in ((h12, 1), (h21, -1)))
    return h11 * x + h12 * y, h21 * x + h22 * y


def rotmg(d1: Tensor, d2: Tensor, x1: Tensor, y1: Tensor) -> Any:
    param = zeros(5, d1.dtype, replicated(), "param")
    find_modified_rotation(param, *(widened(x).remap(replicated()) for x in (d1, d2, x1, y1)))
    return param


@codelet
def find_modified_rotation(param: InOut, d1: In, d2: In, x1: In, y1: In) -> None:
    """Lawson, Hanson, Kincaid and Krogh (1979). A rotation that does not exist has flag -1 and is all zeros."""
    p1, p2 = d1 * x1, d2 * y1
    q1, q2 = p1 * x1, p2 * y1
    if d1 >= 0 and p2 == 0:
        param[0] = -2
        return
    if d1 < 0 or (q2 < 0 and abs(q1) <= abs(q2)):
        param[0] = -1
        return
    if abs(q1) > abs(q2):
        flag, h11, h21, h12, h22 = 0, 1.0, -y1 / x1, p2 / p1, 1.0
        weight1, weight2 = d1, d2
    else:
        flag, h11, h21, h12, h22 = 1, p1 / p2, -1.0, 1.0, x1 / y1
        weight1, weight2 = d2, d1
    determinant = h11 * h22 - h12 * h21
    scale1, scale2 = _row_scale(weight1 / determinant), _row_scale(weight2 / determinant)
    flag = flag if scale1 == 1 and scale2 == 1 else -1
    param[0] = flag
    if flag != 0:
        param[1], param[4] = h11 * scale1, h22 * scale2
    if flag != 1:
        param[2], param[3] = h21 * scale2, h12 * scale1


def _row_scale(weight: Any) -> Any:
    size = abs(weight)
    scale = 1.0
    while 0 < size <= _RESCALING**-2:
        size, scale = size * _RESCALING**2, scale / _RESCALING
    while _RESCALING**2 <= size < np.inf:
        size, scale = size / _RESCALING**2, scale * _RESCALING
    return scale


def scal(alpha: Any, x: Tensor) -> Any:
    return _scaled(alpha, x.copy())


def swap(x: Tensor, y: Tensor) -> Any:
    return y.remap(x.mapping), x.remap(y.mapping)


def gemv(alpha: Any, beta: Any, a: Tensor, x: Tensor, y: Tensor | None = None) -> Any:
    return gemm(alpha, beta, a, x, y)


def symv(alpha: Any, beta: Any, lower: bool, a: Tensor, x: Tensor, y: Tensor | None = None) -> Any:
    return symm(alpha, beta, lower, True, a, x, y)


def ger(alpha: Any, x: Tensor, y: Tensor, a: Tensor | None = None) -> Any:
    return gemm(alpha, 1, x[:, None], y[None], a)


def syr(alpha: Any, lower: bool, x: Tensor, a: Tensor | None = None) -> Any:
    return syrk(alpha, 1, lower, x[:, None], a)


def syr2(alpha: Any, lower: bool, x: Tensor, y: Tensor, a: Tensor | None = None) -> Any:
    return syr2k(alpha, 1, lower, x[:, None], y[:, None], a)


def trmv(lower: bool, unit_diagonal: bool, a: Tensor, x: Tensor) -> Any:
    return trmm(1, lower, True, unit_diagonal, a, x)


def trsv(lower: bool, unit_diagonal: bool, a: Tensor, b: Tensor) -> Any:
    return trsm(1, lower, True, unit_diagonal, a, b)


def gemm(alpha: Any, beta: Any, a: Tensor, b: Tensor, c: Tensor | None = None) -> Any:
    return _combined(alpha, matmul(a, b), beta, c)


gemm_batch = gemm


def symm(alpha: Any, beta: Any, lower: bool, left: bool, a: Tensor, b: Tensor, c: Tensor | None = None) -> Any:
    full = _symmetric(a, lower)
    return gemm(alpha, beta, full, b, c) if left else gemm(alpha, beta, b, full, c)


def syrk(alpha: Any, beta: Any, lower: bool, a: Tensor, c: Tensor | None = None) -> Any:
    return _in_triangle(alpha, matmul(a, a.T), beta, c, lower)


def syr2k(alpha: Any, beta: Any, lower: bool, a: Tensor, b: Tensor, c: Tensor | None = None) -> Any:
    half = matmul(a, b.T)
    return _in_triangle(alpha, half + copied(half.T), beta, c, lower)


def trmm(alpha: Any, lower: bool, left: bool, unit_diagonal: bool, a: Tensor, b: Tensor) -> Any:
    t = _triangular(a, lower, unit_diagonal)
    return _scaled(alpha, matmul(t, b) if left else matmul(b, t))


def trsm(alpha: Any, lower: bool, left: bool, unit_diagonal: bool, a: Tensor, b: Tensor) -> Any:
    return _scaled(alpha, triangular_solve(a, b, lower=lower, left=left, unit_diagonal=unit_diagonal))
