"""A user's solver can do all that a built-in one does."""

import numpy as np
import pytest
from scipy import sparse

from ipusim.solvers import Matrix, Poisson, Solver, prepare, register_solver, solve

ROWS = 512
SCALES = sparse.diags_array(10.0 ** np.random.default_rng(0).uniform(0, 3, ROWS))
A = sparse.csr_array(SCALES @ Poisson(8, 8, 8).tocsr() @ SCALES)
B = np.random.default_rng(1).standard_normal(ROWS)
OTHER = sparse.csr_array(A + sparse.diags_array(A.diagonal()))


@register_solver("OwnDiagonal")
class OwnDiagonal(Solver):
    def setup(self):
        self.inverse = self.A.distribute(1 / A.diagonal(), units="inverse diagonal")

    def solve(self, x, b, from_zero):
        x[...] = self.inverse * b


@register_solver("Echo")
class Echo(Solver):
    def solve(self, x, b, from_zero):
        x[...] = self.A.diagonal(self.dtype) + b - self.A.distribute(np.arange(ROWS))


@register_solver("OtherMatrix")
class OtherMatrix(Solver):
    def setup(self):
        other = Matrix.from_host(OTHER, like=self.A, units="matrix")
        self.inner = self.nest({"type": "AMG", "numFixedIterations": 2}, "cycle", other)

    def solve(self, x, b, from_zero):
        self.inner.run(x, b, from_zero)


@pytest.mark.parametrize("scaling", ["none", "equilibrate"])
def test_it_brings_a_vector_in_the_users_order_and_units(scaling):
    result = solve(A, B, {"scaling": scaling, "solver": {"type": "OwnDiagonal"}}, tiles=3)
    np.testing.assert_allclose(result.x, B / A.diagonal(), rtol=1e-6)


def test_with_no_scaling_it_sees_the_users_numbers():
    with prepare(1000 * Poisson(8, 8, 8).tocsr(), {"type": "Echo"}, tiles=3) as prepared:
        np.testing.assert_array_equal(prepared.solve(1).x, 6001 - np.arange(ROWS))


def test_it_nests_multigrid_on_another_matrix():
    nested = solve(A, B, {"type": "OtherMatrix"}, tiles=1)
    direct = solve(OTHER, B, {"type": "AMG", "numFixedIterations": 2}, tiles=1)
    np.testing.assert_allclose(nested.x, direct.x, rtol=1e-3, atol=1e-9)
