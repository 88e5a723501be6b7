"""Matrices and operators inside a program."""

import operator

import numpy as np
import pytest
from scipy import sparse

import ipusim as ipu
from ipusim.solvers import Matrix, Operator, Poisson

RANDOM = np.random.default_rng(0)
V = RANDOM.standard_normal(210)
BLOCK = RANDOM.standard_normal((210, 11))


def outputs(build, tiles=5, **options):
    with ipu.Program(tiles) as program:
        for name, value in build().items():
            ipu.output(name, value)
    return ipu.run(program, **options)


@pytest.fixture
def one_way(convection):
    """A pattern that is not symmetric, with some of the diagonal missing."""
    A = (convection + sparse.eye_array(210, k=40)).tolil()
    A[[3, 100], [3, 100]] = 0
    return sparse.csr_array(A)


def test_products_transposes_and_the_diagonal(one_way):
    def build():
        A = Matrix.from_host(one_way)
        v = A.distribute(V)
        wide = A.distribute(V, ipu.float64)
        results = {"Av": A @ v, "ATv": A.T @ v, "vA": v @ A, "wide": A @ wide, "diagonal": A.diagonal()}
        results["block"] = A @ A.distribute(BLOCK)
        results["from tensor"] = A @ A.distribute(ipu.tensor(V, ipu.float32))
        return {name: A.collect(value) for name, value in results.items()}

    result = outputs(build, checks=True)
    np.testing.assert_allclose(result["wide"], one_way @ V, atol=1e-13)
    expected = {"Av": one_way @ V, "ATv": V @ one_way, "vA": V @ one_way, "diagonal": one_way.diagonal()}
    for name, values in (expected | {"block": one_way @ BLOCK, "from tensor": one_way @ V}).items():
        np.testing.assert_allclose(result[name], values, atol=1e-5)


def test_matrices_on_one_layout_and_on_two(convection, one_way):
    def build():
        A = Matrix.from_host(Poisson(7, 6, 5))
        B = Matrix.from_host(one_way, like=A)
        C = Matrix.from_host(convection, partition=np.arange(210) % 4)
        inner = B @ (A @ A.distribute(V))
        with pytest.raises(ipu.TraceError, match=r"test_matrices.py:\d+: .* does not lie on the tiles"):
            C @ inner
        return {"y": C.collect(C @ C.distribute(A.collect(inner)))}

    np.testing.assert_allclose(outputs(build)["y"], convection @ (one_way @ (Poisson(7, 6, 5) @ V)), atol=1e-3)


def test_values_change_on_the_tiles_and_the_transpose_follows(one_way):
    data = RANDOM.standard_normal(one_way.nnz)
    replaced = sparse.csr_array((data, one_way.indices, one_way.indptr))
    scaled = sparse.diags_array(V) @ replaced @ sparse.diags_array(V + 3) + 2 * one_way

    with ipu.Program(5) as program:
        A = Matrix.from_host(one_way)
        first = Matrix.from_host(one_way, like=A)
        v = A.distribute(V)
        ipu.output("before", A.collect(A.T @ v))
        A.set_entries(ipu.tensor(data, ipu.float32))
        ipu.output("replaced", A.collect(A @ v))
        A.set_entries(A.by_row(v) * A.entries() * A.by_column(v + 3) + 2 * first.entries())
        ipu.output("scaled", A.collect(A.T @ v))
    with ipu.Session(program) as session:
        for _ in range(2):
            result = session.run()
            for name, expected in {"before": V @ one_way, "replaced": replaced @ V, "scaled": V @ scaled}.items():
                np.testing.assert_allclose(result[name], expected, atol=1e-4)


@pytest.mark.parametrize("taken", [False, True])
def test_a_transpose_that_is_first_used_in_a_branch_has_the_new_values_after_it(taken, convection):
    def build():
        A = Matrix.from_host(convection)
        v = A.distribute(V)
        A.set_entries(2 * A.entries())
        with ipu.if_(ipu.scalar(taken)):
            transposed = A.T
        return {"y": A.collect(transposed @ v)}

    np.testing.assert_allclose(outputs(build)["y"], 2 * V @ convection, atol=1e-4)


def test_a_diagonal_entry_outside_the_pattern_cannot_be_set(one_way):
    filled = one_way.copy()
    filled.setdiag(filled.diagonal())

    def build():
        A = Matrix.from_host(one_way)
        B = Matrix.from_host(filled, like=A)
        with pytest.raises(ipu.TraceError, match="no diagonal entry in row 3"):
            A.set_diagonal(A.distribute(1))
        B.set_diagonal(B.distribute(1))
        A.set_entries(A.entries() + 1)
        return {"y": A.collect(A @ A.distribute(V)), "diagonal": B.diagonal()}

    result = outputs(build)
    np.testing.assert_allclose(result["y"], (one_way + (one_way != 0)) @ V, atol=1e-4)
    assert (result["diagonal"] == 1).all()


def test_an_operator_has_products_and_names_what_it_lacks(convection):
    def build():
        A = Matrix.from_host(convection)
        v = A.distribute(V)
        squared = Operator(lambda w: A @ (A @ w), like=v, transpose=lambda w: A.T @ (A.T @ w))
        with pytest.raises(ipu.TraceError, match="no diagonal"):
            squared.diagonal()
        with pytest.raises(ipu.TraceError, match="must return a tensor of shape"):
            Operator(lambda w: w.sum(), like=v) @ v
        with pytest.raises(ipu.TraceError, match="changes its argument"):
            Operator(lambda w: operator.imul(w, 2), like=v) @ v.copy()
        return {"y": A.collect(squared @ v), "z": A.collect(squared.T @ v)}

    result = outputs(build)
    np.testing.assert_allclose(result["y"], convection @ (convection @ V), atol=1e-4)
    np.testing.assert_allclose(result["z"], V @ convection @ convection, atol=1e-4)
