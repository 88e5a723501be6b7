"""The stabilised biconjugate gradient method."""

import numpy as np

from ..config import register_solver
from ..operators.columns import Vector, dot
from .iterative import KrylovSolver
from .monitors import AnyMonitor
from .solver import quotient


@register_solver("PBiCGStab")
class BiCGStab(KrylovSolver):
    """BiCGStab (van der Vorst 1992), preconditioned on the right, so that r is the residual of A x = b itself.

    When a scalar of the recurrence vanishes or overflows, the parts of the step that exist are taken, and the method
    restarts with the true residual as its new shadow vector.
    """

    handles_columns = True

    def iterate(self, x: Vector, b: Vector, r: Vector, monitor: AnyMonitor) -> None:
        precondition = self.shared_preconditioner()
        shadow = self.vector("shadow", r)
        p = self.vector("p", r)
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
            next_rho = dot(shadow, r)
            residual = monitor.norm(r)
            beta = quotient(next_rho, rho) * quotient(alpha, omega)
            rho[...] = next_rho
            monitor.check(residual, breakdown=(beta == 0) | ~np.isfinite(beta), x_follows=True)
            x += alpha * y + omega * z
            p[...] = r + beta * (p - omega * v)
