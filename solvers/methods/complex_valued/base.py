"""What the methods for complex systems share."""

from ...operators.matrix import Matrix
from ...operators.pairs import Complex, Pairs
from ..iterative import KrylovSolver


class ComplexSolver(KrylovSolver):
    """A Krylov method on the real form of a complex system, with complex coefficients."""

    def setup(self) -> None:
        if self.context.complex_matrix is not self.A or not isinstance(self.A, Matrix):
            raise self.refusal(
                'is for a complex system, in float32 or wider, whose rows stay in order: not with "scaling": "match". '
                "For a real symmetric matrix, use CG or MINRES."
            )
        self.pairs = Pairs(self.A)
        super().setup()

    def complex_number(self, value: Complex) -> Complex:
        """A copy that a loop may change."""
        return Complex(self.number(value.real), self.number(value.imag))
