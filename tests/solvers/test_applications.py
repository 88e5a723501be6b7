"""The automatic choice on the kinds of systems that applications produce."""

import equations
import numpy as np
import pytest
from scipy import sparse

import ipusim as ipu
from ipusim.solvers import Matrix, Operator, make_solver, solve
from ipusim.solvers.front import automatic
from ipusim.solvers.problems.traits import inspect


def with_a_fixed_row(A):
    """A boundary condition as many codes impose it, which leaves the column and so breaks the symmetry."""
    is_fixed = np.arange(A.shape[0]) == 0
    return sparse.csr_array(sparse.diags_array(1.0 * ~is_fixed) @ A + sparse.diags_array(1.0 * is_fixed))


KINDS = {
    "elasticity": (lambda: equations.elasticity(16)[0], "2 unknowns a node", "CG with AMG and FSAI", 60),
    "stokes": (lambda: equations.flow(14), "196 constraints", "with a field split in", 60),
    "darcy": (lambda: equations.flow(14, viscosity=0, mass=1), "saddle point", "a field split with AMG", 30),
    "oseen": (lambda: equations.flow(14, viscosity=0.2, wind=1), "saddle point", "with a commutator", 60),
    "transport": (lambda: equations.transport(32), "convection", "GMRES with AIR", 15),
    "neumann": (lambda: equations.diffusion(24, fixed=False), "singular", "CG with AMG", 25),
    "jumps": (lambda: equations.inclusions(26), "jumps", "float64 CG with twofloat32 AMG", 30),
    "jumps, fixed rows": (lambda: with_a_fixed_row(equations.inclusions(26)), "jumps", "GMRES with twofloat32 AMG", 30),
    "waves": (lambda: equations.diffusion(24) - 0.1 * sparse.eye_array(484), "Helmholtz", "GMRES with AMG", 60),
}


@pytest.fixture(autouse=True)
def small_matrices_count_as_large(monkeypatch):
    monkeypatch.setattr(automatic, "_MIN_STRUCTURED_ROWS", 0)
    monkeypatch.setattr(automatic, "_MANY_ROWS", 0)


@pytest.mark.parametrize("kind", KINDS)
def test_the_first_choice_suits(kind, true_residual):
    make, seen, chosen, most = KINDS[kind]
    A, notes = 7e5 * make(), []
    result = solve(A, equations.planted(A), tiles=6, on_note=notes.append)
    assert seen in notes[0] and chosen in notes[0] and len(result.attempts) == 1
    assert true_residual(A, result.x, equations.planted(A)) <= 1e-9 and result.krylov_iterations <= most


@pytest.mark.ray
@pytest.mark.parametrize("kind", ["elasticity", "oseen"])
def test_the_config_gives_the_same_bits_on_ray(kind):
    A = KINDS[kind][0]()
    here = solve(A, equations.planted(A), tiles=6, runtime="inline")
    there = solve(A, equations.planted(A), here.config, runtime="ray", groups=2)
    assert np.array_equal(here.x, there.x) and here.cycles == there.cycles


def test_a_closed_box_gets_the_pressure_with_no_mean():
    A = equations.flow(8)
    assert abs(solve(A, equations.planted(A), tiles=4).x[-64:].mean()) < 1e-14


def test_the_rounding_floor_ends_the_search():
    A = equations.inclusions(26)
    result = solve(A, np.ones(A.shape[0]), tiles=6, rtol=1e-11, check=False)
    assert len(result.attempts) == 1 and "rounding floor" in result.message and "--rtol" in result.message


def test_a_method_that_does_not_suit_is_soon_given_up():
    A = sparse.csr_array(np.random.default_rng(0).standard_normal((200, 200)))
    first = solve(A, equations.planted(A), tiles=4, fields=np.arange(200) // 100).attempts[0]
    assert "field split" in first.method and first.krylov_iterations <= 200


def test_one_unsymmetric_entry_is_seen_whatever_the_scaling():
    scale = sparse.diags_array(10.0 ** np.random.default_rng(0).uniform(-40, 40, 3364))
    A = sparse.csr_array(scale @ equations.diffusion(60) @ scale)
    assert inspect(A).symmetric
    A[1000, 1001] *= 1 + 1e-6
    assert not inspect(A).symmetric


@pytest.mark.parametrize("matrix_free", [False, True])
def test_a_program_projects_on_the_tiles(matrix_free):
    host = equations.diffusion(9, fixed=False)
    b = np.random.default_rng(0).standard_normal(81).astype(np.float32) + 1
    with ipu.Program(tiles=3) as program:
        A = Matrix.from_host(host)
        rhs = A.distribute(b)
        solver = make_solver(Operator(lambda v: A @ v, like=rhs) if matrix_free else A, null_space="constant")
        ipu.output("x", A.collect(solver(rhs)))
        ipu.output("converged", solver.converged)
    run = ipu.run(program)
    assert run["converged"] and np.allclose(run["x"], np.linalg.pinv(host.toarray()) @ b, atol=1e-4)
