"""GMRES for complex systems."""

from typing import Any

import numpy as np

from ipusim.dsl import In, InOut, Out, Tensor, codelet, empty, float32, int32, repeat, replicated

from ...operators.columns import Vector, cast, norm
from ...operators.pairs import Complex
from ..gmres import GMRES, combine_vectors, load_vector, store_element, store_vector
from ..monitors import AnyMonitor
from ..solver import complex_version_of, quotient
from .base import ComplexSolver

# The real parts of an array, and its imaginary parts.
Split = tuple[Tensor, Tensor]


@complex_version_of(GMRES)
class ComplexGMRES(ComplexSolver):
    """FGMRES(m) (Saad 1993) with complex projections, for one right-hand side at a time.

    The entry h below a column's top t is real, so the rotation [[conj(c), s], [-s, c]] with c = t / l, s = h / l and
    l = sqrt(|t|^2 + h^2) leaves the triangle a real diagonal, and the residual's norm a real factor s.
    """

    def iterate(self, x: Vector, b: Vector, r: Vector, monitor: AnyMonitor) -> None:
        config = self.config
        length = max(min(config.restart, config.max_iterations, self.A.rows // 2), 1)
        flexible = config.flexible and self.preconditioner is not None
        precondition = self.precondition if flexible else self.shared_preconditioner()
        basis = self.A.room_for(length, self.dtype, "GMRES basis")
        directions = self.A.room_for(length, self.dtype, "GMRES directions") if flexible else basis
        triangle = self._split(length * (length + 1) // 2, "triangle")
        cosines, column, g = (self._split(length + 1, name) for name in ("cos", "column", "rhs"))
        sines = empty((length,), self.dtype, replicated(), "GMRES sin")
        w = self.vector("w", r)
        w_norm = norm(r)
        remainder = self.number(w_norm)
        size = self.number(0, int32)
        to_monitored_norm = monitor.residual / cast(w_norm, float32)

        def correction(weights: Split) -> Any:
            back_substitute(weights, triangle, size)
            sums = [self.vector("step") for _ in weights]
            for total, part in zip(sums, weights, strict=True):
                combine_vectors(total, directions, part, size, self.dtype)
            combined = sums[0] + self.pairs.factor(sums[1]).turned
            return combined if flexible else precondition(combined)

        with monitor.loop():
            w[...] = w * quotient(1, w_norm)
            store_vector(basis, w, size)
            z = precondition(w)
            if flexible:
                store_vector(directions, z, size)
            self.A.multiply(z, self.dtype, out=w)
            with repeat(size + 1) as i:
                loaded = self.vector("v")
                load_vector(loaded, basis, i)
                v = self.pairs.factor(loaded)
                projection = v.dot(w)
                store_element(column[0], projection.real, i)
                store_element(column[1], projection.imag, i)
                w -= v.times(projection)
            w_norm[...] = norm(w)
            before = self.number(size, int32)
            rotate_column(triangle, cosines, sines, g, remainder, size, column, w_norm)
            estimate = np.abs(cast(remainder, float32)) * to_monitored_norm
            monitor.check_estimate(estimate, breakdown=size == before, full=size >= length)
            if monitor.shows_iterates:
                monitor.show(x + correction((g[0].copy(), g[1].copy())))
        x += correction(g)

    def _split(self, size: int, name: str) -> Split:
        """A complex array of which every tile has a copy."""
        real, imaginary = (empty((size,), self.dtype, replicated(), f"GMRES {name}") for _ in range(2))
        return real, imaginary


def _get(array: In, i: int) -> Complex:
    return Complex(array[0][i], array[1][i])


def _put(array: Out, i: int, value: Complex) -> None:
    array[0][i] = value.real
    array[1][i] = value.imag


@codelet
def rotate_column(
    triangle: InOut, cosines: InOut, sines: InOut, g: InOut, remainder: InOut, size: InOut, column: In, below: In
) -> None:
    """Add a Hessenberg column to the triangle, unless it would make that singular."""
    j = size[0]
    first = j * (j + 1) >> 1
    _put(triangle, first, _get(column, 0))
    for i in range(j):
        upper = _get(triangle, first + i)
        lower = _get(column, i + 1)
        _put(triangle, first + i, _get(cosines, i).conjugate() * upper + lower.scaled(sines[i]))
        _put(triangle, first + i + 1, _get(cosines, i) * lower - upper.scaled(sines[i]))
    top = _get(triangle, first + j)
    length = np.sqrt(top.square_size() + below * below)
    if length > 0 and np.isfinite(length):
        cosine = top.scaled(1 / length)
        triangle[0][first + j] = length
        _put(cosines, j, cosine)
        sines[j] = below / length
        _put(g, j, cosine.conjugate().scaled(remainder[0]))
        remainder[0] = -sines[j] * remainder[0]
        size[0] = j + 1


@codelet
def back_substitute(g: InOut, triangle: In, size: In) -> None:
    for j in range(size - 1, -1, -1):
        first = j * (j + 1) >> 1
        weight = _get(g, j).scaled(1 / triangle[0][first + j])
        _put(g, j, weight)
        for i in range(j):
            _put(g, i, _get(g, i) - _get(triangle, first + i) * weight)
