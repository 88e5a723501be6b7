"""The conjugate gradient method."""

from ..config import option, register_solver
from ..operators.columns import Vector, dot
from .iterative import KrylovSolver, PreconditionedConfig
from .monitors import AnyMonitor
from .solver import quotient


@register_solver("CG")
class ConjugateGradient(KrylovSolver):
    """CG for a symmetric definite A and preconditioner.

    The flexible variant makes each direction A-orthogonal to the last explicitly, beta = -(z . A p) / (p . A p) (Notay
    2000). That tolerates a preconditioner that is itself an iteration, for one more inner product. The textbook's has
    beta = (z . r) / (z_old . r_old) (Hestenes and Stiefel 1952). In exact arithmetic the two are equal.
    """

    class Config(PreconditionedConfig):
        flexible: bool = option(True, "Allow a preconditioner that changes. False is the textbook's cheaper method.")

    handles_columns = True

    def iterate(self, x: Vector, b: Vector, r: Vector, monitor: AnyMonitor) -> None:
        if self.config.flexible:
            self._flexible(x, r, monitor)
        else:
            self._textbook(x, r, monitor)

    def _flexible(self, x: Vector, r: Vector, monitor: AnyMonitor) -> None:
        p = self.vector("p", 0)
        q = self.vector("q", 0)
        curvature = self.number(1)
        with monitor.loop():
            z = self.precondition(r)
            rho = dot(z, r)
            coupling = dot(z, q)
            p[...] = z - (coupling / curvature) * p
            self.A.multiply(p, self.dtype, out=q)
            curvature[...] = dot(p, q)
            alpha = quotient(rho, curvature)
            r -= alpha * q
            monitor.check(r, breakdown=alpha == 0, x_follows=True)
            x += alpha * p

    def _textbook(self, x: Vector, r: Vector, monitor: AnyMonitor) -> None:
        """The preconditioner comes before the check, so that z . r and the norm of r share one reduction."""
        precondition = self.shared_preconditioner()
        p = self.vector("p", precondition(r))
        rho = self.number(dot(p, r))
        with monitor.loop():
            q = self.A @ p
            alpha = quotient(rho, dot(p, q))
            r -= alpha * q
            z = precondition(r) if self.preconditioner else r
            next_rho = dot(z, r)
            residual = monitor.norm(r)
            beta = quotient(next_rho, rho)
            rho[...] = next_rho
            monitor.check(residual, breakdown=alpha == 0, x_follows=True)
            x += alpha * p
            p[...] = z + beta * p
