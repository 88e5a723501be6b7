"""Singular systems, against NumPy's pseudo-inverse."""

import json

import numpy as np
import pytest
from scipy import sparse

from ipusim.errors import InputError
from ipusim.solvers import solve

CG = {"type": "CG", "workingType": "float64", "relTolerance": 1e-11}
GMRES = CG | {"type": "GMRES", "restart": 40}


def ring(rows, seed=0):
    """The Laplacian of a ring with uneven weights."""
    steps = sparse.eye_array(rows) - sparse.csr_array(np.roll(np.eye(rows), 1, axis=1))
    return sparse.csr_array(steps.T @ sparse.diags_array(np.random.default_rng(seed).uniform(1, 2, rows)) @ steps)


def noise(rows):
    return np.random.default_rng(5).standard_normal(rows)


def test_a_declared_null_space_gives_the_shortest_least_squares_solution():
    A, b = ring(30), noise(30) + 1
    result = solve(A, b, CG, tiles=3, null_space="constant", x0=np.arange(30.0))
    assert np.allclose(result.x, np.linalg.pinv(A.toarray()) @ b, atol=1e-8)
    assert "was taken out" in result.notes[0] and result.config["nullSpace"] == "constant"
    assert not solve(A, np.full(30, 0.1), CG, tiles=3, null_space="constant").x.any()


def test_vectors_need_not_be_orthogonal_or_independent():
    A, b = sparse.block_diag([ring(12), ring(18)], "csr"), noise(30)
    first = np.arange(30) < 12
    result = solve(A, b, CG, tiles=3, null_space=np.column_stack([first, np.ones(30), 1e30 * ~first]))
    assert np.allclose(result.x, np.linalg.pinv(A.toarray()) @ b, atol=1e-8)


def test_a_vector_that_is_null_only_on_the_right_leaves_b_alone(true_residual):
    A = sparse.csr_array(sparse.diags_array(np.linspace(1, 5, 30)) @ ring(30))
    b = A @ noise(30)
    result = solve(A, b, GMRES, tiles=3, null_space="constant")
    assert true_residual(A, result.x, b) <= 1e-11 and abs(result.x.mean()) < 1e-14


def test_a_detected_null_space_never_excuses_an_incompatible_b():
    A, b = sparse.block_diag([ring(12), ring(18)], "csr"), noise(30)
    result = solve(A, b, CG, tiles=3, null_space="detect", check=False)
    assert not result.converged and "incompatible" in result.message
    assert np.allclose(result.x, np.linalg.pinv(A.toarray()) @ b, atol=1e-8)


@pytest.mark.parametrize(
    ("hint", "words"),
    [
        ({"null_space": np.arange(30.0)}, "not in the null space"),
        ({"null_space": "constants"}, "neither a file nor"),
        ({"null_space": np.zeros(30)}, "all zeros"),
        ({"near_null_space": np.ones((29, 2))}, "29"),
        ({"block_size": 4}, "does not divide"),
        ({"block_size": 1.5}, "whole number"),
        ({"fields": np.full(30, 0.5)}, "whole numbers"),
    ],
)
def test_wrong_hints_are_refused(hint, words):
    with pytest.raises(InputError, match=words):
        solve(ring(30), noise(30), CG, tiles=3, **hint)


@pytest.mark.parametrize("command", ["solve", "sweep"])
@pytest.mark.parametrize("given", ["constant", "null.txt"])
def test_the_flag_takes_a_word_or_a_file(command, given, tmp_path, ipusim):
    sparse.save_npz("A.npz", ring(30))
    np.save("b.npy", noise(30) + 1)
    np.savetxt("null.txt", np.full(30, 0.3))
    (tmp_path / "cg.json").write_text(json.dumps(CG))
    flags = f"cg.json -m A.npz --rhs b.npy -t 3 --runtime inline --json --null-space {given}"
    output = json.loads(ipusim(command, *flags.split())[1])
    assert (output if command == "solve" else output[0])["converged"]
