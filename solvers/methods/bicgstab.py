"""The stabilised biconjugate gradient method."""

import numpy as np

from ipusim.dsl import Tensor, dot

from ..config import register_solver
from .base import KrylovSolver, quotient
from .monitor import Monitor


@register_solver("PBiCGStab")
class BiCGStab(KrylovSolver):
    """BiCGStab (van der Vorst 1992), preconditioned on the right, so that r is the residual of A x = b itself.

    When a scalar of the recurrence vanishes or overflows, the parts of the step that exist are taken, and the method
    restarts with the true residual as its new shadow vector.
    """

    def iterate(self, x: Tensor, b: Tensor, r: Tensor, monitor: Monitor) -> None:
        precondition = self.shared_preconditioner()
        shadow, p = self.vector("shadow", r), self.vector("p", r)
        rho = dot(r, r)
        with monitor.loop():
            y = precondition(p)
            v = self.A @ y
            alpha = quotient(rho, dot(shadow, v))
            r -= alpha * v
            z = precondition(r)
            t = self.A @ z
            omega = quotient(dot(t, r), dot(t, t))
            r -= omega * t
            next_rho, residual = dot(shadow, r), monitor.norm(r)
            beta = quotient(next_rho, rho) * quotient(alpha, omega)
            rho[...] = next_rho
            monitor.check(residual, breakdown=(beta == 0) | ~np.isfinite(beta), x_follows=True)
            x += alpha * y + omega * z
            p[...] = r + beta * (p - omega * v)
