"""Whole solves, against SciPy and planted solutions."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

from ipusim.errors import DoesNotFitError, InputError
from ipusim.solvers import NotConvergedError, Poisson, build_program, prepare, solve

ILU = {"type": "ILU"}


def planted(A, seed=0):
    return A @ np.random.default_rng(seed).standard_normal(A.shape[0])


def refined(inner, **keys):
    return {"type": "IterativeRefinement", "mixedPrecision": True, "relTolerance": 1e-11, "innerSolver": inner, **keys}


@pytest.mark.parametrize(("name", "peer"), [("CG", linalg.cg), ("PBiCGStab", linalg.bicgstab)])
def test_histories_match_scipy(name, peer, diffusion, true_residual):
    A, b, expected = diffusion, planted(diffusion), [1.0]
    M = sparse.diags_array(1 / A.diagonal())
    peer(A, b, M=M, rtol=0, maxiter=12, callback=lambda x: expected.append(true_residual(A, x, b)))
    config = {"type": name, "workingType": "float64", "maxIterations": 12, "preconditioner": {"type": "Jacobi"}}
    result = solve(A, b, config, tiles=5)
    np.testing.assert_allclose(result.history, expected, rtol=1e-5)
    assert (result.reason, result.converged, result.iterations) == ("iteration limit", False, 12)


def test_the_history_of_restarted_gmres_matches_scipy(convection):
    b, expected = planted(convection), [1.0]
    linalg.gmres(convection, b, rtol=0, restart=5, maxiter=3, callback=expected.append, callback_type="pr_norm")
    result = solve(
        convection, b, {"type": "GMRES", "workingType": "float64", "restart": 5, "maxIterations": 15}, tiles=4
    )
    np.testing.assert_allclose(result.history, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "config",
    [
        refined({"type": "GaussSeidel", "maxIterations": 10}, extendedPrecisionType="float64"),
        refined({"type": "restarter", "innerSolver": {"type": "PBiCGStab", "maxIterations": 3, "preconditioner": ILU}}),
        refined({"type": "AMG", "smoother": {"type": "ILU", "diagonalBased": True}}),
        {
            "type": "PBiCGStab",
            "workingType": "twofloat32",
            "relTolerance": 1e-11,
            "preconditioner": {"type": "GMRES", "workingType": "float32", "maxIterations": 3, "preconditioner": ILU},
        },
        {
            "type": "GMRES",
            "workingType": "twofloat32",
            "relResidual": 1e-11,
            "flexible": False,
            "restart": 6,
            "preconditioner": {"type": "Chebyshev"},
        },
        {"type": "restarter", "maxRestarts": 50, "innerSolver": refined(ILU, maxIterations=4)},
    ],
    ids=lambda config: config["type"],
)
def test_solvers_nest(config, convection, true_residual):
    b = planted(convection)
    result = solve(convection, b, config, tiles=4)
    assert result.converged and true_residual(convection, result.x, b) <= 1e-11


def test_twofloat32_refinement_goes_where_float32_cannot(true_residual):
    A, inner = Poisson(32, 32, 32), {"type": "PBiCGStab", "relResidual": 1e-3, "preconditioner": ILU}
    b = np.random.default_rng(0).standard_normal(A.shape[0])
    assert true_residual(A.tocsr(), solve(A, b, refined(inner, relTolerance=1e-13), tiles=16).x, b) <= 1e-13
    with pytest.raises(NotConvergedError) as failure:
        solve(A, b, refined(inner, relTolerance=1e-13, mixedPrecision=False), tiles=16)
    assert failure.value.result.reason == "stagnated" and 1e-8 < failure.value.result.residual < 1e-5


@pytest.mark.parametrize(("norm", "order"), [("L1", 1), ("L2", 2), ("LINF", np.inf)])
def test_tolerances_refer_to_the_users_system_however_it_is_scaled(norm, order, convection):
    A = sparse.diags_array(10.0 ** np.random.default_rng(0).uniform(-9, 9, 210)) @ convection
    b = planted(A)
    solver = {"type": "GaussSeidel", "norm": norm, "absTolerance": 1e-4 * np.linalg.norm(b, order)}
    result = solve(A, b, {"scaling": "equilibrate", "solver": solver}, tiles=3)
    assert result.history[-1] <= 1e-4 < result.history[-2]
    reached = np.linalg.norm(b - A @ result.x, order) / np.linalg.norm(b, order)
    assert result.history[-1] == pytest.approx(reached, rel=1e-4)


def test_min_iterations_and_rel_residual(diffusion):
    b = planted(diffusion)
    guess = linalg.spsolve(diffusion.tocsc(), b) + 1e-3
    result = solve(diffusion, b, {"type": "CG", "relResidual": 0.9, "minIterations": 7}, x0=guess, tiles=2)
    assert result.iterations == 7 and result.residual < 0.9 * result.history[0] < 1e-3


def test_a_diverging_solve_stops_early_with_its_best_iterate(true_residual):
    # The error shrinks in the first block and, from a tiny start, triples in the second.
    A, b = sparse.block_diag([np.array([[1, 0.1], [0.1, 1]]), np.array([[1, 3], [3, 1]])]), np.array([1, 1, 1e-6, 1e-6])
    result = solve(A, b, {"type": "Jacobi", "relTolerance": 1e-9}, tiles=2, check=False)
    assert result.reason == "diverged" and result.iterations < 40 and "GMRES" in result.message
    assert true_residual(A, result.x, b) == pytest.approx(min(result.history), rel=0.01) and result.residual < 1e-3


def test_overflow_gives_a_finite_result():
    result = solve([[1, 3], [3, 1]], [1, 1], {"type": "Jacobi", "numFixedIterations": 200}, tiles=1)
    assert (result.reason, result.x.tolist()) == ("non-finite value", [0, 0])


def test_a_right_hand_side_with_no_finite_norm_is_refused():
    for A in (Poisson(2, 2, 2), np.eye(8)):
        with pytest.raises(InputError, match="Scale it down"):
            solve(A, 1e308, "mpir")


def test_each_level_has_its_reasons(diffusion):
    result = solve(diffusion, None, refined({"type": "CG", "maxIterations": 10}), tiles=2)
    outer, inner = result.levels
    assert (outer.reasons, inner.reasons) == (["converged"], ["iteration limit"] * result.iterations)
    assert result.krylov_iterations == 10 * result.iterations and inner.histories[-1][0] == 1


def test_multigrid_does_not_weaken_with_tiles():
    few, many = (solve(Poisson(24, 24, 24), None, "mpir-amg", tiles=tiles) for tiles in (8, 1728))
    assert few.krylov_iterations == many.krylov_iterations <= 15 and many.ipus == 2


def test_multigrid_on_a_matrix_with_nothing_to_coarsen():
    diagonal = np.arange(1.0, 101)
    np.testing.assert_allclose(solve(sparse.diags_array(diagonal), 1, "mpir-amg", tiles=2).x, 1 / diagonal, rtol=1e-7)


def test_a_generated_matrix_solves_like_its_stored_twin(true_residual):
    A = Poisson(9, 7, 5)
    config = {"x": 2.5, "x0": 1, "solver": refined({"type": "CG", "relResidual": 1e-4})}
    for matrix in (A, A.tocsr()):
        np.testing.assert_allclose(solve(matrix, None, config, tiles=13).x, 2.5, rtol=1e-9)


def test_the_backends_agree():
    native, interpreted = (solve(Poisson(4, 4, 4), None, "mpir", tiles=4, backend=b) for b in ("llvm", "reference"))
    assert np.array_equal(native.x, interpreted.x) and native.cycles == interpreted.cycles


@pytest.mark.parametrize("config", ["mpir", "mpir-amg", "mpir-gmres", {"type": "Chebyshev", "relResidual": 0.01}])
def test_the_built_in_kernels_pass_the_checking_mode(config):
    assert solve(Poisson(3, 2, 2), None, config, tiles=2, checks=True).converged


def test_stable_pivots_tame_triangular_solves_that_explode():
    line = sparse.diags_array([-51.0, 2, 49], offsets=[-1, 0, 1], shape=(40, 40))
    A = sparse.kronsum(line, line / 2 + sparse.eye_array(40))
    b = planted(A)
    shifted, stable = (solve(A, b, ILU | {"pivots": pivots}, tiles=1) for pivots in ("shifted", "stable"))
    assert np.abs(shifted.x).max() > 1e4 and np.abs(stable.x).max() < 100


def test_new_values_and_right_hand_sides_need_no_compiling(diffusion, true_residual, monkeypatch):
    solver = refined({"type": "CG", "relResidual": 1e-4, "preconditioner": {"type": "AMG", "smoother": ILU}})
    A, config = Poisson(8, 8, 8).tocsr(), {"scaling": "equilibrate", "solver": solver}
    with prepare(A, config, tiles=4) as prepared:
        first = prepared.solve(planted(A))
        monkeypatch.setattr("ipusim.solvers.front.runner.SolveProgram", None)
        monkeypatch.setattr("ipusim.solvers.tiling.tiled.partition_rows", None)
        for matrix in (1e7 * diffusion, sparse.diags_array(np.arange(1.0, 513)), A):
            prepared.update(matrix)
            result = prepared.solve(planted(matrix, 1))
            assert true_residual(matrix, result.x, planted(matrix, 1)) <= 1e-11
            assert result.krylov_iterations <= first.krylov_iterations + 4
        assert np.array_equal(prepared.solve(planted(A)).x, first.x)
        with pytest.raises(InputError, match="row 0, column 5 .* outside the prepared pattern"):
            prepared.update(A + sparse.eye_array(512, k=5))


def test_scipy_can_use_the_tiles_as_operators(convection, true_residual):
    b = planted(convection)
    with prepare(convection, "spmv", tiles=3) as product, prepare(convection, ILU, tiles=3) as preconditioner:
        np.testing.assert_allclose(product.as_operator() @ b, convection @ b, atol=1e-4)
        x, _ = linalg.bicgstab(product.as_operator(), b, M=preconditioner.as_operator(), rtol=1e-5, maxiter=8)
    assert true_residual(convection, x, b) < 2e-5


def test_a_generated_problem_is_built_without_global_arrays(monkeypatch):
    monkeypatch.setattr("ipusim.solvers.tiling.grid.Grid.order", None)
    monkeypatch.setattr(Poisson, "tocsr", None)
    assert build_program(Poisson(256, 256, 256), None, "mpir", tiles=5888).machine.ipus == 4
    result = solve(Poisson(30, 20, 10), None, "spmv", tiles=30, fetch=False)
    assert result.x is None and result.cycles > 0


@pytest.mark.parametrize("side", [24, 2000])
def test_a_problem_that_does_not_fit_is_refused(side):
    with pytest.raises(DoesNotFitError, match="[Tt]ile 0"):
        solve(Poisson(side, side, side), None, "mpir", tiles=1)


def test_the_custom_solver_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "scripts/examples/custom_solver.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < 1e-8
