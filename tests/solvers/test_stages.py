"""The set-up in stages, with blocks so small that these matrices have many."""

import numpy as np
import pyarrow as pa
import pytest
from harness import assert_same_bits, examples
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from scipy import sparse

import ipusim as ipu
from ipusim.errors import InputError
from ipusim.runtime.stages import THREADS, Threads
from ipusim.solvers import Matrix, Poisson, RowSource, prepare, solve
from ipusim.solvers.files import read_matrix
from ipusim.solvers.methods.multigrid.scalar.aggregation import aggregate
from ipusim.solvers.methods.multigrid.scalar.level import Level
from ipusim.solvers.methods.multigrid.scalar.spectrum import spectral_radius
from ipusim.solvers.methods.multigrid.scalar.transfer import Tentative, prolongation, restriction_and_coarse
from ipusim.solvers.problems import blocks, sources
from ipusim.solvers.problems.residuals import residual_of
from ipusim.solvers.problems.row_sizes import row_size_exponents
from ipusim.solvers.problems.scaling import equilibration, uniform_scaling
from ipusim.solvers.tiling import long_rows, splitting
from ipusim.solvers.tiling.distribution import Distribution
from ipusim.solvers.tiling.schedule import level_schedule
from ipusim.solvers.tiling.slabs import Slabs
from ipusim.solvers.tiling.tiled import TiledCsr


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCK_ENTRIES", 1500)
    monkeypatch.setattr(sources, "MAX_GATHERED_ENTRIES", 0)


def uneven(rows, seed):
    rng = np.random.default_rng(seed)
    A = sparse.random_array((rows, rows), density=min(4 / rows, 1), rng=rng) + sparse.eye_array(rows)
    return sparse.csr_array(sparse.diags_array(10 ** rng.uniform(-6, 6, rows)) @ A).sorted_indices()


def diffusion_with_jumps(side):
    """Symmetric, with weak couplings."""
    couplings = sparse.triu(Poisson(side, side, side).tocsr(), 1).tocsr()
    couplings.data *= 10 ** np.random.default_rng(0).uniform(-1, 1, couplings.nnz)
    couplings = couplings + couplings.T
    return sparse.csr_array(couplings + sparse.diags_array(0.01 - couplings.sum(axis=1))).sorted_indices()


def all_of_the_set_up(A, owners, tiles):
    scaling = equilibration(A)
    tiled = TiledCsr(A, Distribution.for_matrix(A, owners, tiles))
    patterns, values = tiled.patterns, tiled.values()
    schedule = level_schedule(patterns)
    rows = [patterns.local, patterns.boundary, schedule.lower, schedule.upper]
    halo = patterns.halo_blocks
    cells = [
        cell for start, length in zip(halo.source, halo.length, strict=True) for cell in range(start, start + length)
    ]
    return [
        *(scaling.rows, scaling.columns, uniform_scaling(A).rows, row_size_exponents(A), tiled.distribution.order),
        *(values.diagonal, values.local, values.boundary, patterns.boundary_rows, patterns.ranks, cells),
        *(schedule.order.data, schedule.level_starts.data, schedule.lower_lengths.data),
        *(array for each in rows for array in (each.columns, each.local_starts().data, each.entry_counts)),
    ]


@examples(25)
@given(st.integers(1, 80), st.integers(1, 30), st.integers(5, 60), st.integers(0, 99))
def test_scaling_and_layout_do_not_depend_on_the_blocks(rows, tiles, entries, seed):
    A = uneven(rows, seed)
    owners = np.random.default_rng(seed).integers(tiles, size=rows)
    in_one = all_of_the_set_up(A, owners, tiles)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "MAX_BLOCK_ENTRIES", entries)
        in_many = all_of_the_set_up(A, owners, tiles)
    for one, many in zip(in_one, in_many, strict=True):
        assert np.array_equal(one, many)


def test_a_residual_in_blocks_bounds_that_of_numpy(small_blocks):
    A = uneven(2000, 1)
    x, b = np.random.default_rng(0).standard_normal((2, 2000))
    sizes = row_size_exponents(A)
    residual = residual_of(A, x, b, sizes)
    assert blocks.blocks_of(A).count > 4
    for order in (1, 2, np.inf):
        for scaled, factors in ((False, 1), (True, 2.0**-sizes)):
            expected = np.linalg.norm(factors * (b - A @ x), order) / np.linalg.norm(factors * b, order)
            assert residual.relative(order, scaled) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("A", [Poisson(11, 10, 9).tocsr(), diffusion_with_jumps(10)], ids=["Poisson", "jumps"])
