"""Multigrid for systems, anisotropy and convection, against pyamg and dense linear algebra."""

import equations
import numpy as np
import pyamg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from ipusim import Machine
from ipusim.solvers import Poisson, prepare, solve
from ipusim.solvers.methods.multigrid import air, strength
from ipusim.solvers.problems.nodes import find_nodes

CYCLES = {"type": "AMG", "workingType": "float64", "maxIterations": 6, "coarseRows": 20}
JACOBI = {"type": "Jacobi", "omega": 0.5}


def history(A, b, cycle):
    x, norms = np.zeros(len(b)), [1.0]
    for _ in range(CYCLES["maxIterations"]):
        x = x + cycle(b - A @ x)
        norms.append(np.linalg.norm(b - A @ x) / np.linalg.norm(b))
    return norms


def test_aggregation_with_rigid_body_modes_matches_pyamg():
    A, modes, _ = equations.elasticity(14)
    b = equations.planted(A)
    smoother = "jacobi", {"omega": 0.5, "withrho": False}
    peer = pyamg.smoothed_aggregation_solver(
        A.tobsr((2, 2)), modes, improve_candidates=None, max_coarse=7, presmoother=smoother, postsmoother=smoother
    )
    config = CYCLES | {"smoother": JACOBI, "strengthThreshold": 0}
    ours = solve(A, b, config, tiles=5, near_null_space=modes).history
    # Only the estimates of the spectral radius differ.
    np.testing.assert_allclose(ours, history(A, b, peer.aspreconditioner().matvec), rtol=0.02)


def test_fsai_as_a_smoother_never_amplifies_the_error():
    """Rows that all pull one way give G^T G A an eigenvalue of 5, if G is only a diagonal."""
    A = sparse.csr_array(sparse.block_diag([np.ones((6, 6)) + 0.25 * np.eye(6)] * 8))
    config = CYCLES | {"smoother": {"type": "FSAI", "maxRowLength": 1}, "strength": "signed", "blockSize": 1}
    b = np.ones(48)
    # There is no strong coupling, so a cycle is two steps of the smoother.
    np.testing.assert_allclose(solve(A, b, config, tiles=2).history, (1.8 / 1.1 - 1) ** (2 * np.arange(7)), rtol=1e-4)


def test_air_matches_a_naive_cycle():
    A = equations.transport(10)
    b, dense = equations.planted(A), A.toarray()
    choices = air.IdealRestriction(0.25, keep_zeros=False)._choose(A)
    is_coarse = choices.is_coarse
    R = np.eye(100)[is_coarse]
    for number, point in enumerate(np.flatnonzero(is_coarse)):
        near = choices.neighbours[[number]].indices
        R[number, near] = -dense[point, near] @ np.linalg.inv(dense[np.ix_(near, near)])
    P = np.abs(sparse.csr_array((A.data * choices.interpolating, A.indices, A.indptr)).toarray()) + np.diag(is_coarse)
    P = (P / P.sum(axis=1, keepdims=True))[:, is_coarse]
    coarse = R @ dense @ P
    negligible = coarse * (np.abs(coarse) < air.NEGLIGIBLE * np.abs(coarse.diagonal())[:, None])
    coarse += np.diag(negligible.sum(axis=1)) - negligible

    def cycle(r):
        x = P @ np.linalg.solve(coarse, R @ r)
        for points in (~is_coarse, ~is_coarse, is_coarse):
            x += points * (r - dense @ x) / dense.diagonal()
        return x

    ours = solve(A, b, CYCLES | {"coarsening": "air", "coarseRows": 90}, tiles=4).history
    np.testing.assert_allclose(ours, history(A, b, cycle), rtol=1e-4, atol=1e-14)


def test_the_evolution_measure_matches_its_definition():
    A = equations.anisotropic(7)
    spread = np.linalg.matrix_power(np.eye(25) - A.toarray() / A.diagonal()[:, None] / 2.5, 2)
    sizes = strength.coupling_sizes(A, "evolution", np.ones(25), radius=2.5)
    row, column = A.tocoo().coords
    counted = (sizes > 0) & (row != column)
    expected = 1 / np.abs(1 - spread[row, row] / spread[column, row])[counted]
    assert counted.sum() > 40 and np.allclose(sizes[counted], expected)


