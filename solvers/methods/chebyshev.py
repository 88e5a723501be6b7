"""Chebyshev acceleration of the Jacobi method."""

import numpy as np

from ipusim.dsl import Tensor, float32, repeat, scalar

from ..config import option, register_solver
from ..operators.columns import Vector, cast, norm, scalar_type
from .pivots import inverse_diagonal
from .probe import fill_erratically
from .relaxation import Relaxation, RelaxationConfig

_POWER_STEPS = 20
# The power method comes from below, and an eigenvalue above the interval would be amplified.
_SAFETY = 1.1


@register_solver("Chebyshev")
class Chebyshev(Relaxation):
    """A sweep multiplies the error by the polynomial in D^-1 A that is smallest on an interval of eigenvalues.

    This is Algorithm 12.1 of Saad, "Iterative methods for sparse linear systems". It needs real, positive eigenvalues.
    """

    class Config(RelaxationConfig):
        degree: int = option(3, "The polynomial's degree: products with A in one sweep.", ge=1, le=10_000)
        max_eigenvalue: float | None = option(None, "Of D^-1 A. Default: estimated by the power method.", gt=0)
        eigenvalue_ratio: float = option(10, "The interval's upper end over its lower end.", gt=1)

    handles_columns = True

    def setup(self) -> None:
        self.inverse = inverse_diagonal(self)
        upper = self.config.max_eigenvalue or self.context.spectral_radii.get(self.A)
        upper = self._estimate_radius() if upper is None else upper
        self.inverse[...] = self.inverse * (1 / upper)

    def sweep(self, x: Vector, b: Vector, from_zero: bool) -> None:
        # `inverse` is scaled so that the interval ends at 1.
        lower = 1 / self.config.eigenvalue_ratio
        centre = (1 + lower) / 2
        radius = (1 - lower) / 2
        step = (1 / centre) * self.inverse * (b if from_zero else self.A.residual(x, b))
        x[...] = step if from_zero else x + step
        if self.config.degree == 1:
            return
        rho = scalar(radius / centre, self.dtype)
        with repeat(self.config.degree - 1):
            next_rho = 1 / (2 * centre / radius - rho)
            keep = next_rho * rho
            gain = next_rho * (2 / radius)
            rho[...] = next_rho
            r = self.A.residual(x, b)
            step[...] = keep * step + gain * self.inverse * r
            x += step

    def _estimate_radius(self) -> Tensor:
        v = self.A.vector(self.dtype, "power method")
        growth = scalar(1, scalar_type(self.dtype))
        fill_erratically(v)
        with repeat(_POWER_STEPS):
            v[...] = self.inverse * (self.A @ v) * (1 / growth)
            growth[...] = norm(v)
        growth[...] = np.where(growth > 0, _SAFETY * growth, 1)
        return cast(growth, float32)
