"""Nothing is called converged that is not, and a failure names its cause."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse import linalg

from ipusim.solvers import Poisson, prepare, solve
from ipusim.solvers.files import read_matrix
from ipusim.solvers.problems.residuals import residual_of


def laplacian(side, neumann=False):
    line = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side)).tolil()
    if neumann:
        line[0, 0] = line[-1, -1] = 1
    return sparse.kronsum(line, line, format="csr")


def exact_squared_residual(A, x, b):
    x = [Fraction(value) for value in x]
    residuals = [
        Fraction(side) - sum(Fraction(a) * v for a, v in zip(row, x, strict=True))
        for row, side in zip(A, b, strict=True)
    ]
    return sum(r * r for r in residuals) / (sum(Fraction(side) ** 2 for side in b) or 1)


def awkward_system(kind, seed):
    random = np.random.default_rng(seed)
    A = random.integers(-4, 5, (4, 4)).astype(float)
    b = random.integers(-3, 4, 4).astype(float)
    if kind in ("singular", "inconsistent"):
        A[-1] = random.integers(-2, 3, 3) @ A[:-1]
        b = A @ b if kind == "singular" else b
    elif kind == "penalised":
        A[0, 0] += 10.0 ** random.integers(8, 30)
        b[0] = A[0, 0]
    else:
        A *= 10.0 ** random.integers(-12, 13, (4, 1)) * 10.0 ** random.integers(-12, 13, 4)
    return A, b


@pytest.fixture(scope="module")
def solvers():
    """Each is compiled once, for all 4 x 4 systems."""
    wide = {"workingType": "float64", "relTolerance": 1e-9, "maxIterations": 40}
    shifted = {"type": "ILU", "pivots": "shifted"}
    configs = [
        {"extends": "mpir-gmres", "solver": {"maxIterations": 5, "innerSolver": {"maxIterations": 10}}},
        {"type": "GMRES", **wide},
        {"type": "PBiCGStab", "preconditioner": shifted, **wide},
    ]
    prepared = [prepare(np.ones((4, 4)), config, tiles=1) for config in configs]
    yield prepared
    for each in prepared:
        each.close()


@settings(max_examples=60)
@given(st.sampled_from(["singular", "inconsistent", "penalised", "scaled"]), st.integers(0, 2**32))
def test_exact_fractions_never_refute_a_verdict(solvers, kind, seed):
    A, b = awkward_system(kind, seed)
    for solver in solvers:
        solver.update(A)
        result = solver.solve(b, check=False)
        exact = exact_squared_residual(A, result.x, b)
        assert Fraction(result.residual) ** 2 >= exact
        assert not result.converged or exact <= Fraction(1e-9) ** 2


@given(st.integers(0, 2**32))
def test_a_residual_is_never_below_the_exact_one_however_large_x_is(seed):
    A, b = awkward_system("inconsistent", seed)
    x = np.linalg.svd(A)[2][-1] * 10.0 ** (seed % 25)
    assert Fraction(residual_of(sparse.csr_array(A), x, b).relative()) ** 2 >= exact_squared_residual(A, x, b)


@pytest.mark.parametrize("config", [None, {"type": "GMRES", "workingType": "float64", "relTolerance": 1e-9}])
def test_a_system_with_no_solution_is_not_solved(config):
    A, b = [[-3, 1, 2], [2, -4, 1], [1, 3, -3]], [1, 1, 0]
    result = solve(A, b, config, check=False)
    assert not result.converged and Fraction(result.residual) ** 2 >= exact_squared_residual(A, result.x, b)


def test_a_penalty_does_not_hide_the_other_rows():
    penalty = np.where(np.arange(400) < 20, 1e12, 0)
    A = laplacian(20) + sparse.diags_array(penalty)
    b = np.where(penalty, 1e12, 0.01)
    np.testing.assert_allclose(solve(A, b).x, linalg.spsolve(A, b), rtol=1e-5)
    with_config = solve(A, b, "mpir")
    assert with_config.converged and any("rows differ much in size" in note for note in with_config.notes)
    assert not solve(laplacian(20), b, "mpir").notes


def test_an_incompatible_neumann_problem_is_named():
    b = np.random.default_rng(0).standard_normal(400)
    result = solve(laplacian(20, neumann=True), b - b.mean() + 1e-6, check=False)
    assert not result.converged and "singular and b is incompatible" in result.message
    assert abs(result.x.mean()) < 1e-9 and len(result.attempts) == 1


def test_the_rounding_floor_ends_the_search_and_names_a_tolerance():
    A = laplacian(20, neumann=True) + 1e-9 * sparse.eye_array(400)
    b = np.random.default_rng(0).uniform(0, 1, 400)
    result = solve(A, b, check=False)
    assert "rounding floor" in result.message and "--rtol" in result.message and len(result.attempts) <= 2
    assert solve(A, b, rtol=float(result.message.split()[-1].rstrip("."))).converged


def test_advice_that_works_comes_first_and_none_that_is_followed_already(shared):
    A = read_matrix(shared / "matrices" / "west0479.mtx.gz")
    message = solve(A, None, "mpir", check=False).message
    assert message.index("Give no config") < message.index('"scaling": "match"')
    assert "shifted" not in solve(A, None, "mpir-gmres", maxiter=2, check=False).message


def test_an_update_forgets_the_escalation():
    A = Poisson(7, 6, 5).tocsr()
    skewed = A + 3 * (sparse.triu(A, 1) - sparse.tril(A, -1))
    with prepare(A, tiles=3) as prepared:
        fresh = prepared.solve(1)
        prepared.update(skewed)
        assert "BiCGStab" in prepared.solve(1).attempts[0].method
        prepared.update(A)
        assert prepared.solve(1).cycles == fresh.cycles


def test_operators_for_scipy_are_float64_and_have_transposes(convection):
    v = np.random.default_rng(0).standard_normal(210)
    with prepare(convection, "spmv", tiles=3) as product, prepare(convection, "mpir", tiles=3) as inverse:
        np.testing.assert_allclose(product.as_operator() @ v, convection @ v, atol=1e-13)
        np.testing.assert_allclose(product.as_operator().T @ v, v @ convection, atol=1e-13)
        np.testing.assert_allclose(inverse.as_operator().rmatvec(v) @ convection, v, atol=1e-7)


def test_multigrid_does_not_fill_up_around_hubs():
    random = np.random.default_rng(0)
    rows = 6000
    later = np.repeat(np.arange(1, rows), 3)
    earlier = (later * random.random(len(later)) ** 2).astype(int)
    graph = sparse.csr_array((np.ones(len(later)), (later, earlier)), shape=(rows, rows))
    A = sparse.csgraph.laplacian(graph + graph.T) + 0.01 * sparse.eye_array(rows)
    config = {"extends": "mpir-amg", "innerSolver": {"preconditioner": {"strengthThreshold": 0.7}}}
    with_multigrid = solve(A, np.arange(rows), config, tiles=8)
    assert with_multigrid.peak_tile_bytes < 3 * solve(A, np.arange(rows), "mpir-cg", tiles=8).peak_tile_bytes
