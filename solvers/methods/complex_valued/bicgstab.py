"""BiCGStab for complex systems."""

from ...operators.columns import Vector, dot
from ..bicgstab import BiCGStab
from ..monitors import AnyMonitor
from ..solver import complex_version_of, quotient
from .base import ComplexSolver


@complex_version_of(BiCGStab)
class ComplexBiCGStab(ComplexSolver):
    """BiCGStab (van der Vorst 1992) with complex alpha, beta and omega, preconditioned on the right."""

    handles_columns = True

    def iterate(self, x: Vector, b: Vector, r: Vector, monitor: AnyMonitor) -> None:
        precondition = self.shared_preconditioner()
        factor = self.pairs.factor
        shadow = factor(self.vector("shadow", r))
        p = self.vector("p", r)
        rho = self.complex_number(shadow.dot(r))
        with monitor.loop():
            y = precondition(p)
            v = factor(self.A @ y)
            alpha = rho.over(shadow.dot(v.vector))
            r -= v.times(alpha)
            z = precondition(r)
            t = factor(self.A @ z)
            omega = t.dot(r).scaled(quotient(1, dot(t.vector, t.vector)))
            r -= t.times(omega)
            next_rho = shadow.dot(r)
            residual = monitor.norm(r)
            beta = next_rho.over(rho) * alpha.over(omega)
            rho.assign(next_rho)
            monitor.check(residual, breakdown=beta.is_zero(), x_follows=True)
            x += factor(y).times(alpha) + factor(z).times(omega)
            p[...] = r + factor(p - v.times(omega)).times(beta)
