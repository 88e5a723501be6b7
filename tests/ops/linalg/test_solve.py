"""Dense systems, against NumPy."""

import numpy as np
import pytest

import ipusim
from ipusim import ops


@pytest.mark.parametrize(("a_shape", "b_shape"), [((21, 21), (21,)), ((2, 5, 5), (5,)), ((2, 1, 5, 5), (3, 5, 2))])
def test_solve_pivots_and_broadcasts(compute, normal, a_shape, b_shape):
    a, b = normal(*a_shape, dtype=np.float64), normal(*b_shape, dtype=np.float64)
    a[..., 0, 0] = 0
    x = compute(lambda a, b: ops.solve(a, b, block=8), a, b)
    np.testing.assert_allclose(x, np.linalg.solve(a, b), rtol=1e-9, strict=True)


def test_numpys_name_works_and_float16_is_rounded_once(compute, normal):
    a, b = normal(5, 5, dtype=np.float16), normal(5, dtype=np.float16)
    x = compute(np.linalg.solve, a, b)
    assert x.dtype == np.float16
    np.testing.assert_allclose(x, np.linalg.solve(a.astype(float), b.astype(float)), rtol=1e-3)


def test_a_singular_matrix_stops_the_run(compute):
    with pytest.raises(ipusim.CodeletError, match="singular"):
        compute(ops.solve, np.ones((5, 5), np.float32), np.ones(5, np.float32))
