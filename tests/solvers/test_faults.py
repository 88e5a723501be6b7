"""Kinds of fault that users of other solvers have reported, each on a tiny system with a known answer."""

import numpy as np
import pytest
from scipy import sparse

import ipusim
from ipusim.errors import InputError
from ipusim.solvers import NotConvergedError, prepare

T, t = sparse.csr_array([[4.0, -1, 0], [-1, 4, -1], [0, -1, 4]]), np.array([2.0, 4, 10])
ILU = {"type": "ILU"}
NO_DIAGONAL = sparse.csr_array([[0.0, 1, 0], [1, 2, 1], [0, 1, 3]]), [2, 8, 11]
CANCELLING = sparse.csr_array([[1.0, 2, 0], [2, 4, 1], [0, 1, 3]]), [5, 13, 11]
BANNER = "%%MatrixMarket matrix coordinate real "


def solve(A, b, config, tiles=1, **options):
    return ipusim.solve(A, b, config, tiles=tiles, backend="reference", **options)


def krylov(name, tolerance=1e-6, **keys):
    return {"type": name, "relTolerance": tolerance, **keys}


@pytest.mark.parametrize("name", ["CG", "PBiCGStab", "GMRES"])
def test_success_is_not_claimed_from_the_updated_residual(name, true_residual):
    with pytest.raises(NotConvergedError, match="Stagnated") as failure:
        solve(T, [1, 0, 0], krylov(name, 1e-12))
    result = failure.value.result
    assert not result.converged and 1e-8 < result.residual < 3e-7
    assert result.residual == pytest.approx(true_residual(T, result.x, np.array([1, 0, 0])))


def test_refinement_reaches_what_float32_cannot():
    config = krylov("IterativeRefinement", 1e-12, mixedPrecision=True, innerSolver=krylov("CG", 1e-4))
    np.testing.assert_allclose(solve(T, [1, 0, 0], config).x, np.array([15, 4, 1]) / 56, rtol=1e-11)


@pytest.mark.parametrize("config", ["mpir", None, krylov("CG"), krylov("GMRES"), krylov("GaussSeidel")])
def test_nothing_to_do(config):
    with prepare(T, config, tiles=1, backend="reference") as solver:
        for b, x0, expected in (([0, 0, 0], None, [0, 0, 0]), (t, [1, 2, 3], [1, 2, 3]), (0, [1, 2, 3], [0, 0, 0])):
            result = solver.solve(b, x0)
            assert (result.x.tolist(), result.iterations, result.residual, result.history) == (expected, 0, 0, [0])


@pytest.mark.parametrize(("A", "b", "M"), [(2 * np.eye(3), [2, 4, 6], None), (T, t, ILU)])
def test_bicgstab_finishes_in_half_a_step(A, b, M):
    result = solve(A, b, krylov("PBiCGStab", preconditioner=M))
    assert result.iterations == 1
    np.testing.assert_allclose(result.x, [1, 2, 3], rtol=1e-6)


def test_a_real_breakdown_is_reported():
    A, b = [[0, 2], [-2, 0]], [2, 4]
    result = solve(A, b, krylov("PBiCGStab"), check=False)
    assert result.reason == "breakdown" and result.iterations <= 3 and result.x.tolist() == [0, 0]
    np.testing.assert_allclose(solve(A, b, krylov("GMRES")).x, [-2, 1], rtol=1e-6)
    np.testing.assert_allclose(solve(A, b, None).x, [-2, 1], rtol=1e-8)


@pytest.mark.parametrize("config", ["mpir", krylov("PBiCGStab"), krylov("CG", workingType="float64")])
def test_the_scale_of_the_system_does_not_matter(config):
    with prepare(T, config, tiles=2, backend="reference") as solver:
        iterations = solver.solve(t).iterations
        for matrix_scale, scale in ((1, 1e-20), (1, 1e-300), (1, 1e300), (1e-200, 1), (1e200, 1e100)):
            solver.update(matrix_scale * T)
            result = solver.solve(scale * t)
            np.testing.assert_allclose(result.x, scale / matrix_scale * np.array([1, 2, 3]), rtol=1e-5)
            assert abs(result.iterations - iterations) <= (config == "mpir")


