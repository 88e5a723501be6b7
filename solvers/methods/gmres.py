"""The restarted, flexible generalised minimal residual method."""

from typing import Any

import numpy as np

from ipusim.dsl import (
    DType,
    In,
    InOut,
    Out,
    Tensor,
    codelet,
    empty,
    float32,
    int32,
    repeat,
    replicated,
    scalar,
    worker_range,
)

from ..config import option, register_solver
from ..operators.columns import Vector, cast, dot, each, joined, norm, scalar_type
from .iterative import KrylovSolver, PreconditionedConfig
from .monitors import AnyMonitor
from .solver import quotient


@register_solver("GMRES")
class GMRES(KrylovSolver):
    """FGMRES(m) (Saad 1993) with modified Gram-Schmidt and Givens rotations, preconditioned on the right.

    Each tile holds its rows of the basis, and a copy of the small least-squares problem with its triangle packed by
    columns. Within a cycle the residual norm is the one that the rotations give.
    """

    class Config(PreconditionedConfig):
        restart: int = option(30, "Iterations in a cycle. Each takes one vector, or two if flexible.", ge=1, le=10_000)
        flexible: bool = option(True, "Keep the preconditioned vectors too, so the preconditioner may be an iteration.")

    handles_columns = True

    def iterate(self, x: Vector, b: Vector, r: Vector, monitor: AnyMonitor) -> None:
        config = self.config
        length = max(min(config.restart, config.max_iterations, self.A.rows), 1)
        flexible = config.flexible and self.preconditioner is not None
        precondition = self.precondition if flexible else self.shared_preconditioner()
        basis = self._room(length, "basis")
        directions = self._room(length, "directions") if flexible else basis
        triangle = self._small(length * (length + 1) // 2, "triangle")
        cosines, sines, column, g = (self._small(length + 1, name) for name in ("cos", "sin", "column", "rhs"))
        w = self.vector("w", r)
        w_norm = norm(r)
        remainder = self.number(w_norm)
        size = self.number(0, int32)
        # Several right-hand sides go in step, but one that stops keeps the size that it has.
        step = size if isinstance(size, Tensor) else scalar(0, int32)
        to_monitored_norm = monitor.residual / cast(w_norm, float32)

        def correction(weights: Vector) -> Any:
            each(back_substitute, weights, triangle, size)
            combined = self.vector("step")
            each(combine_vectors, combined, directions, weights, size, scalar_type(self.dtype))
            return combined if flexible else precondition(combined)

        with monitor.loop():
            w[...] = w * quotient(1, w_norm)
            each(store_vector, basis, w, step)
            z = precondition(w)
            if flexible:
                each(store_vector, directions, z, step)
            self.A.multiply(z, self.dtype, out=w)
            with repeat(step + 1) as i:
                v = self.vector("v")
                each(load_vector, v, basis, i)
                projection = dot(v, w)
                each(store_element, column, projection, i)
                w -= projection * v
            w_norm[...] = norm(w)
            before = self.number(size, int32)
            each(rotate_column, triangle, cosines, sines, g, remainder, size, column, w_norm, monitor.active)
            if step is not size:
                step += 1
            estimate = np.abs(cast(remainder, float32)) * to_monitored_norm
            monitor.check_estimate(estimate, breakdown=size == before, full=size >= length)
            if monitor.shows_iterates:
                monitor.show(x + correction(each(Tensor.copy, g)))
        x += correction(g)

    def _room(self, vectors: int, name: str) -> Vector:
        return joined([self.A.room_for(vectors, self.dtype, f"GMRES {name}") for _ in self.context.lanes])

    def _small(self, size: int, name: str) -> Vector:
        """An array of which every tile has a copy."""
        dtype = scalar_type(self.dtype)
        return joined([empty((size,), dtype, replicated(), f"GMRES {name}") for _ in self.context.lanes])


@codelet(kind="workers")
def store_vector(basis: InOut, v: In, number: In) -> None:
    for i in worker_range(len(v)):
        basis[number * len(v) + i] = v[i]


@codelet(kind="workers")
def load_vector(v: Out, basis: In, number: In) -> None:
    for i in worker_range(len(v)):
        v[i] = basis[number * len(v) + i]


@codelet(kind="workers")
def combine_vectors(out: Out, basis: In, weights: In, size: In, real: DType) -> None:
    for i in worker_range(len(out)):
        total = real(0)
        for j in range(size):
            total += weights[j] * basis[j * len(out) + i]
        out[i] = total


@codelet
def store_element(column: InOut, value: In, index: In) -> None:
    column[index] = value


@codelet
def rotate_column(
    triangle: InOut,
    cosines: InOut,
    sines: InOut,
    g: InOut,
    remainder: InOut,
    size: InOut,
    column: In,
    below: In,
    active: In,
) -> None:
    """Add a Hessenberg column to the triangle, unless it would make that singular."""
    if active is not None and not active[0]:
        return
    j = size[0]
    first = j * (j + 1) >> 1
    top = column[0]
    for i in range(j):
        triangle[first + i] = cosines[i] * top + sines[i] * column[i + 1]
        top = cosines[i] * column[i + 1] - sines[i] * top
    length = np.sqrt(top * top + below * below)
    if length > 0 and np.isfinite(length):
        triangle[first + j] = length
        cosines[j] = top / length
        sines[j] = below / length
        g[j] = cosines[j] * remainder[0]
        remainder[0] = -sines[j] * remainder[0]
        size[0] = j + 1


@codelet
def back_substitute(g: InOut, triangle: In, size: In) -> None:
    for j in range(size - 1, -1, -1):
        first = j * (j + 1) >> 1
        g[j] = g[j] / triangle[first + j]
        for i in range(j):
            g[i] -= triangle[first + i] * g[j]
