"""Gauss-Seidel and successive over-relaxation."""

from ipusim.dsl import In, InOut, codelet

from ..config import Multicolor, option, register_solver
from ..operators.columns import Vector, parts
from ..operators.products import load, minus_products
from .levels import MULTICOLOR_HELP, levels_if, visit_rows
from .pivots import inverse_diagonal
from .relaxation import Relaxation, RelaxationConfig


@register_solver("GaussSeidel")
class GaussSeidel(Relaxation):
    """x_i = (1 - omega) x_i + omega (b_i - sum of a_ij x_j over j != i) / a_ii, row by row in the user's order.

    Values from other tiles are those from before the sweep, so between tiles this is the Jacobi method.
    """

    class Config(RelaxationConfig):
        solve_multicolor: Multicolor = option("auto", MULTICOLOR_HELP)
        symmetric: bool = option(False, "Follow each forward sweep with a backward one, as CG needs.")
        omega: float = option(1, "The relaxation factor of SOR.", gt=0, lt=2)

    needs_entries = True
    handles_columns = True

    def setup(self) -> None:
        self.inverse = inverse_diagonal(self)

    def sweep(self, x: Vector, b: Vector, from_zero: bool) -> None:
        self._half_sweep(x, b, from_zero, backward=False)
        if self.config.symmetric:
            self._half_sweep(x, b, from_zero=False, backward=True)

    def _half_sweep(self, x: Vector, b: Vector, from_zero: bool, backward: bool) -> None:
        A = self.A
        if from_zero:
            x[...] = 0
        else:
            b = self.vector("local right-hand side", b)
            A.subtract_boundary(b, x)
        local = (A.values(self.dtype).local, *A.local_index)
        # Graphene's sweep always runs on one worker.
        levels = None if self.context.like_graphene else levels_if(self.config.solve_multicolor, A, self.context)
        gauss_seidel(parts(x), parts(b), self.inverse, local, A.row_order, levels, backward, self.config.omega)


@codelet(kind="supervisor")
def gauss_seidel(
    xs: InOut, bs: In, inverse: In, local: In, order: In, levels: In, backward: bool, omega: float
) -> None:
    values, columns, starts = local

    def relax(k: int, i: int) -> None:
        totals = minus_products(load(bs, i), values, columns, xs, starts[i], starts[i + 1])
        factor = inverse[i]
        for x, total in zip(xs, totals, strict=True):
            solved = total * factor
            x[i] = solved if omega == 1 else x[i] + omega * (solved - x[i])

    visit_rows(order, levels, backward, relax)
