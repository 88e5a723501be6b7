"""rtol, atol, maxiter and callback; float16; and the variants of CG and refinement."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

from ipusim import InputError
from ipusim.solvers import Poisson, prepare, solve

B = np.random.default_rng(0).standard_normal(512)


@pytest.mark.parametrize("config", [None, "mpir-cg", {"type": "GMRES"}])
def test_limits_replace_the_configs(config, diffusion):
    loose = solve(diffusion, B, config, rtol=1e-3)
    assert loose.converged and 1e-6 < loose.residual <= 1e-3
    assert np.array_equal(solve(diffusion, B, loose.config).x, loose.x)
    absolute = solve(diffusion, 1e6 * B, config, rtol=0, atol=1e3)
    assert 1e-2 < np.linalg.norm(1e6 * B - diffusion @ absolute.x) <= 1e3
    short = solve(diffusion, B, config, rtol=1e-12, maxiter=1, check=False)
    assert (short.reason, short.iterations) == ("iteration limit", 1) and len(short.attempts) <= 1


@pytest.mark.parametrize("flexible", [True, False])
def test_the_callback_sees_the_iterates_of_scipys_cg(flexible, diffusion):
    ours, theirs = [], []
    config = {"type": "CG", "workingType": "float64", "flexible": flexible}
    result = solve(diffusion, B, config, rtol=1e-6, callback=ours.append, tiles=3)
    linalg.cg(diffusion, B, rtol=1e-6, callback=lambda x: theirs.append(x.copy()))
    assert len(ours) == result.iterations == len(theirs)
    np.testing.assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.parametrize(
    "config",
    ["mpir-gmres", {"type": "GMRES", "restart": 7, "relTolerance": 1e-4}, {"type": "Jacobi", "numFixedIterations": 5}],
)
def test_the_callback_follows_the_history(config, diffusion, true_residual):
    seen = []
    result = solve(diffusion, B, config, callback=seen.append, tiles=3)
    assert len(seen) == result.iterations and np.array_equal(seen[-1], result.x)
    if result.has_tolerance:
        np.testing.assert_allclose([true_residual(diffusion, x, B) for x in seen], result.history[1:], rtol=0.02)


def test_the_textbooks_cg_is_cheaper_across_ipus():
    flexible, textbook = (
        solve(Poisson(24, 24, 24), None, {"type": "CG", "flexible": choice, "maxIterations": 20}, tiles=2944)
        for choice in (True, False)
    )
    assert textbook.cycles < 0.9 * flexible.cycles
    assert textbook.residual == pytest.approx(flexible.residual, rel=0.01)


def test_the_last_inner_solve_stops_at_what_the_outer_goal_needs(diffusion):
    early, late = (
        solve(diffusion, B, {"extends": "mpir-cg", "solver": {"stopInnerEarly": choice}}, rtol=1e-6, tiles=3)
        for choice in (True, False)
    )
    assert early.converged and early.krylov_iterations < 0.8 * late.krylov_iterations
    assert early.message.startswith(f"Converged after {early.krylov_iterations} CG iterations in 2 refinement steps")


HALF = {"workingType": "float16"}


@pytest.mark.parametrize(
    "inner",
    [
        HALF,
        HALF | {"type": "GMRES", "preconditioner": {"type": "GaussSeidel"}},
        {"type": "CG", "preconditioner": {"type": "AMG", **HALF}},
        {"preconditioner": {"type": "ILU", "pivots": "stable", **HALF}},
    ],
)
def test_float16_solves_a_matrix_far_outside_its_range(inner, diffusion, true_residual):
    scales = sparse.diags_array(10.0 ** np.random.default_rng(0).uniform(2, 5, 512))
    A = scales @ diffusion @ scales
    b = np.column_stack([A @ B, 1e-25 * B])
    with prepare(diffusion, {"extends": "mpir", "innerSolver": inner}, tiles=3) as prepared:
        assert prepared.solve(b).converged
        prepared.update(A)
        x = prepared.solve(b).x
    assert true_residual(A, x[:, 0], b[:, 0]) <= 1e-9


def test_float16_saves_memory_and_cannot_be_outermost():
    single, half = (
        solve(Poisson(12, 12, 12), None, {"extends": "mpir-gmres", "solver": {"workingType": real}}, tiles=2)
        for real in ("float32", "float16")
    )
    assert half.converged and half.peak_tile_bytes < 0.7 * single.peak_tile_bytes
    with pytest.raises(InputError, match="CG at 'solver' cannot check a tolerance in float16"):
        solve(Poisson(4, 4, 4), None, {"type": "CG", **HALF}, rtol=1e-2)
