"""The examples of solvers inside programs, against SciPy."""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import splu, spsolve

from ipusim.solvers import prepare, solve

ON_RAY = {"runtime": "ray", "groups": 2}


@functools.cache
def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "examples" / f"{name}.py"))


def heat(side=24, tiles=4, **options):
    parts = example("implicit_heat")
    return parts["simulate"](*parts["plate"](side), parts["hot_spot"](side), tiles=tiles, **options)


def newton(**options):
    return example("newton_krylov")["newton"](side=12, tiles=3, **options)


def matrix_free(**options):
    return example("matrix_free")["solve_on_grid"](np.arange(144.0).reshape(12, 12), tiles=3, **options)


def eigenpairs(**options):
    parts = example("eigenpairs")
    return parts["lowest"](*parts["membrane"](7, 10), tiles=2, **options)


def test_heat_steps_agree_and_cost_less_than_prepared_solves():
    K, M = example("implicit_heat")["plate"](64)
    A = M + 1e-4 * K
    expected = u = example("implicit_heat")["hot_spot"](64)
    factors = splu(A.tocsc())
    cycles = 0
    with prepare(A, "mpir-cg", tiles=16) as prepared:
        for _ in range(50):
            expected = factors.solve(M @ expected)
            step = prepared.solve(M @ u, x0=u)
            u = step.x
            cycles += step.cycles
    result = heat(64, 16)
    assert result["converged"]
    np.testing.assert_allclose(result["u"], expected, atol=2e-6)
    assert result.cycles <= 0.75 * cycles


def test_newton_krylov():
    K = example("newton_krylov")["laplacian"](12)
    expected = optimize.fsolve(lambda u: K @ u - 6 / 13**2 * np.exp(u), np.zeros(144))
    result = newton()
    np.testing.assert_allclose(result["u"], expected, atol=1e-5)
    assert len(result.records["newton"]) <= 6


def test_matrix_free_cg():
    expected = spsolve(example("newton_krylov")["laplacian"](12), np.arange(144.0))
    result = matrix_free()
    assert result["converged"]
    np.testing.assert_allclose(result["u"].ravel(), expected, rtol=2e-7)


def test_eigenpairs():
    K, M = (matrix.toarray() for matrix in example("eigenpairs")["membrane"](7, 10))
    values, vectors = linalg.eigh(K, M, subset_by_index=[0, 2])
    result = eigenpairs()
    np.testing.assert_allclose(result["values"], values, rtol=1e-5)
    np.testing.assert_allclose(np.abs(vectors.T @ M @ result["vectors"]), np.eye(3), atol=3e-3)


def test_the_approximate_inverse_follows_new_values(convection):
    config = example("approximate_inverse")["CONFIG"]
    b = np.arange(210.0)
    scaled = sparse.diags_array(1.0 + np.arange(210) % 17 * 100) @ convection
    with prepare(convection, config, tiles=3) as prepared:
        first = prepared.solve(b)
        prepared.update(scaled)
        second = prepared.solve(b)
    np.testing.assert_allclose(first.x, spsolve(convection, b), rtol=1e-7)
    assert second.krylov_iterations == solve(scaled, b, config, tiles=3).krylov_iterations
    assert "approximate inverse" in first.host_setup


@pytest.mark.ray
@pytest.mark.parametrize("run", [heat, newton, matrix_free, eigenpairs])
def test_ray_gives_the_same_bits(run):
    here = run(runtime="inline")
    there = run(**ON_RAY)
    assert there.cycles == here.cycles
    for name, values in here.outputs.items():
        np.testing.assert_array_equal(there[name], values)


@pytest.mark.ray
def test_ray_gives_the_same_bits_with_a_plug_in(convection):
    config = example("approximate_inverse")["CONFIG"]
    here = solve(convection, None, config, tiles=3, runtime="inline")
    np.testing.assert_array_equal(solve(convection, None, config, tiles=3, **ON_RAY).x, here.x)
