"""Complex systems, against SciPy's complex methods and NumPy."""

import json

import numpy as np
import pytest
from scipy import io, sparse
from scipy.sparse import linalg

from ipusim.errors import InputError
from ipusim.solvers import Poisson, prepare, solve

ROWS = 120


def random_complex(*shape):
    random = np.random.default_rng(0)
    return random.standard_normal(shape) + 1j * random.standard_normal(shape)


@pytest.fixture
def waves():
    """Complex symmetric, and indefinite."""
    damping = sparse.diags_array(-1.5 + 1j * np.random.default_rng(1).uniform(0.1, 1, ROWS))
    return sparse.csr_array(Poisson(6, 5, 4).tocsr() + damping)


@pytest.fixture
def general(waves):
    A = waves.copy()
    A.data = A.data * (1 + 0.2 * random_complex(A.nnz))
    return sparse.csr_array(A + 2j * sparse.eye_array(ROWS))


def history(A, b, **solver):
    return solve(A, b, {"workingType": "float64", "maxIterations": 10, **solver}, tiles=3).history


def test_the_history_of_bicgstab_matches_scipy(general, true_residual):
    b, expected = random_complex(ROWS), [1.0]
    M = sparse.diags_array(1 / general.diagonal())
    linalg.bicgstab(
        general, b, M=M, rtol=0, maxiter=10, callback=lambda x: expected.append(true_residual(general, x, b))
    )
    found = history(general, b, type="PBiCGStab", preconditioner={"type": "Jacobi"})
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_the_history_of_gmres_matches_scipy(general):
    b, expected = random_complex(ROWS), [1.0]
    linalg.gmres(general, b, rtol=0, restart=5, maxiter=2, callback=expected.append, callback_type="pr_norm")
    np.testing.assert_allclose(history(general, b, type="GMRES", restart=5), expected, rtol=1e-5)


def test_the_history_of_cocg_matches_a_naive_version(waves):
    b = random_complex(ROWS)
    r, p, expected = b, b, [1.0]
    for _ in range(10):
        following = r - (r @ r) / (p @ waves @ p) * (waves @ p)
        r, p = following, following + (following @ following) / (r @ r) * p
        expected.append(np.linalg.norm(r) / np.linalg.norm(b))
    np.testing.assert_allclose(history(waves, b, type="COCG"), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "diagonal", "part"),
    [("ILU", 3 + 2j, np.array), ("ILU", 3j, np.array), ("GaussSeidel", 3 + 2j, np.tril)],
)
def test_one_step_is_that_of_the_complex_method(name, diagonal, part):
    """ILU of a tridiagonal matrix is exact."""
    A, b = sparse.diags_array([1j, diagonal, -1 + 0j], offsets=[-1, 0, 1], shape=(9, 9)), random_complex(9)
    step = {"type": name, "workingType": "float64"} | ({} if name == "ILU" else {"numFixedIterations": 1})
    np.testing.assert_allclose(part(A.toarray()) @ solve(A, b, step, tiles=1).x, b)


@pytest.mark.parametrize("kind", ["symmetric", "hermitian", "imaginary", "permuted", "uneven"])
def test_no_config_is_needed(kind, waves, general, true_residual):
    A = {
        "symmetric": waves,
        "hermitian": general + general.T.conj() + 9 * sparse.eye_array(ROWS),
        "imaginary": 1j * Poisson(6, 5, 4).tocsr(),
        "permuted": general[::-1],
        "uneven": sparse.diags_array(10.0 ** np.linspace(-30, 30, ROWS)) @ general,
    }[kind]
    planted = random_complex(ROWS)
    result = solve(A, A @ planted, tiles=4)
    assert result.x.dtype == np.complex128 and result.rows == ROWS and len(result.attempts) == 1
    assert true_residual(A, result.x, A @ planted) == pytest.approx(result.residual, rel=0.01, abs=1e-15)
    np.testing.assert_allclose(result.x, planted, atol=1e-5)


def test_a_prepared_system_takes_columns_guesses_and_new_values(general, waves, true_residual):
    b, seen = random_complex(ROWS, 2), []
    with prepare(general, "mpir", tiles=3, callback=seen.append) as solver:
        first = solver.solve(b)
        assert true_residual(general, first.x, b) <= 1e-9
        np.testing.assert_array_equal(seen[-1], first.x)
        np.testing.assert_array_equal(first.columns[1].x, first.x[:, 1])
        assert solver.solve(b, x0=first.x).iterations == 0
        solver.update(waves.real + 5 * sparse.eye_array(ROWS))
        assert true_residual(waves.real + 5 * sparse.eye_array(ROWS), solver.solve(b.real).x, b.real) <= 1e-9


def test_a_real_matrix_gives_what_its_vectors_are(true_residual):
    A, b = Poisson(4, 3, 2), random_complex(24)
    with prepare(A, {"type": "CG"}, rtol=1e-5, tiles=2) as solver:
        assert true_residual(A.tocsr(), solver.solve(b).x, b) <= 1e-5
        assert solver.solve(b.real).x.dtype == np.float64


def test_products_and_their_adjoints(general):
    v = random_complex(ROWS)
    with prepare(general, "spmv", tiles=2, partition=np.arange(ROWS) % 2) as product:
        np.testing.assert_allclose(product.as_operator() @ v, general @ v)
        np.testing.assert_allclose(product.as_operator().H @ v, general.T.conj() @ v)


def test_from_files_to_a_file(ipusim, waves, tmp_path, true_residual):
    b = random_complex(ROWS)
    io.mmwrite(tmp_path / "A.mtx", waves)
    np.save(tmp_path / "b.npy", b)
    files = ["-m", tmp_path / "A.mtx", "--rhs", tmp_path / "b.npy", "--solution", tmp_path / "x.mtx"]
    _, out, _ = ipusim("solve", *files, "-t", 4, "--json")
    assert json.loads(out)["converged"]
    assert true_residual(waves, io.mmread(tmp_path / "x.mtx").ravel(), b) <= 1e-9


def test_mistakes_are_named(waves):
    with pytest.raises(InputError, match="Zero pivot in row 2 "):
        solve(np.diag([1j, 0, 1]), 1, {"type": "Jacobi"}, tiles=1)
    with pytest.raises(InputError, match="measured in L2"):
        solve(waves, 1, {"type": "COCG", "norm": "L1"})
    with pytest.raises(InputError, match="COCG at 'solver' is for a complex system"):
        solve(waves.real, 1, {"type": "COCG"})
    with pytest.raises(InputError, match="Prepare a complex matrix"):
        prepare(waves.real, "mpir").update(waves)