@pytest.mark.parametrize("diagonal_based", [False, True])
@pytest.mark.parametrize(("system", "row"), [(NO_DIAGONAL, 1), (CANCELLING, 2)])
def test_a_zero_pivot_is_named_or_a_shift_is_announced(system, row, diagonal_based):
    M = ILU | {"diagonalBased": diagonal_based}
    with pytest.raises(NotConvergedError, match=f"Zero pivot in row {row} ") as failure:
        solve(*system, krylov("GMRES", preconditioner=M))
    assert (failure.value.result.reason, failure.value.result.zero_pivot_row) == ("zero pivot", row - 1)
    result = solve(*system, krylov("GMRES", preconditioner=M | {"pivots": "shifted"}))
    np.testing.assert_allclose(result.x, [1, 2, 3], rtol=1e-4)
    assert "shifted" in result.notes[0]


@pytest.mark.parametrize("name", ["GaussSeidel", "Jacobi", "Chebyshev"])
def test_relaxation_refuses_a_missing_diagonal(name):
    A = sparse.block_diag([T, NO_DIAGONAL[0]])
    with pytest.raises(InputError, match="Zero pivot in row 4 "):
        solve(A, 1, {"type": name}, tiles=3, partition=[2, 0, 2, 1, 0, 1])


def test_unsorted_column_indices():
    A = sparse.csr_array(([-1.0, 4, -1, -1, 4, 4, -1], [1, 0, 2, 0, 1, 2, 1], [0, 2, 5, 7]))
    np.testing.assert_allclose(solve(A, t, ILU).x, [1, 2, 3], rtol=1e-6)
    assert solve(A, [0, 0, 1], ILU).x[2] == pytest.approx(15 / 56)
    assert solve(A, t, {"type": "GaussSeidel", "numFixedIterations": 1}).x.tolist() == [0.5, 1.125, 2.78125]
    assert A.indices.tolist() == [1, 0, 2, 0, 1, 2, 1]


@pytest.mark.parametrize(
    ("text", "b", "expected"),
    [
        (BANNER + "general\n2 2 5\n1 1 1\n2 2 3\n1 2 -1\n1 1 3\n2 1 -1\n", [2, 5], [1, 2]),
        (BANNER + "symmetric\n2 2 3\n1 1 4\n2 1 -1\n2 2 3\n", [2, 5], [1, 2]),
        (
            "  %%MatrixMarket MATRIX Coordinate REAL General\r\n% note\r\n\r\n2 2 2\r\n\r\n 1 1 2.5\r\n2 2 4\r\n\r\n",
            [5, 4],
            [2, 1],
        ),
        (BANNER + "general\n2 2 2\n1 1 2.5D+02\n2 2 4.0d-03\n", [500, 0.012], [2, 3]),
        (BANNER + "general\n2 2 2\n1 1 +2.5\n2 2 +4e+00\n", [5, 4], [2, 1]),
    ],
    ids=["duplicates", "mirrored diagonal", "layout", "Fortran exponents", "plus signs"],
)
def test_the_preconditioner_sees_what_the_file_means(text, b, expected, tmp_path):
    (tmp_path / "a.mtx").write_bytes(text.encode())
    np.testing.assert_allclose(solve(tmp_path / "a.mtx", b, ILU).x, expected, rtol=1e-6)


def test_zero_based_indices_are_refused(tmp_path):
    (tmp_path / "a.mtx").write_text(BANNER + "general\n2 2 2\n0 0 2\n1 1 4\n")
    with pytest.raises(InputError, match=r"line 3.*1"):
        solve(tmp_path / "a.mtx", 1, ILU)


@pytest.mark.parametrize("rows", [4, 40])
def test_a_one_way_graph(rows):
    A, planted = sparse.diags_array([2.0, -1], offsets=[0, 1], shape=(rows, rows)), np.arange(1, rows + 1)
    np.testing.assert_allclose(solve(A, A @ planted, "mpir", tiles=2).x, planted, rtol=1e-7)


@pytest.mark.parametrize("tiles", [1, 2, 3, 4])
def test_few_rows_for_many_tiles(tiles):
    result = solve(T, t, "mpir", tiles=tiles)
    np.testing.assert_allclose(result.x, [1, 2, 3], rtol=1e-8)
    assert result.partition.tiles_used == min(tiles, 3)


def test_a_disconnected_graph():
    pair = [[2, -1], [-1, 2]]
    A = sparse.block_diag([sparse.csr_array(block) for block in (pair, [[5]], pair)])
    np.testing.assert_allclose(solve(A, [0, 3, 15, 3, 6], "mpir", tiles=2).x, [1, 2, 3, 4, 5], rtol=1e-8)
