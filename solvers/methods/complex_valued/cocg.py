"""The conjugate orthogonal conjugate gradient method."""

from ...config import register_solver
from ...operators.columns import Vector
from ...operators.pairs import Complex, Factor
from ..monitors import AnyMonitor
from .base import ComplexSolver


@register_solver("COCG")
class COCG(ComplexSolver):
    """COCG (van der Vorst and Melissen 1990) for a complex symmetric A = A^T and preconditioner, as for waves.

    It is CG with the bilinear form u^T v, which conjugates nothing, in place of the inner product. So it takes one
    product an iteration, half of BiCGStab's. The form can vanish, and the method then restarts.
    """

    handles_columns = True

    def iterate(self, x: Vector, b: Vector, r: Vector, monitor: AnyMonitor) -> None:
        precondition = self.shared_preconditioner()
        factor = self.pairs.factor
        p = self.vector("p", precondition(r))
        rho = self.complex_number(self._form(factor(p), r))
        with monitor.loop():
            q = self.A @ p
            direction = factor(p)
            alpha = rho.over(self._form(direction, q))
            r -= factor(q).times(alpha)
            z = precondition(r) if self.preconditioner else r
            next_rho = self._form(factor(z), r)
            residual = monitor.norm(r)
            beta = next_rho.over(rho)
            rho.assign(next_rho)
            monitor.check(residual, breakdown=alpha.is_zero(), x_follows=True)
            x += direction.times(alpha)
            p[...] = z + direction.times(beta)

    def _form(self, u: Factor, v: Vector) -> Complex:
        """u^T v."""
        return u.dot(self.pairs.conjugate(v)).conjugate()
