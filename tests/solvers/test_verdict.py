"""A message names the real cause."""

import numpy as np
import pytest
from scipy import sparse

from ipusim import InputError, solve

T = sparse.csr_array([[4.0, -1, 0], [-2, 4, -1], [0, -2, 4]])


def test_a_zero_pivot_is_not_blamed_when_there_was_nothing_to_solve():
    result = solve(sparse.csr_array([[0.0, 1], [1, 1]]), 0, "mpir")
    assert result.message.startswith("Converged after 0") and result.zero_pivot_row is None


@pytest.mark.parametrize(
    ("A", "b", "config", "x0", "advice"),
    [
        (T * 1e-200, 1e200, "mpir", None, "outside the range of float64"),
        (T * 1e200, 1e-200, "mpir", None, "outside the range of float64"),
        (T, 1e-100, "mpir", np.pi, "worse guess than 0"),
        (T, 1, {"type": "CG", "relTolerance": 1e-6, "maxIterations": 2}, None, "this one is not"),
        (T, 1, {"type": "Jacobi", "relTolerance": 1e-6, "numFixedIterations": 2}, None, "numFixedIterations"),
    ],
)
def test_advice_fits_the_cause(A, b, config, x0, advice):
    result = solve(A, b, config, x0=x0, check=False)
    assert not result.converged and advice in result.message and np.isfinite(result.x).all()


def test_attempts_are_named_for_the_scaling_that_the_user_chose():
    result = solve(T, 1, {"scaling": "none"})
    assert result.config["scaling"] == "none" and result.attempts[0].method.endswith("unscaled")


@pytest.mark.parametrize("config", ["mpir", {"type": "CG"}])
def test_a_config_in_the_place_of_b_is_named(config):
    with pytest.raises(InputError, match="this is a config"):
        solve(T, config)


def test_a_recomputed_residual_is_printed_as_such(capsys):
    solve(T, 1, {"type": "PBiCGStab", "maxIterations": 1, "printPerformanceEachIteration": True})
    assert ["recomputed" in line for line in capsys.readouterr().err.splitlines()] == [False, False, True]
