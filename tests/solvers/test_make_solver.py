"""Solvers inside a program."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

import ipusim as ipu
from ipusim.solvers import Matrix, Operator, Poisson, Status, make_solver

B = np.random.default_rng(0).standard_normal(512).astype(np.float32)
OUTCOME = "converged", "status", "iterations", "krylov_iterations", "residual"


def solved(host, b, config=None, x0=None, dtype=ipu.float32, checks=False, **keywords):
    with ipu.Program(3) as program:
        A = Matrix.from_host(host)
        solver = make_solver(A, config, **keywords)
        guess = None if x0 is None else A.distribute(x0, dtype)
        ipu.output("x", A.collect(solver(A.distribute(b, dtype), x0=guess)))
        for name in OUTCOME:
            ipu.output(name, getattr(solver, name))
    return ipu.run(program, checks=checks)


def assert_near(x, expected, tolerance):
    assert np.abs(x - expected).max() <= tolerance * np.abs(expected).max()


@pytest.mark.parametrize("config", ["mpir", "mpir-cg", "mpir-gmres", "mpir-amg", None])
def test_presets_solve_to_their_tolerance_in_the_type_of_b(config, diffusion, true_residual):
    result = solved(diffusion, B, config, x0=B, dtype=ipu.float64)
    residual = true_residual(diffusion, result["x"], B)
    assert result["converged"] and result["x"].dtype == np.float64 and residual <= 1e-9
    assert result["residual"] == pytest.approx(residual, rel=0.01)
    assert result["krylov_iterations"] > result["iterations"] > 0
    assert not result.records


def test_the_checking_mode_finds_no_fault():
    assert solved(Poisson(3, 2, 2).tocsr(), B[:24].reshape(12, 2), "mpir-cg", checks=True)["converged"]


@pytest.mark.parametrize(("matrix_scale", "scale"), [(1, 1e-30), (1, 1e30), (1e20, 1), (1e-20, 1e-20), (1, 0)])
@pytest.mark.parametrize("config", ["mpir-cg", {"type": "PBiCGStab", "relTolerance": 1e-6}])
def test_the_scale_does_not_matter(config, matrix_scale, scale, diffusion):
    result = solved(matrix_scale * diffusion, scale * B, config, x0=scale / matrix_scale or 1)
    assert result["converged"]
    assert_near(result["x"], spsolve(diffusion, B.astype(float)) * (scale / matrix_scale), 2e-5)


def test_rows_are_permuted_and_weighed_as_on_the_host(convection):
    shuffled = (sparse.diags_array(10.0 ** (np.arange(210) % 7)) @ convection)[
        np.random.default_rng(0).permutation(210)
    ]
    result = solved(shuffled, B[:210])
    assert result["converged"]
    assert_near(result["x"], spsolve(shuffled, B[:210].astype(float)), 1e-6)


def test_failures_are_tensors(diffusion):
    limited = solved(diffusion, B, {"type": "CG"}, rtol=1e-6, maxiter=3, history=True, name="few")
    assert (limited["converged"], limited["status"], limited["iterations"]) == (False, Status.ITERATION_LIMIT, 3)
    assert limited.records["few"][-1][:2] == (3, limited["residual"])
    halted = solved([[0.0, 1, 0], [1, 1, 0], [0, 0, 1]], [1, 2, 3], "mpir")
    assert (halted["converged"], halted["status"]) == (False, Status.ZERO_PIVOT)


@pytest.mark.parametrize("config", [None, "mpir", {"type": "GMRES", "workingType": "float64", "relTolerance": 1e-9}])
def test_a_system_with_no_solution_never_converges(config):
    assert not solved([[-3.0, 1, 2], [2, -4, 1], [1, 3, -3]], [1, 1, 0], config)["converged"]


@pytest.mark.parametrize(
    "config",
    [
        "mpir-cg",
        "mpir-amg",
        {"extends": "mpir-amg", "innerSolver": {"preconditioner": {"workingType": "float16"}}},
        {"solver": "mpir-gmres", "scaling": "match"},
    ],
)
def test_a_set_up_is_traced_again_for_new_values(config, diffusion):
    factors = np.exp(np.sin(np.arange(512.0))).astype(np.float32)
    changed = sparse.diags_array(factors) @ diffusion @ sparse.diags_array(factors)
    with ipu.Program(3) as program:
        A = Matrix.from_host(diffusion, changeable=True)
        solver = make_solver(A, config)
        b = A.distribute(B)
        scale = A.distribute(factors)
        A.set_entries(A.entries(ipu.twofloat32) * A.by_row(scale) * A.by_column(scale))
        with ipu.repeat(2) as turn:
            with ipu.if_(turn == 1):
                solver.setup()
            ipu.record("solves", A.collect(solver(b)), solver.krylov_iterations)
    with ipu.Session(program) as session:
        (_, stale), (x, fresh) = session.run().records["solves"]
        assert [count for _, count in session.run().records["solves"]] == [stale, fresh]
    assert fresh < 0.7 * stale
    assert_near(x, spsolve(changed, B.astype(float)), 1e-6)


def test_operators_are_solved_or_refused_by_name(diffusion):
    with ipu.Program(3) as program:
        A = Matrix.from_host(diffusion)
        b = A.distribute(B)
        shifted = Operator(lambda v: A @ v + v, like=b, name="shifted")
        for kind in ("ILU", "GaussSeidel", "AMG", "Jacobi"):
            with pytest.raises(ipu.InputError, match=f"{kind} at 'solver.preconditioner' needs .*'shifted'"):
                make_solver(shifted, {"type": "CG", "preconditioner": {"type": kind}})
        with_diagonal = Operator(lambda v: A @ v + v, like=b, diagonal=A.diagonal() + 1)
        solvers = {
            "default": make_solver(shifted),
            "chebyshev": make_solver(with_diagonal, {"type": "CG", "preconditioner": {"type": "Chebyshev"}}, rtol=1e-6),
            "ilu": make_solver(shifted, "mpir-cg", precondition_with=A),
        }
        for name, solver in solvers.items():
            ipu.output(name, A.collect(solver(b)))
    result = ipu.run(program)
    for name in solvers:
        assert_near(result[name], spsolve(diffusion + sparse.eye_array(512), B.astype(float)), 1e-5)


def test_each_column_has_its_own_outcome(diffusion):
    block = np.column_stack([1e20 * B, np.zeros(512), *[np.roll(B, shift) for shift in range(7)], 1e-20 * B])
    with ipu.Program(3) as program:
        A = Matrix.from_host(diffusion)
        solver = make_solver(A, {"type": "CG", "relTolerance": 1e-5})
        ipu.output("x", A.collect(solver(A.distribute(block))))
        ipu.record("counts", solver.converged, *(column.iterations for column in solver.columns))
    result = ipu.run(program)
    converged, *counts = result.records["counts"][0]
    assert converged and counts[1] == 0 and counts[0] == counts[-1] > 10
    for x, b in zip(result["x"].T, block.T, strict=True):
        assert_near(x, spsolve(diffusion, b), 1e-4)


def test_a_host_set_up_sees_changes_that_come_later_in_the_loop(diffusion):
    def iterations(set_up_first):
        with ipu.Program(3) as program:
            A = Matrix.from_host(diffusion)
            solver = make_solver(A, "mpir-amg")
            with ipu.repeat(2):
                if set_up_first:
                    solver.setup()
                solver(A.distribute(B))
                ipu.record("iterations", solver.krylov_iterations)
                A.set_diagonal(4 * A.diagonal())
                if not set_up_first:
                    solver.setup()
        return ipu.run(program).records["iterations"]

    assert iterations(set_up_first=True) == iterations(set_up_first=False)


@pytest.mark.parametrize(
    ("matrix_scale", "scale", "dtype", "status"),
    [
        (1, 1e-41, ipu.float32, Status.STAGNATED),
        (1e30, 1e-20, ipu.float32, Status.STAGNATED),
        (1e-3, 1e3, ipu.float16, Status.NON_FINITE_VALUE),
        (1e-30, 1e20, ipu.float64, Status.CONVERGED),
    ],
)
def test_convergence_needs_b_and_x_in_the_range_of_their_type(matrix_scale, scale, dtype, status, diffusion):
    result = solved(matrix_scale * diffusion, scale * B.astype(float), "mpir-cg", dtype=dtype)
    assert result["status"] == status and result["converged"] == (status == Status.CONVERGED)
