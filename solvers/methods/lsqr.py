"""LSQR, for least squares and for square systems on which the other methods fail."""

from typing import Any

import numpy as np

from ..config import register_solver
from ..operators.columns import Vector, dot, norm
from ..operators.normal import NormalEquations
from .iterative import KrylovSolver
from .monitors import AnyMonitor
from .solver import quotient


@register_solver("LSQR")
class LSQR(KrylovSolver):
    """LSQR (Paige and Saunders 1982): each iterate has the least ||b - A x|| in a Krylov space of A^T A.

    Golub and Kahan's recurrences, beta u' = A v - alpha u and alpha' p' = A^T u' - beta p, make A bidiagonal, and
    reflections (c, s) solve that problem. With v = N^-1 p, a preconditioner N for A^T A needs no factors (Arridge,
    Betcke and Harhanen 2014). In exact arithmetic these are CG's steps on the normal equations, but they lose fewer
    digits. With no preconditioner and no scaling, x tends to the shortest solution if it starts from 0.

    For least squares, the residual that is watched is A^T (b - A x) = -c phi alpha p, where phi = ||b - A x||. For a
    square system it is b - A x itself, r' = s^2 r - c phi u', and N is M^T M for the preconditioner M of A.
    """

    handles_columns = True

    def setup(self) -> None:
        self.fits = isinstance(self.A, NormalEquations)
        if self.fits and not self.outermost:
            raise self.refusal(
                "starts from b - A x, which in a least-squares problem only the outermost solver has. Use CG here, "
                "which takes the same steps."
            )
        super().setup()
        self.factor = self.A.factor if self.fits else self.A
        self.transposed = self.A.transposed if self.fits else self.A.T
        self.transposed_preconditioner = None
        if self.preconditioner and not self.fits:
            config = self.config.preconditioner
            matrix = self.context.approximations.get(self.A, self.A).T
            self.transposed_preconditioner = self.nest(config, "transposedPreconditioner", matrix)

    def iterate(self, x: Vector, b: Vector, r: Vector, monitor: AnyMonitor) -> None:
        start = self.A.misfit(x) if self.fits else r
        phi = self.number(norm(start))
        u = start * quotient(1, phi)
        p = self.vector("p", self.transposed.multiply(u, self.dtype))
        first_v = self._solve_with_n(p)
        alpha = self.number(_root(dot(first_v, p)))
        v = self.vector("v", first_v * quotient(1, alpha))
        p[...] = p * quotient(1, alpha)
        w = self.vector("w", v)
        corner = self.number(alpha)
        with monitor.loop():
            u[...] = self.factor.multiply(v, self.dtype) - alpha * u
            beta = norm(u)
            u[...] = u * quotient(1, beta)
            p[...] = self.transposed.multiply(u, self.dtype) - beta * p
            next_v = self._solve_with_n(p)
            rho = np.sqrt(corner * corner + beta * beta)
            c = quotient(corner, rho)
            s = np.where(rho > 0, quotient(beta, rho), 1)
            step = quotient(c * phi, rho)
            phi[...] = s * phi
            r[...] = -(c * phi) * p if self.fits else (s * s) * r - (c * phi) * u
            next_square = dot(next_v, p)
            residual = monitor.norm(r)
            alpha[...] = _root(next_square)
            corner[...] = -c * alpha
            monitor.check(residual, breakdown=(step == 0) | (alpha == 0), x_follows=True)
            x += step * w
            v[...] = next_v * quotient(1, alpha)
            p[...] = p * quotient(1, alpha)
            w[...] = v - quotient(s * alpha, rho) * w

    def _solve_with_n(self, p: Vector) -> Any:
        if self.transposed_preconditioner:
            return self.precondition(self.transposed_preconditioner.apply(p))
        return self.precondition(p) if self.preconditioner else p


def _root(square: Any) -> Any:
    """0 where a preconditioner turns out not to be definite."""
    return np.sqrt(np.maximum(square, 0))
