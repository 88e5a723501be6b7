"""The Jacobi method."""

from ipusim.dsl import Tensor

from ..config import option, register_solver
from .base import Relaxation, RelaxationConfig
from .pivots import inverse_diagonal


@register_solver("Jacobi")
class Jacobi(Relaxation):
    """x += omega D^-1 (b - A x), where D is the diagonal of A."""

    class Config(RelaxationConfig):
        omega: float = option(1, "The damping factor.", gt=0, lt=2)

    def setup(self) -> None:
        self.weights = self.config.omega * inverse_diagonal(self)

    def sweep(self, x: Tensor, b: Tensor, from_zero: bool) -> None:
        if from_zero:
            x[...] = self.weights * b
        else:
            x += self.weights * self.A.residual(x, b)
