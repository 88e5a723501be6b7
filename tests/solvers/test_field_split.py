"""Field splits, against dense block algebra."""

import equations
import numpy as np
import pytest
from scipy import sparse

from ipusim.errors import InputError
from ipusim.solvers import prepare, solve

JACOBI = {"type": "Jacobi"}
EXACT = {"type": "GMRES", "restart": 60, "relResidual": 1e-14, "maxIterations": 60}


@pytest.fixture
def saddle():
    """40 velocities and 24 pressures, shuffled."""
    order = np.random.default_rng(0).permutation(64)
    return equations.flow(5, wind=0.5)[order][:, order], order >= 40


@pytest.mark.parametrize(
    ("factorization", "schur"),
    [("upper", "lumped"), ("lower", "commutator"), ("full", "lumped"), ("diagonal", "lumped"), ("lower", "block")],
)
def test_one_application_matches_the_block_formula(factorization, schur, saddle):
    A, second = saddle
    A = A - sparse.diags_array(0.1 * second)
    dense, r = A.toarray(), equations.planted(A)
    F, G, B, C = (dense[np.ix_(rows, columns)] for rows in (~second, second) for columns in (~second, second))
    inverse = np.diag(1 / F.diagonal())
    L = C - B @ inverse @ G
    S = {"lumped": L, "block": C, "commutator": -L @ np.linalg.solve(B @ inverse @ F @ inverse @ G, L)}[schur]
    M = {
        "upper": [[F, G], [0 * B, S]],
        "lower": [[F, 0 * G], [B, S]],
        "full": [[F, G], [B, S + B @ np.linalg.solve(F, G)]],
        "diagonal": [[F, 0 * G], [0 * B, -S]],
    }[factorization]
    config = {"type": "FieldSplit", "workingType": "float64", "primarySolver": EXACT, "schurSolver": EXACT}
    z = solve(A, r, config | {"factorization": factorization, "schur": schur}, tiles=3, fields=second).x
    order = np.argsort(second, kind="stable")
    np.testing.assert_allclose(z[order], np.linalg.solve(np.block(M), r[order]), atol=1e-6)


def test_new_values_columns_and_tiles_that_lack_a_field(true_residual):
    first, second = equations.flow(8), equations.flow(8, viscosity=50, mass=1)
    inner = {"type": "GMRES", "relResidual": 1e-4, "preconditioner": {"type": "FieldSplit"}}
    config = {"extends": "mpir-gmres", "innerSolver": inner}
    with prepare(first, config, tiles=6, partition="blocks") as solver:
        for A in (first, second):
            b = np.column_stack([equations.planted(A, seed) for seed in (0, 1)])
            solver.update(A)
            result = solver.solve(b)
            assert true_residual(A, result.x, b) <= 1e-9 and result.krylov_iterations < 60


def test_three_fields_nest(true_residual):
    A = equations.flow(6)
    components = {"type": "FieldSplit", "schur": "block"}
    config = {"type": "GMRES", "preconditioner": {"type": "FieldSplit", "primarySolver": components}}
    result = solve(A, equations.planted(A), config, rtol=1e-5, tiles=2, fields=np.repeat([1, 2, 0], [30, 30, 36]))
    assert result.iterations < 25


@pytest.mark.parametrize(
    ("keys", "fields", "words"),
    [
        ({}, None, "does not show them"),
        ({}, np.zeros(512), "one field"),
        ({"schurField": 2}, np.arange(512) % 2, "no row"),
    ],
)
def test_it_asks_for_fields(keys, fields, words, diffusion):
    with pytest.raises(InputError, match=words):
        solve(diffusion, None, {"type": "FieldSplit", **keys}, tiles=2, fields=fields)
