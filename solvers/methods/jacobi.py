"""The Jacobi method."""

from ..config import option, register_solver
from ..operators.columns import Vector
from .pivots import inverse_diagonal
from .relaxation import Relaxation, RelaxationConfig


@register_solver("Jacobi")
class Jacobi(Relaxation):
    """x += omega D^-1 (b - A x), where D is the diagonal of A."""

    class Config(RelaxationConfig):
        omega: float = option(1, "The damping factor.", gt=0, lt=2)

    handles_columns = True

    def setup(self) -> None:
        self.weights = self.config.omega * inverse_diagonal(self)

    def sweep(self, x: Vector, b: Vector, from_zero: bool) -> None:
        if from_zero:
            x[...] = self.weights * b
        else:
            x += self.weights * self.A.residual(x, b)
