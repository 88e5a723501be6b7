"""The minimal residual method."""

import numpy as np

from ..config import register_solver
from ..operators.columns import Vector, choose, dot
from .iterative import KrylovSolver
from .monitors import AnyMonitor
from .solver import quotient


@register_solver("MINRES")
class Minres(KrylovSolver):
    """MINRES (Paige and Saunders 1975) for a symmetric A, which may be indefinite, and a fixed definite M.

    Lanczos's recurrence, beta' u' = A v - alpha u - beta u_old with v = M^-1 u, makes A tridiagonal, and reflections
    (c, s) make that triangular. Each iterate has the least r . M^-1 r in its Krylov space. The residual itself follows
    from r' = s^2 r - c phi u', where phi is that least norm (Choi 2006), so tolerances refer to b - A x
    whatever M is. An M that turns out to be indefinite is a breakdown.

    The next product comes before the check, so that alpha and the norm of r share one reduction.
    """

    handles_columns = True

    def iterate(self, x: Vector, b: Vector, r: Vector, monitor: AnyMonitor) -> None:
        precondition = self.shared_preconditioner()
        first_z = precondition(r)
        first_square = dot(first_z, r)
        # The preconditioner of a negative definite matrix is negative definite, and its negative serves.
        sign = self.number(np.sign(first_square))
        phi = self.number(np.sqrt(np.abs(first_square)))
        u = self.vector("u", r * quotient(1, phi))
        v = self.vector("v", first_z * quotient(sign, phi))
        q = self.vector("q", self.A @ v)
        alpha = self.number(dot(v, q))
        w = self.vector("w", 0)
        old_w = self.vector("old w", 0)
        c = self.number(-1)
        s = self.number(0)
        # The two entries above alpha in the tridiagonal matrix's next column, after all reflections but the last.
        above = self.number(0)
        epsilon = self.number(0)
        with monitor.loop():
            q -= alpha * u
            z = precondition(q) if self.preconditioner else q
            square = sign * dot(z, q)
            beta = np.sqrt(np.abs(square))
            delta = c * above + s * alpha
            corner = s * above - c * alpha
            gamma = np.sqrt(corner * corner + beta * beta)
            broken = (square < 0) | (gamma == 0) | (phi == 0)
            next_w = (v - epsilon * old_w - delta * w) * quotient(1, gamma)
            old_w[...] = w
            w[...] = next_w
            epsilon[...] = s * beta
            above[...] = -c * beta
            c[...] = choose(broken, 0, quotient(corner, gamma))
            s[...] = choose(broken, 1, quotient(beta, gamma))
            step = c * phi
            phi[...] = s * phi

            inverse_beta = quotient(1, beta)
            next_u = q * inverse_beta
            v[...] = z * (sign * inverse_beta)
            r[...] = (s * s) * r - (c * phi) * next_u
            self.A.multiply(v, self.dtype, out=q)
            q -= beta * u
            u[...] = next_u
            alpha[...] = dot(v, q)
            monitor.check(r, breakdown=broken, x_follows=True)
            x += step * w
