"""The conjugate gradient method."""

from ipusim.dsl import Tensor, dot, scalar

from ..config import register_solver
from .base import KrylovSolver, quotient
from .monitor import Monitor


@register_solver("CG")
class ConjugateGradient(KrylovSolver):
    """CG for a symmetric definite A and preconditioner.

    Each direction is made A-orthogonal to the last explicitly, beta = -(z . A p) / (p . A p) (Notay 2000). That equals
    the usual formula in exact arithmetic, and also tolerates a preconditioner that is itself an iteration.
    """

    def iterate(self, x: Tensor, b: Tensor, r: Tensor, monitor: Monitor) -> None:
        p, q = self.vector("p", 0), self.vector("q", 0)
        curvature = scalar(1, self.dtype)
        with monitor.loop():
            z = self.precondition(r)
            rho, coupling = dot(z, r), dot(z, q)
            p[...] = z - (coupling / curvature) * p
            self.A.multiply(p, self.dtype, out=q)
            curvature[...] = dot(p, q)
            alpha = quotient(rho, curvature)
            r -= alpha * q
            monitor.check(r, breakdown=alpha == 0, x_follows=True)
            x += alpha * p
