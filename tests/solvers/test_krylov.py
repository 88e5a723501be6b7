"""MINRES and the variants of CG, against SciPy."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

from ipusim import Machine
from ipusim.solvers import Poisson, solve

JACOBI = {"type": "Jacobi"}
CG_VARIANTS = ["SingleReductionCG", "PipelinedCG"]


def random_vector(rows):
    return np.random.default_rng(0).standard_normal(rows)


@pytest.fixture
def indefinite(diffusion):
    return sparse.csr_array(diffusion - 1.3 * sparse.eye_array(512))


@pytest.mark.parametrize(
    ("name", "preconditioner"),
    [("MINRES", None), ("MINRES", JACOBI), ("SingleReductionCG", None), ("PipelinedCG", JACOBI)],
)
def test_histories_match_scipy(name, preconditioner, diffusion, indefinite, true_residual):
    A, peer = (indefinite, linalg.minres) if name == "MINRES" else (diffusion, linalg.cg)
    b, expected = random_vector(512), [1.0]
    M = preconditioner and sparse.diags_array(1 / A.diagonal())
    peer(A, b, M=M, rtol=0, maxiter=20, callback=lambda x: expected.append(true_residual(A, x, b)))
    config = {"type": name, "workingType": "float64", "maxIterations": 20, "preconditioner": preconditioner}
    np.testing.assert_allclose(solve(A, b, config, tiles=5).history, expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["MINRES", *CG_VARIANTS])
def test_they_nest_and_take_columns(name, diffusion, true_residual):
    b = np.column_stack([random_vector(512), np.ones(512)])
    inner = {"type": name, "relResidual": 2e-5, "preconditioner": {"type": "ILU"}}
    result = solve(-diffusion, b, {"extends": "mpir-cg", "innerSolver": inner}, tiles=3)
    assert true_residual(-diffusion, result.x, b) <= 1e-9 and result.krylov_iterations < 45


def test_minres_ends_exactly_when_its_space_is_used_up():
    result = solve([[0, 2], [2, 0]], [1, 0], {"type": "MINRES"}, rtol=1e-9, tiles=1)
    assert (result.iterations, result.x.tolist()) == (2, [0, 0.5])


def test_minres_says_that_its_preconditioner_must_be_definite(diffusion):
    A = diffusion - sparse.diags_array(12.0 * (np.arange(512) % 2))
    result = solve(A, random_vector(512), {"type": "MINRES", "preconditioner": JACOBI}, rtol=1e-5, check=False)
    assert result.reason == "breakdown" and "definite preconditioner" in result.message


def test_one_reduction_saves_cycles_across_ipus():
    def cycles(**solver):
        config = {"maxIterations": 20, "preconditioner": JACOBI, **solver}
        return solve(Poisson(12, 12, 12), None, config, tiles=64, machine=machine).cycles

    machine = Machine.load(tiles_per_ipu=4)
    assert max(cycles(type=name) for name in CG_VARIANTS) < cycles(type="CG", flexible=False)


def test_pipelined_cg_does_not_stall_in_float32():
    config = {"type": "PipelinedCG", "relResidual": 1e-4, "maxIterations": 200}
    line = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(100, 100))
    assert solve(sparse.kronsum(line, line), random_vector(10_000), config, tiles=4).converged


@pytest.mark.ray
@pytest.mark.parametrize(
    ("kind", "outer", "inner", "preconditioner"),
    [
        ("real", "PipelinedCG", "SingleReductionCG", {"type": "FSAI"}),
        ("real", "LSQR", "MINRES", {"type": "Schwarz", "innerSolver": {"type": "ILU", "fillLevel": 1}}),
        ("complex", "GMRES", "PBiCGStab", {"type": "COCG", "maxIterations": 2, "preconditioner": JACOBI}),
        ("tall", "LSQR", "CG", JACOBI),
    ],
)
def test_ray_gives_the_same_bits(kind, outer, inner, preconditioner):
    """The nests only serve to run every method."""
    square = Poisson(5, 4, 3).tocsr()
    A = {"real": square, "complex": square + 1j * sparse.eye_array(60), "tall": square[:, :40]}[kind]
    nested = {"type": inner, "maxIterations": 2, "preconditioner": preconditioner}
    config = {"type": outer, "maxIterations": 3, "preconditioner": nested}
    here = solve(A, random_vector(60), config, tiles=4, runtime="inline")
    there = solve(A, random_vector(60), config, tiles=4, runtime="ray", groups=2)
    assert there.cycles == here.cycles and here.residual < 0.5
    np.testing.assert_array_equal(there.x, here.x)
