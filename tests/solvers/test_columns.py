"""Several right-hand sides at once."""

import numpy as np
import pytest

import ipusim as ipu
from ipusim.solvers import KrylovSolver, Poisson, prepare, register_solver, solve


@register_solver("SteepestDescent")
class SteepestDescent(KrylovSolver):
    """It knows of one right-hand side only."""

    def iterate(self, x, b, r, monitor):
        with monitor.loop():
            z = self.precondition(r)
            q = self.A @ z
            step = ipu.dot(z, r) / ipu.dot(z, q)
            x += step * z
            r -= step * q
            monitor.check(r)


def block(rows, columns):
    values = np.random.default_rng(0).standard_normal((rows, columns))
    values[:, 1] = 1e-30 * np.arange(rows)
    values[:, 2] = 0
    return values


def refined(**inner):
    return {"extends": "mpir", "innerSolver": inner}


INNER_CG = {"type": "CG", "relResidual": 0.1, "preconditioner": {"type": "Jacobi"}}


@pytest.mark.parametrize(
    "config",
    [
        "mpir",
        "mpir-amg",
        refined(type="GMRES", restart=4, preconditioner={"type": "ILU", "diagonalBased": True}),
        refined(type="SteepestDescent"),
        {"type": "GMRES", "restart": 3, "flexible": False, "relTolerance": 1e-5, "preconditioner": {"type": "AMG"}},
        {"type": "CG", "flexible": False, "relTolerance": 1e-5, "preconditioner": INNER_CG},
        {"type": "restarter", "maxRestarts": 9, "innerSolver": {**INNER_CG, "relTolerance": 1e-5, "relResidual": 0}},
        {"type": "GaussSeidel", "relTolerance": 1e-3},
    ],
)
def test_a_column_gets_exactly_what_it_would_alone(config, diffusion):
    b = block(512, 3)
    with prepare(diffusion, config, tiles=3) as prepared:
        together = prepared.solve(b)
        alone = [prepared.solve(column) for column in b.T]
    assert together.x.shape == b.shape and together.converged
    for x, verdict, single in zip(together.x.T, together.columns, alone, strict=True):
        np.testing.assert_array_equal(x, single.x)
        assert (verdict.residual, verdict.levels) == (single.residual, single.levels)


def test_each_column_has_its_own_verdict(diffusion):
    b = np.column_stack([np.ones(512), np.arange(512.0)])
    guess = np.column_stack([np.linalg.solve(diffusion.toarray(), b[:, 0]), np.zeros(512)])
    with pytest.raises(
        ipu.NotConvergedError, match="1 of 2 right-hand sides converged. The worst is column 1"
    ) as error:
        solve(diffusion, b, {"type": "CG"}, x0=guess, rtol=1e-5, maxiter=4, tiles=3)
    columns = error.value.result.summary()["columns"]
    assert [(each["reason"], each["iterations"]) for each in columns] == [("converged", 0), ("iteration limit", 4)]


def test_many_columns_go_in_batches_that_fit(convection, true_residual):
    b = np.random.default_rng(0).standard_normal((210, 11))
    room = solve(convection, b[:, 0], tiles=1).peak_tile_bytes
    result = solve(convection, b, tiles=1, machine=ipu.Machine.load(tile_bytes=2 * room))
    assert len(result.columns) == 11
    assert max(true_residual(convection, *pair) for pair in zip(result.x.T, b.T, strict=True)) <= 1e-9


@pytest.mark.parametrize("config", ["mpir", "mpir-cg"])
def test_eight_cost_at_most_five_times_one(config):
    b = np.random.default_rng(0).standard_normal((16**3, 8))
    one, eight = (solve(Poisson(16, 16, 16), given, config, tiles=16) for given in (b[:, 0], b))
    assert eight.cycles <= 5 * one.cycles
