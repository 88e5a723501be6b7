"""Schwarz, ILU(k) and FSAI, against dense versions written from their definitions."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import ipusim as ipu
from ipusim.errors import DoesNotFitError, InputError
from ipusim.solvers import Matrix, Poisson, make_solver, prepare, solve

ROWS = 60
OWNERS = np.arange(ROWS) // 3 % 4 * (np.arange(ROWS) < 48)
B = np.random.default_rng(0).standard_normal(ROWS)


def matrix(symmetric, seed=1):
    A = Poisson(5, 4, 3).tocsr()
    A.data = A.data * np.random.default_rng(seed).uniform(0.8, 1, A.nnz)
    return sparse.csr_array(A + A.T if symmetric else A)


def ilu_inverse(A, level):
    factors, levels = A.copy(), np.where(A != 0, 0, np.inf)
    for i in range(len(A)):
        for m in range(i):
            if levels[i, m] <= level:
                factors[i, m] /= factors[m, m]
                factors[i, m + 1 :] -= factors[i, m] * factors[m, m + 1 :]
                levels[i, m + 1 :] = np.minimum(levels[i, m + 1 :], levels[i, m] + levels[m, m + 1 :] + 1)
        factors[i, levels[i] > level] = 0
    return np.linalg.inv((np.tril(factors, -1) + np.eye(len(A))) @ np.triu(factors))


def schwarz_inverse(A, overlap, restricted=True, level=0):
    inverse = np.zeros_like(A)
    for tile in range(4):
        own = grown = OWNERS == tile
        for _ in range(overlap):
            grown = (A[grown] != 0).any(axis=0)
        block = np.ix_(grown, grown)
        inverse[block] += ilu_inverse(A[block], level) * (own[grown, None] if restricted else 1)
    return inverse


def fsai_inverse(A, power):
    G = np.zeros_like(A)
    for i, row in enumerate(np.tril(np.linalg.matrix_power(abs(A), power)) != 0):
        last = np.linalg.inv(A[np.ix_(row, row)])[-1]
        G[i, row] = last / np.sqrt(abs(last[-1]))
    return np.sign(A[0, 0]) * G.T @ G


CASES = {
    "ILU(2)": ({"type": "ILU", "fillLevel": 2}, lambda A: schwarz_inverse(A, 0, level=2)),
    "RAS": ({"type": "Schwarz"}, lambda A: schwarz_inverse(A, 1)),
    "ASM": (
        {"type": "Schwarz", "overlap": 2, "restricted": False, "innerSolver": {"type": "ILU", "fillLevel": 1}},
        lambda A: schwarz_inverse(A, 2, restricted=False, level=1),
    ),
    "FSAI": ({"type": "FSAI", "power": 2}, lambda A: fsai_inverse(A, 2)),
}


@pytest.mark.parametrize("name", CASES)
def test_histories_match_dense_versions_also_for_new_values(name):
    config, inverse = CASES[name]
    symmetric = name in ("ASM", "FSAI")
    method, peer = ("CG", linalg.cg) if symmetric else ("PBiCGStab", linalg.bicgstab)
    solver = {"type": method, "workingType": "float64", "maxIterations": 4, "preconditioner": config}
    with prepare(matrix(symmetric), solver, tiles=5, partition=OWNERS) as prepared:
        for A in (matrix(symmetric), -3 * matrix(symmetric, seed=2)):
            prepared.update(A)
            iterates = [0 * B]
            peer(A, B, M=inverse(A.toarray()), rtol=0, maxiter=4, callback=lambda x, seen=iterates: seen.append(+x))
            expected = np.linalg.norm(B - np.array(iterates) @ A.T, axis=1) / np.linalg.norm(B)
            np.testing.assert_allclose(prepared.solve(B).history, expected, rtol=1e-4)


def test_they_follow_values_that_a_program_changes():
    A = matrix(symmetric=True)
    with ipu.Program(4) as program:
        stored = Matrix.from_host(A, partition=OWNERS, changeable=True)
        solvers = {name: make_solver(stored, CASES[name][0]) for name in ("ASM", "FSAI")}
        stored.set_diagonal(2 * stored.diagonal())
        for name, solver in solvers.items():
            solver.setup()
            ipu.output(name, stored.collect(solver(stored.distribute(B))))
    for name, x in ipu.run(program).outputs.items():
        np.testing.assert_allclose(x, CASES[name][1](A.toarray() + np.diag(A.diagonal())) @ B, atol=1e-6)


def test_full_fill_is_exact():
    A = matrix(symmetric=False)
    result = solve(A, B, {"type": "ILU", "fillLevel": 100, "workingType": "float64"}, tiles=1)
    assert result.residual < 1e-14 and "ILU's fill" in result.host_setup


def arrow(rows):
    A = sparse.lil_array((rows, rows))
    A[0, :] = 1
    return sparse.csr_array(A + A.T + rows * sparse.eye_array(rows))


def test_fsai_keeps_rows_short_and_survives_indefinite_blocks():
    A = sparse.block_diag([arrow(300)[::-1, ::-1], np.array([[1, 2], [2, 1]])])
    config = {"type": "MINRES", "preconditioner": {"type": "FSAI", "power": 3, "maxRowLength": 4}}
    result = solve(A, 1, config, rtol=1e-5, tiles=2)
    assert result.iterations < 15 and result.peak_tile_bytes < 100_000


def test_what_cannot_work_is_refused():
    with pytest.raises(DoesNotFitError, match="fill of level 1"):
        solve(arrow(3000), 1, {"type": "ILU", "fillLevel": 1}, tiles=1)
    with pytest.raises(DoesNotFitError, match="overlap of 1"):
        solve(arrow(9000), 1, {"type": "Schwarz"}, tiles=64, machine=ipu.Machine.load(tile_bytes=20_000))
    with pytest.raises(InputError, match="diagonalBased and have a fillLevel"):
        solve(arrow(3), 1, {"type": "ILU", "fillLevel": 1, "diagonalBased": True})
    with pytest.raises(InputError, match="Zero pivot in row 2"):
        solve([[1, 1], [1, 0]], 1, {"type": "FSAI"})
