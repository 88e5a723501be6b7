"""Solving with no config."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from ipusim.errors import DoesNotFitError
from ipusim.machine import Machine
from ipusim.solvers import NotConvergedError, Poisson, solve
from ipusim.solvers.files import read_matrix
from ipusim.solvers.front import automatic
from ipusim.solvers.problems import matching
from ipusim.solvers.problems.hints import Hints
from ipusim.solvers.problems.traits import inspect

HARD = "1138_bus bcsstk16 bcsstm25 fs_760_3 gr_30_30 jpwh_991 memplus mesh3e1 nasa4704 orsirr_1 sherman3 temp watt_2"


def planted(A):
    return A @ np.random.default_rng(0).standard_normal(A.shape[0])


def dense(rows):
    """Its eigenvalues surround the origin, so only GMRES with a long cycle gets anywhere."""
    return sparse.csr_array(np.random.default_rng(0).standard_normal((rows, rows)))


@pytest.mark.parametrize("name", HARD.split())
def test_public_matrices(name, shared, true_residual):
    A = read_matrix(shared / "matrices" / f"{name}.mtx.gz")
    assert true_residual(A, solve(A, planted(A), tiles=16).x, planted(A)) <= 1e-9


def test_the_method_follows_the_matrix(diffusion, convection, true_residual):
    shuffled = convection[np.random.default_rng(0).permutation(210)]
    scales = sparse.diags_array(10.0 ** np.random.default_rng(0).uniform(-30, 30, 512))
    for A, method in (
        (-(scales @ diffusion @ scales), "float32 CG with ILU in refinement"),
        (convection, "float32 BiCGStab with ILU in refinement"),
        (shuffled, "float32 BiCGStab with ILU in refinement, rows permuted"),
        (Poisson(30, 30, 30), "float32 CG with AMG in refinement"),
    ):
        result = solve(A, planted(A))
        assert [attempt.method for attempt in result.attempts] == [method]
        assert true_residual(A, result.x, planted(A)) <= 1e-9


@pytest.mark.parametrize("seed", range(5))
def test_the_matching_is_nearly_the_best_and_complete_even_if_cut_short(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    pattern = (rng.random((60, 60)) < 0.06) | np.eye(60, dtype=bool)[rng.permutation(60)]
    sizes = np.where(pattern, rng.uniform(-20, 20, (60, 60)), -np.inf)
    A, best = sparse.csr_array(2**sizes), sizes[linear_sum_assignment(sizes, maximize=True)].sum()
    assert sizes[matching.diagonal_matching(A)].trace() > best - 0.25 * 60
    monkeypatch.setattr(matching, "_MAX_ROUNDS", 1)
    order = matching.diagonal_matching(A)
    assert sorted(order) == list(range(60)) and A[order].diagonal().all()


def test_it_escalates_says_so_and_gives_the_config_that_repeats_the_run(tmp_path):
    A, notes = dense(90), []
    result = solve(A, planted(A), tiles=8, on_note=notes.append, checkpoint=tmp_path)
    assert len(result.attempts) > 2 and result.attempts[-1].method.startswith("float64")
    assert [f"Trying {attempt.method}." for attempt in result.attempts] == [n for n in notes if n.startswith("Trying")]
    again = solve(A, planted(A), result.config)
    assert np.array_equal(again.x, result.x) and again.cycles == result.cycles
    resumed = solve(A, planted(A), tiles=8, resume=tmp_path)
    assert np.array_equal(resumed.x, result.x) and resumed.attempts == result.attempts[-1:]


def test_tiles_with_few_rows_get_overlap_unless_hubs_would_make_it_huge(true_residual):
    def overlapping(A, tiles):
        rungs = automatic.ladder(A, inspect(A), tiles, Machine.load(), None, automatic.Limits(), Hints())
        return [rung.variants[0] for rung in rungs if "Schwarz" in rung.method]

    A = dense(12) + 8 * sparse.eye_array(12)
    result = solve(A, planted(A), overlapping(A, 12)[0], tiles=12)
    assert true_residual(A, result.x, planted(A)) <= 1e-9 and result.iterations <= 2
    hub = sparse.csr_array(np.ones((1, 3000))).T @ sparse.eye_array(1, 3000)
    assert not overlapping(A, 1) and not overlapping(sparse.csr_array(hub + hub.T + sparse.eye_array(3000)), 1472)


def test_a_system_with_no_solution_fails_with_its_best_attempt():
    with pytest.raises(NotConvergedError, match="may be singular") as failure:
        solve([[1, 1, 0], [2, 2, 0], [0, 0, 0]], [1, 2, 1], backend="reference")
    result = failure.value.result
    assert result.residual == pytest.approx(1 / np.sqrt(6), rel=1e-3)
    assert "structurally singular" in {attempt.reason for attempt in result.attempts}


def test_a_search_that_misses_only_the_row_scaled_tolerance_says_so():
    """The small rows contradict each other."""
    A = [[1e12, 0, 0], [0, 1, 1], [0, 1, 1]]
    result = solve(A, [1e12, 1, 2], tiles=1, backend="reference", check=False)
    assert not result.converged and result.residual < 1e-9 and "rowScaledTolerance" in result.message


def test_what_does_not_fit_is_shortened_or_refused(convection):
    roomy = solve(convection, None, tiles=1)
    cramped = solve(convection, None, tiles=1, machine=Machine.load(tile_bytes=roomy.peak_tile_bytes - 100))
    assert cramped.config["solver"]["innerSolver"]["preconditioner"]["diagonalBased"]
    with pytest.raises(DoesNotFitError, match="tile 0"):
        solve(convection, None, tiles=1, machine=Machine.load(tile_bytes=12_000))