def test_a_level_built_in_slabs_has_the_galerkin_product_and_a_close_bound(A, small_blocks):
    distribution = Distribution.for_matrix(A, np.arange(A.shape[0]) * 16 // A.shape[0], 16)
    places = distribution.places(THREADS)
    level = Level.load(0, Slabs.of(blocks.blocks_of(A), places, places), None)
    stored = A[distribution.order][:, distribution.order].toarray()
    radius = spectral_radius(level)
    T = Tentative.of(level, aggregate(level, 0.25)[0])
    P = prolongation(level, T, radius)
    R, coarse = (
        each.run("", THREADS).tocsr().toarray() for each in restriction_and_coarse(level, P, keeps_zeros=False)
    )
    P = P.tocsr().toarray()

    assert level.slabs.count > 2 and 3 * P.shape[1] < P.shape[0]
    roots = np.sqrt(stored.diagonal())
    assert 1 <= radius / np.linalg.eigvalsh(stored / np.outer(roots, roots)).max() <= 1.1
    assert np.array_equal(R, P.T)
    np.testing.assert_allclose(coarse, P.T @ stored @ P, atol=1e-12)
    # T gives the constant vector exactly, and smoothing it with F is the same as with A.
    smoothed = 1 - 4 / 3 * 1.1 / radius * stored.sum(axis=1) / stored.diagonal()
    np.testing.assert_allclose(P @ T.sizes, smoothed, atol=1e-12)


def test_multigrid_in_slabs_needs_about_as_many_iterations(monkeypatch):
    A = Poisson(20, 20, 20)
    in_one = solve(A, config="mpir-amg", tiles=64)
    monkeypatch.setattr(blocks, "MAX_BLOCK_ENTRIES", 8000)
    in_many = solve(A, config="mpir-amg", tiles=64)
    assert in_many.cycles != in_one.cycles
    assert in_many.krylov_iterations <= in_one.krylov_iterations + 2
    np.testing.assert_allclose(in_many.x, 1, atol=1e-7)


def write_parquet(path, A, first_index=0, shuffled=False, **changes):
    entries = A.tocoo()
    # Each value is listed as two halves.
    columns = {"row": entries.row + first_index, "col": entries.col + first_index, "value": entries.data / 2}
    order = np.repeat(np.arange(A.nnz), 2)
    order = np.random.default_rng(0).permutation(order) if shuffled else order
    table = {name: changes.get(name, lambda same: same)(column[order]) for name, column in columns.items()}
    parquet.write_table(pa.table(table), path, row_group_size=701)
    return path


@pytest.mark.parametrize(("first_index", "shuffled"), [(0, False), (1, True)])
def test_parquet_by_row_groups_is_the_matrix_of_the_whole_file(first_index, shuffled, small_blocks, tmp_path):
    A = uneven(1000, 2)
    path = write_parquet(tmp_path / "A.parquet", A, first_index, shuffled)
    in_blocks, name = sources.large_matrix(path, None, lambda _: THREADS)
    assert name == "A" and in_blocks.count > 4 and in_blocks.nnz == A.nnz
    assert (in_blocks.tocsr() != A).nnz == 0 == (read_matrix(path) != A).nnz


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("value", np.nan, "line 5001: the value is non-finite"), ("row", 0.5, "line 5001: the row index is 0.5")],
)
def test_a_bad_record_in_a_row_group_is_named(column, value, message, small_blocks, tmp_path):
    def spoil(values):
        return np.where(np.arange(len(values)) == 5000, value, values)

    with pytest.raises(InputError, match=message):
        solve(write_parquet(tmp_path / "A.parquet", uneven(1000, 2), **{column: spoil}))


@pytest.mark.parametrize("config", [None, "mpir-amg", "spmv"])
def test_a_function_and_a_file_in_blocks_solve_as_the_whole_matrix_does(config, small_blocks, tmp_path):
    A = diffusion_with_jumps(10)
    asked = []

    def rows(start, stop):
        asked.append(stop - start)
        return A[start:stop]

    whole = solve(A, config=config, tiles=12, partition="blocks")
    for source in (RowSource(1000, rows), write_parquet(tmp_path / "A.parquet", A)):
        result = solve(source, config=config, tiles=12, partition="blocks")
        assert_same_bits(result.x, whole.x)
        assert result.cycles == whole.cycles
    assert max(asked) <= 250


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda start, stop: np.ones((stop - start, 5)), r"has shape \(\d+, 5\), but must have \(\d+, 100\)"),
        (lambda start, stop: np.full((stop - start, 100), np.inf), "rows 50 to 99.*non-finite"),
        (lambda start, stop: np.zeros((stop - start, 100)), "gives no entries"),
        (lambda start, stop: None, "expected real numbers"),
    ],
)
def test_what_is_wrong_with_a_function_is_named(function, message):
    with pytest.raises(InputError, match=message):
        solve(RowSource(100, function))


