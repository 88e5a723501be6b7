"""The restarted, flexible generalised minimal residual method."""

import numpy as np

from ipusim.dsl import (
    DType,
    In,
    InOut,
    Out,
    Tensor,
    codelet,
    dot,
    empty,
    float32,
    int32,
    norm,
    repeat,
    replicated,
    scalar,
    worker_range,
)

from ..config import option, register_solver
from .base import KrylovSolver, PreconditionedConfig, cast, quotient
from .monitor import Monitor


@register_solver("GMRES")
class GMRES(KrylovSolver):
    """FGMRES(m) (Saad 1993) with modified Gram-Schmidt and Givens rotations, preconditioned on the right.

    Each tile holds its rows of the basis, and a copy of the small least-squares problem with its triangle packed by
    columns. Within a cycle the residual norm is the one that the rotations give.
    """

    class Config(PreconditionedConfig):
        restart: int = option(30, "Iterations in a cycle. Each takes one vector, or two if flexible.", ge=1, le=10_000)
        flexible: bool = option(True, "Keep the preconditioned vectors too, so the preconditioner may be an iteration.")

    def iterate(self, x: Tensor, b: Tensor, r: Tensor, monitor: Monitor) -> None:
        A, config = self.A, self.config
        length = max(min(config.restart, config.max_iterations, A.rows), 1)
        flexible = config.flexible and self.preconditioner is not None
        precondition = self.precondition if flexible else self.shared_preconditioner()
        basis = A.scratch(A.patterns.local.counts * length, self.dtype, "GMRES basis")
        directions = A.scratch(A.patterns.local.counts * length, self.dtype, "GMRES directions") if flexible else basis
        triangle = empty((length * (length + 1) // 2,), self.dtype, replicated(), "GMRES triangle")
        cosines, sines, column, g = (
            empty((length + 1,), self.dtype, replicated(), f"GMRES {name}") for name in ("cos", "sin", "column", "rhs")
        )
        w, w_norm = self.vector("w", r), norm(r)
        remainder, size = scalar(w_norm, self.dtype), scalar(0, int32)
        to_monitored_norm = monitor.residual / cast(w_norm, float32)
        with monitor.loop():
            w[...] = w * quotient(1, w_norm)
            store_vector(basis, w, size)
            z = precondition(w)
            if flexible:
                store_vector(directions, z, size)
            A.multiply(z, self.dtype, out=w)
            with repeat(size + 1) as i:
                v = self.vector("v")
                load_vector(v, basis, i)
                projection = dot(v, w)
                store_element(column, projection, i)
                w -= projection * v
            w_norm[...] = norm(w)
            before = scalar(size, int32)
            rotate_column(triangle, cosines, sines, g, remainder, size, column, w_norm)
            estimate = np.abs(cast(remainder, float32)) * to_monitored_norm
            monitor.check_estimate(estimate, breakdown=size == before, full=size >= length)
        back_substitute(g, triangle, size)
        step = self.vector("step")
        combine_vectors(step, directions, g, size, self.dtype)
        x += step if flexible else precondition(step)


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
    triangle: InOut, cosines: InOut, sines: InOut, g: InOut, remainder: InOut, size: InOut, column: In, below: In
) -> None:
    """Add a Hessenberg column to the triangle, unless it would make that singular."""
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