@pytest.mark.parametrize("measure", ["signed", "evolution"])
def test_other_measures_follow_an_anisotropy(measure):
    def iterations(strength):
        config = {"type": "CG", "relResidual": 1e-6, "preconditioner": {"type": "AMG", "strength": strength}}
        return solve(A, np.ones(A.shape[0]), config | {"workingType": "float64"}, tiles=4).iterations

    A = equations.anisotropic(50)
    assert iterations(measure) < 0.9 * iterations("symmetric")


@pytest.mark.parametrize("kind", ["modes", "air"])
def test_new_values_and_several_columns(kind, true_residual):
    first, modes, _ = equations.elasticity(16) if kind == "modes" else (equations.transport(20), None, None)
    second = first.copy()
    second.data *= 3
    second.setdiag(second.diagonal() * np.linspace(1, 1.5, first.shape[0]))
    multigrid = {"type": "AMG", "coarsening": "air" if kind == "air" else "aggregation"}
    inner = {"type": "GMRES", "relResidual": 1e-4, "preconditioner": multigrid}
    b = np.column_stack([equations.planted(first, seed) for seed in (0, 1)])
    with prepare(first, {"extends": "mpir-gmres", "innerSolver": inner}, tiles=4, near_null_space=modes) as solver:
        for A in (first, second):
            solver.update(A)
            result = solver.solve(b)
            assert true_residual(A, result.x, b) <= 1e-9 and result.krylov_iterations < 25


def test_dependent_modes_and_a_floating_body(true_residual):
    A, modes, _ = equations.elasticity(12, is_fixed=lambda x: np.zeros(x.shape, bool))
    repeated = np.column_stack([modes, 1e9 * modes[:, 0] + modes[:, 2]])
    result = solve(A, equations.planted(A), tiles=4, near_null_space=repeated, null_space=modes)
    assert result.krylov_iterations < 30 and np.abs(modes.T @ result.x).max() < 1e-10


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.sampled_from([2, 3]), st.integers(5, 7), st.sampled_from(["interleaved", "stacked", "sliding"]))
def test_nodes_are_found_in_any_numbering(dimension, n, numbering):
    options = {"is_fixed": lambda x: x == 0} if numbering == "sliding" else {}
    A, _, components = equations.elasticity(n * (4 - dimension), dimension, **options)
    order = np.argsort(components, kind="stable") if numbering == "stacked" else np.arange(len(components))
    nodes = find_nodes(A[order][:, order].sorted_indices())
    # On the edges where planes of symmetry meet, a component is only a guess.
    least = 0.95 if numbering == "sliding" else 1
    assert nodes.size == dimension and np.mean(nodes.components == components[order]) >= least


def test_scalar_problems_have_no_nodes():
    stretched = pyamg.gallery.stencil_grid(pyamg.gallery.diffusion_stencil_2d(1e-3, 0, "FE"), (12, 12), format="csr")
    uncoupled = sparse.kron(equations.diffusion(10), np.eye(2), "bsr").tocsr()
    for A in (Poisson(6, 6, 6).tocsr(), equations.anisotropic(14), equations.transport(12), stretched, uncoupled):
        assert find_nodes(sparse.csr_array(A)) is None


@pytest.mark.parametrize("coarsening", ["aggregation", "air"])
def test_small_levels_take_fewer_cycles_on_one_ipu(coarsening):
    def run(rows):
        config = {"type": "AMG", "coarsening": coarsening, "coarseRows": 8, "gatherRows": rows, "numFixedIterations": 3}
        return solve(Poisson(6, 6, 6), None, config, tiles=64, machine=Machine.load(tiles_per_ipu=16))

    spread, gathered = run(0), run(None)
    assert gathered.cycles < spread.cycles and gathered.residual == pytest.approx(spread.residual, rel=0.05)
