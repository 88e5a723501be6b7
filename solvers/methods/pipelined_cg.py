"""The pipelined conjugate gradient method."""

from ipusim.dsl import if_, int32, scalar

from ..config import Positive, option, register_solver
from ..operators.columns import Vector, dot
from .iterative import KrylovSolver, PreconditionedConfig
from .monitors import AnyMonitor
from .solver import quotient

# These are heuristic. With no refreshing, float32 stalls on a Poisson problem of 100 x 100 points.
_NARROW_PERIOD = 16
_WIDE_PERIOD = 100


@register_solver("PipelinedCG")
class PipelinedCG(KrylovSolver):
    """CG as Ghysels and Vanroose (2014) arranged it, for a symmetric definite A and a fixed preconditioner.

    Recurrences give z = M^-1 r and w = A z, so the one reduction of an iteration does not wait for its product
    A M^-1 w, nor that for the reduction. An IPU never computes during an exchange, but the halo and the partial sums
    can cross in the same one. The recurrences drift, so their vectors are now and then computed afresh from r and p.
    """

    class Config(PreconditionedConfig):
        refresh_every: Positive | None = option(
            None, "Iterations after which the recurrences start afresh. Default: 16 in float32, 100 in wider types."
        )

    handles_columns = True

    def iterate(self, x: Vector, b: Vector, r: Vector, monitor: AnyMonitor) -> None:
        precondition = self.shared_preconditioner()
        period = self.config.refresh_every or (_WIDE_PERIOD if self.dtype.itemsize > 4 else _NARROW_PERIOD)
        z = self.vector("z", precondition(r))
        w = self.vector("w", self.A @ z)
        # The direction p, and A p, M^-1 A p and A M^-1 A p.
        p = self.vector("p", z)
        q = self.vector("q", w)
        s = self.vector("s", precondition(w))
        t = self.vector("t", self.A @ s)
        rho = self.number(dot(z, r))
        curvature = self.number(dot(z, w))
        alpha = self.number(quotient(rho, curvature))
        age = scalar(0, int32)
        with monitor.loop():
            with if_(age == period):
                z[...] = precondition(r)
                w[...] = self.A @ z
                q[...] = self.A @ p
                s[...] = precondition(q)
                t[...] = self.A @ s
                age[...] = 0
            age += 1
            r -= alpha * q
            z -= alpha * s
            w -= alpha * t
            m = precondition(w) if self.preconditioner else w
            next_rho = dot(z, r)
            z_curvature = dot(z, w)
            residual = monitor.norm(r)
            n = self.A @ m
            step = self.number(alpha)
            beta = quotient(next_rho, rho)
            rho[...] = next_rho
            curvature[...] = z_curvature - beta * beta * curvature
            alpha[...] = quotient(rho, curvature)
            monitor.check(residual, breakdown=alpha == 0, x_follows=True)
            x += step * p
            p[...] = z + beta * p
            q[...] = w + beta * q
            s[...] = m + beta * s
            t[...] = n + beta * t
