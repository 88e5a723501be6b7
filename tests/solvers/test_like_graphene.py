"""The switch that gives Graphene's keys Graphene's meaning."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import linalg, sparse

from ipusim.solvers import Poisson, prepare, solve


def both(A, solver, **options):
    return [solve(A, 1, {"likeGraphene": like, "solver": solver}, check=False, **options) for like in (False, True)]


def test_interior_rows_come_first():
    """Of a chain on two tiles, rows 3 and 4 are read by the other tile. So the second sweeps 5, 6, 7, 4."""
    chain = sparse.diags_array([-1.0, 3, -2], offsets=[-1, 0, 1], shape=(8, 8)).toarray()
    order = [0, 1, 2, 3, 5, 6, 7, 4]
    config = {"likeGraphene": True, "solver": {"type": "GaussSeidel", "numFixedIterations": 1}}
    with prepare(chain, config, tiles=2, partition="blocks") as solver:
        for A in (chain, chain.T):
            solver.update(A)
            blocks = linalg.block_diag(A[:4, :4], A[4:, 4:])[np.ix_(order, order)]
            np.testing.assert_allclose(solver.solve(1).x[order], np.linalg.solve(np.tril(blocks), np.ones(8)), 1e-6)


@pytest.mark.parametrize(("side", "chosen"), [(6, "off"), (24, "on")])
def test_levels_are_shared_only_if_nearly_all_are_wide(side, chosen):
    A = Poisson(side, side, side)
    forced = {"type": "ILU", "solveMulticolor": chosen, "factorizeMulticolor": chosen}
    automatic, expected = (solve(A, 1, {"likeGraphene": True, "solver": s}, tiles=8) for s in ({"type": "ILU"}, forced))
    assert automatic.cycles == expected.cycles


def test_limits_count_sweeps(ipusim):
    A = Poisson(6, 6, 6)
    ten = solve(A, 1, {"type": "GaussSeidel", "numFixedIterations": 10}, tiles=1)
    ours, theirs = both(A, {"type": "GaussSeidel", "numSweeps": 5, "maxIterations": 10}, tiles=1)
    assert theirs.residual == pytest.approx(ten.residual, rel=1e-4) and ours.residual < 1e-2 * ten.residual
    fixed = {"type": "GaussSeidel", "numSweeps": 5, "numFixedIterations": 10}
    Path("fixed.json").write_text(json.dumps({"b": 1, "solver": fixed}))
    _, out, _ = ipusim("solve", "fixed.json", "--like-graphene", "-p", "6,6,6", "-t", 1, "--json")
    assert json.loads(out)["residual"] == ten.residual and json.loads(out)["config"]["likeGraphene"]


def test_each_run_of_the_restarter_is_judged_by_its_own_start():
    inner = {"type": "Jacobi", "relResidual": 0.1, "maxIterations": 4}
    ours, theirs = both(Poisson(4, 4, 4), {"type": "restarter", "maxRestarts": 6, "innerSolver": inner}, tiles=1)
    assert (ours.iterations, theirs.iterations) == (3, 7)


def test_inner_solves_run_to_their_own_tolerance():
    inner = {"type": "PBiCGStab", "relResidual": 1e-4}
    ours, theirs = both(Poisson(8, 8, 8), {"type": "IterativeRefinement", "relResidual": 0.01, "innerSolver": inner})
    assert theirs.residual < 1e-4 < ours.residual
