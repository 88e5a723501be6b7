"""Least squares and LSQR, against SciPy, NumPy and exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from harness import examples
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse import linalg

from ipusim.errors import InputError
from ipusim.solvers import prepare, solve
from ipusim.solvers.problems.least_squares import gradient_of

LSQR = {"type": "LSQR", "workingType": "float64"}


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.fixture
def tall():
    return sparse.csr_array(random(150, 40) * (random(150, 40, seed=1) > 1.2))


def best(A, b):
    return np.linalg.lstsq(A.toarray(), b, rcond=1e-12)[0]


def gradient(A, x, b):
    return np.linalg.norm(A.T.conj() @ (b - A @ x)) / np.linalg.norm(A.T.conj() @ b)


def test_the_history_of_a_fit_matches_scipy(tall):
    b = random(150)
    iterates = [linalg.lsqr(tall, b, atol=0, btol=0, iter_lim=count)[0] for count in range(11)]
    result = solve(tall, b, LSQR, maxiter=10, tiles=3)
    np.testing.assert_allclose(result.history, [gradient(tall, x, b) for x in iterates], rtol=1e-5)
    np.testing.assert_allclose(result.x, iterates[-1], rtol=1e-8)


def test_the_history_of_a_square_system_matches_scipy(convection):
    b = random(210)
    scaled = convection @ sparse.diags_array(1 / convection.diagonal())
    expected = [linalg.lsqr(scaled, b, atol=0, btol=0, iter_lim=count)[3] / np.linalg.norm(b) for count in range(11)]
    result = solve(convection, b, LSQR | {"preconditioner": {"type": "Jacobi"}}, maxiter=10, tiles=3)
    np.testing.assert_allclose(result.history, expected, rtol=1e-5)


def test_lsqr_nests_for_a_square_system(convection):
    inner = {"type": "LSQR", "relResidual": 1e-4, "preconditioner": {"type": "ILU"}}
    result = solve(convection, random(210, 2), {"extends": "mpir", "innerSolver": inner}, tiles=2)
    assert result.converged and result.krylov_iterations < 60


@pytest.mark.parametrize("kind", ["tall", "wide", "dependent", "complex", "long columns", "long rows"])
def test_no_config_gives_the_shortest_solution(kind, tall):
    regression = sparse.csr_array(np.column_stack([np.ones(6000), random(6000, 2)]))
    A = {
        "tall": tall,
        "wide": tall.T,
        "dependent": sparse.hstack([tall, tall[:, :2] - tall[:, 2:4], np.zeros((150, 1))]),
        "complex": tall + 1j * tall[::-1],
        "long columns": regression,
        "long rows": regression.T,
    }[kind]
    b = random(A.shape[0], seed=2)
    result = solve(A, b, tiles=5)
    assert gradient(A, result.x, b) <= result.residual + 1e-15 <= 1e-9 and len(result.attempts) == 1
    assert result.misfit == pytest.approx(np.linalg.norm(b - A @ result.x) / np.linalg.norm(b), abs=1e-14)
    assert result.partition.inter_ipu_values == 0
    np.testing.assert_allclose(result.x, best(A, b), atol=1e-6)


def test_small_columns_get_their_digits_too(tall):
    units, b = 10.0 ** np.linspace(-40, 40, 40), random(150)
    result = solve(tall @ sparse.diags_array(units), 1e100 * b, tiles=3)
    np.testing.assert_allclose(result.x * units / 1e100, best(tall, b), atol=1e-6)


def test_an_ill_conditioned_fit_escalates():
    points = np.linspace(0, 1, 60)
    A = sparse.csr_array(np.vander(points, 9))
    result = solve(A, np.sin(9 * points), rtol=1e-13, tiles=2)
    assert len(result.attempts) > 1
    np.testing.assert_allclose(A @ result.x, A @ best(A, np.sin(9 * points)), atol=1e-7)


def test_a_prepared_fit_takes_columns_guesses_and_new_values(tall):
    b, seen = random(150, 2), []
    with prepare(tall, "mpir-cg", tiles=3, partition="blocks", callback=seen.append) as solver:
        first = solver.solve(b)
        np.testing.assert_allclose(first.x, best(tall, b), atol=1e-8)
        np.testing.assert_array_equal(seen[-1], first.x)
        assert solver.solve(b, x0=first.x).iterations == 0
        solver.update(1e6 * abs(tall))
        np.testing.assert_allclose(1e6 * (solver.as_operator() @ b), best(abs(tall), b), atol=1e-8)


def test_long_columns_take_new_values():
    A, b = sparse.csr_array(random(6000, 2)), random(6000)
    with prepare(A, LSQR, rtol=1e-9, tiles=5) as solver:
        solver.solve(b)
        solver.update(abs(A))
        np.testing.assert_allclose(solver.solve(b).x, best(abs(A), b))


def test_a_singular_square_system_can_ask_for_least_squares():
    result = solve([[1, 1], [1, 1]], [1, 3], {"leastSquares": True, "solver": LSQR}, rtol=1e-9, tiles=1)
    np.testing.assert_allclose(result.x, [1, 1])


def test_a_fit_resumes_from_its_checkpoint(tall, tmp_path):
    whole = solve(tall, random(150), LSQR, rtol=1e-9, tiles=3, checkpoint=tmp_path, checkpoint_every=50)
    np.testing.assert_array_equal(solve(tall, random(150), LSQR, rtol=1e-9, tiles=3, resume=tmp_path).x, whole.x)


def test_nothing_to_fit():
    result = solve([[1.0], [1.0]], [1, -1], tiles=1)
    assert result.converged and result.x.tolist() == [0] and result.misfit == 1


def test_a_missed_tolerance_is_a_failure(tall):
    result = solve(tall, random(150), LSQR, rtol=1e-9, maxiter=3, tiles=3, check=False)
    assert (result.converged, result.reason) == (False, "iteration limit") and "normal equations" in result.message


def test_the_command(ipusim, tall, tmp_path):
    sparse.save_npz(tmp_path / "A.npz", tall)
    np.savetxt(tmp_path / "b.txt", random(150))
    files = ["-m", tmp_path / "A.npz", "--rhs", tmp_path / "b.txt", "--solution", tmp_path / "x.npy"]
    status, out, _ = ipusim("solve", *files, "-t", 5, "--profile", tmp_path / "record")
    assert status == 0 and "Least squares" in out
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), best(tall, random(150)), atol=1e-8)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"b": np.ones(40)}, "40 values, where 150"),
        ({"x0": np.ones(150)}, "150 values, where 40"),
        ({"config": {"scaling": "match"}}, "for square systems"),
        ({"config": {"extends": "mpir", "innerSolver": LSQR}}, "Use CG here"),
        ({"config": "spmv"}, "takes a square system"),
        ({"null_space": "constant"}, "none for least squares"),
    ],
)
def test_mistakes_are_named(keywords, words, tall):
    with pytest.raises(InputError, match=words):
        solve(tall, **keywords)


@examples(30)
@given(st.integers(0, 1000), st.integers(0, 30))
def test_the_gradient_is_bounded_from_both_sides(seed, digits):
    A, x = random(4, 2, seed=seed), 10.0**digits * random(2, seed=seed + 1)
    b = A @ x + random(4, seed=seed + 2)
    exact = np.vectorize(Fraction)
    square = sum((exact(A).T @ (exact(b) - exact(A) @ exact(x))) ** 2)
    found = gradient_of(sparse.csr_array(A), x, b)
    assert Fraction(float(found.at_least()) * (1 - 1e-15)) ** 2 <= square <= Fraction(float(found.at_most())) ** 2