def test_a_dense_row_in_the_middle_does_not_stand_for_all():
    A = sparse.eye_array(1000, format="lil")
    A[500] = 1
    assert RowSource(1000, lambda start, stop: A[start:stop]).estimate_entries() == A.nnz


def test_new_values_may_come_from_a_function_or_a_file(small_blocks, tmp_path):
    A = diffusion_with_jumps(7)
    doubled = RowSource(343, lambda start, stop: 2 * A[start:stop])
    with prepare(RowSource(343, lambda start, stop: A[start:stop]), "spmv", tiles=3) as prepared:
        for source, factor in ((doubled, 2), (write_parquet(tmp_path / "A.parquet", 3 * A), 3)):
            prepared.update(source)
            np.testing.assert_allclose(prepared.solve(np.eye(343)[0]).x, factor * A.toarray()[0], rtol=1e-6)


def test_a_task_does_not_read_another_file_of_the_same_size(small_blocks, tmp_path):
    A = Poisson(6, 6, 6).tocsr()
    path = write_parquet(tmp_path / "A.parquet", A)
    own = path.read_bytes()
    other = write_parquet(tmp_path / "other.parquet", 2 * A).read_bytes()

    class OnAnotherNode(Threads):
        def run(self, name, work, count):
            path.write_bytes(other)
            results = super().run(name, work, count)
            path.write_bytes(own)
            return results

    in_blocks, _ = sources.large_matrix(path, None, lambda _: OnAnotherNode())
    assert len(other) == len(own) and (in_blocks.tocsr() != A).nnz == 0


def test_a_function_for_more_than_the_hosts_hold_is_refused_at_once():
    rows = 2**31 - 1

    def wide_band(start, stop):
        columns = np.tile(np.arange(10_000), stop - start)
        return sparse.csr_array((columns + 1.0, columns, np.arange(stop - start + 1) * 10_000), (stop - start, rows))

    with pytest.raises(InputError, match="GiB on the hosts"):
        solve(RowSource(rows, wide_band), runtime="inline")


def with_hubs(rows, hubs, seed):
    rng = np.random.default_rng(seed)
    A = (sparse.random_array((rows, rows), density=2 / rows, rng=rng) + rows * sparse.eye_array(rows)).toarray()
    chosen = rng.choice(rows, hubs, replace=False)
    A[chosen] += rng.standard_normal((hubs, rows)) * (rng.random((hubs, rows)) < 0.8)
    A[:, chosen[0]] += 1
    return sparse.csr_array(A)


@examples(8, shrink=False)
@given(st.integers(30, 60), st.integers(1, 5), st.integers(2, 40), st.integers(0, 99))
def test_matrices_with_rows_in_pieces_behave_like_the_whole(rows, hubs, tiles, seed):
    A = with_hubs(rows, hubs, seed)
    rng = np.random.default_rng(seed)
    x, v = rng.standard_normal((rows, 2)), rng.standard_normal(rows)
    with pytest.MonkeyPatch.context() as patch, ipu.Program(tiles=tiles) as program:
        patch.setattr(blocks, "MAX_BLOCK_ENTRIES", 100)
        for module in (long_rows, splitting):
            patch.setattr(module, "MAX_HALO_ENTRIES", 6)
        M = Matrix.from_host(A, partition=rng.integers(tiles, size=rows), changeable=True)
        factors, weights = M.distribute(x, ipu.float64), M.distribute(v, ipu.float64)
        ipu.output("product", M.collect(M @ factors))
        M.set_entries(M.entries(ipu.float64) * M.by_row(weights) * M.by_column(weights + 1))
        ipu.output("transposed", M.collect(M.T @ factors))
    result = ipu.run(program, checks=seed % 2 == 0)
    assert M.patterns.long_rows
    np.testing.assert_allclose(result["product"], A @ x, atol=1e-10)
    np.testing.assert_allclose(result["transposed"], (v[:, None] * A.toarray() * (v + 1)).T @ x, atol=1e-10)


@pytest.mark.parametrize("config", [None, {"type": "GaussSeidel", "relTolerance": 1e-5, "maxIterations": 100}])
def test_a_row_longer_than_a_tile_could_hold_is_solved(config):
    rows = 100_000
    A = sparse.lil_array(sparse.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(rows, rows)))
    A[0] = np.concatenate([[4], np.full(rows - 1, 1 / rows)])
    planted = np.random.default_rng(0).uniform(1, 2, rows)
    result = solve(A, A @ planted, config, tiles=64)
    np.testing.assert_allclose(result.x, planted, rtol=1e-3)
