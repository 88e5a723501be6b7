"""The conjugate gradient method with one reduction in an iteration."""

from ..config import register_solver
from ..operators.columns import Vector, dot
from .iterative import KrylovSolver
from .monitors import AnyMonitor
from .solver import quotient


@register_solver("SingleReductionCG")
class SingleReductionCG(KrylovSolver):
    """CG as Chronopoulos and Gear (1989) arranged it, for a symmetric definite A and a fixed preconditioner.

    It multiplies z = M^-1 r by A, not the direction p. Then A p follows from a recurrence, and
    p . A p = z . A z - beta^2 (p_old . A p_old). So z . r, z . A z and the norm of r all go through one reduction,
    for the price of one more vector update. In exact arithmetic its iterates are those of CG.
    """

    handles_columns = True

    def iterate(self, x: Vector, b: Vector, r: Vector, monitor: AnyMonitor) -> None:
        precondition = self.shared_preconditioner()
        p = self.vector("p", precondition(r))
        q = self.vector("q", self.A @ p)
        rho = self.number(dot(p, r))
        curvature = self.number(dot(p, q))
        alpha = self.number(quotient(rho, curvature))
        with monitor.loop():
            r -= alpha * q
            z = precondition(r) if self.preconditioner else r
            w = self.A @ z
            next_rho = dot(z, r)
            z_curvature = dot(z, w)
            residual = monitor.norm(r)
            step = self.number(alpha)
            beta = quotient(next_rho, rho)
            rho[...] = next_rho
            curvature[...] = z_curvature - beta * beta * curvature
            alpha[...] = quotient(rho, curvature)
            monitor.check(residual, breakdown=alpha == 0, x_follows=True)
            x += step * p
            p[...] = z + beta * p
            q[...] = w + beta * q
