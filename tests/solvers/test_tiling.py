"""The host-side layouts, checked by multiplying with them in NumPy, tile by tile."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from ipusim.errors import InputError, RunError
from ipusim.ir.layout import expand_ranges, offsets_of
from ipusim.ir.sources import PatternSource, Ragged
from ipusim.solvers.tiling import metis, partition
from ipusim.solvers.tiling.boxes import first_release_boxes
from ipusim.solvers.tiling.distribution import Distribution
from ipusim.solvers.tiling.grid import Grid
from ipusim.solvers.tiling.partition import checked_owners, partition_rows, score_partition
from ipusim.solvers.tiling.schedule import level_schedule
from ipusim.solvers.tiling.splitting import SplitMatrix

quick = settings(max_examples=30)


def laplacian(nz, ny, nx):
    z, y, x = (sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n)) for n in (nz, ny, nx))
    A = sparse.csr_array(sparse.kronsum(sparse.kronsum(x, y), z))
    A.eliminate_zeros()
    return A


def on_tiles(patterns, ragged):
    counts = patterns.on_tiles(ragged.counts)
    data = ragged.data
    if patterns.pattern_of_tile is not None:
        data = np.empty(counts.sum(), data.dtype)
        PatternSource(ragged, patterns.pattern_of_tile).fill(range(len(counts)), data)
    return np.split(data, offsets_of(counts)[1:-1])


def product(patterns, values, x, column_counts):
    blocks, halo_counts = patterns.halo_blocks, patterns.on_tiles(patterns.halo_counts)
    halo = np.full(halo_counts.sum(), np.nan)
    halo[expand_ranges(blocks.target, blocks.length)] = x[expand_ranges(blocks.source, blocks.length)]
    xs, halos = (np.split(v, offsets_of(counts)[1:-1]) for v, counts in ((x, column_counts), (halo, halo_counts)))
    ys = [np.zeros(count) for count in patterns.on_tiles(patterns.local.counts)]
    targets = on_tiles(patterns, Ragged(patterns.boundary_rows, patterns.boundary.counts))
    for part, data, vectors in ((patterns.local, values.local, xs), (patterns.boundary, values.boundary, halos)):
        arrays = (part.per_entry(data), part.per_entry(part.columns), part.local_starts())
        for tile, (v, columns, starts) in enumerate(zip(*(on_tiles(patterns, a) for a in arrays), strict=True)):
            for k in range(len(starts) - 1):
                row = slice(starts[k], starts[k + 1])
                ys[tile][k if part is patterns.local else targets[tile][k]] += v[row] @ vectors[tile][columns[row]]
    diagonal = (
        0 if values.diagonal is None else np.concatenate(on_tiles(patterns, patterns.per_row(values.diagonal))) * x
    )
    return np.concatenate(ys) + diagonal


def random_matrix(rng, rows, columns):
    return sparse.random_array((rows, columns), density=min(4 / columns, 1), rng=rng, format="csr").sorted_indices()


@quick
@given(st.tuples(*[st.integers(1, 9)] * 3), st.integers(1, 130), st.integers(1, 40))
def test_grid_is_the_poisson_matrix(shape, tiles, tiles_per_ipu):
    grid, A = Grid(shape, tiles, tiles_per_ipu), laplacian(*shape)
    order, counts = grid.order(), grid.patterns.on_tiles(grid.patterns.local.counts)
    x = np.random.default_rng(0).standard_normal(A.shape[0])
    assert sorted(order) == list(range(len(x)))
    np.testing.assert_allclose(product(grid.patterns, grid.values(), x[order], counts), (A @ x)[order], atol=1e-12)
    distribution = Distribution(order, counts)
    ranks = np.concatenate(on_tiles(grid.patterns, grid.patterns.per_row(grid.patterns.ranks)))
    assert np.array_equal(ranks, distribution.ranks())
    assert score_partition(grid.patterns, tiles_per_ipu) == score_partition(
        SplitMatrix(A, distribution).patterns, tiles_per_ipu
    )


@quick
@given(st.integers(1, 60), st.integers(1, 60), st.integers(1, 70), st.integers(0, 99))
def test_split_matrices_multiply_like_the_whole(rows, columns, tiles, seed):
    rng = np.random.default_rng(seed)
    A, R = random_matrix(rng, columns, columns), random_matrix(rng, rows, columns)
    fine = Distribution.for_matrix(A, rng.integers(tiles, size=columns), tiles)
    coarse = Distribution.for_matrix(random_matrix(rng, rows, rows), rng.integers(tiles, size=rows), tiles)
    x = rng.standard_normal(columns)
    for M, split, order in ((A, SplitMatrix(A, fine), fine.order), (R, SplitMatrix(R, coarse, fine), coarse.order)):
        y = product(split.patterns, split.values(M), x[fine.order], fine.counts)
        np.testing.assert_allclose(y, (M @ x)[order], atol=1e-12)


@quick
@given(st.integers(1, 80), st.integers(1, 6), st.integers(0, 99))
def test_levels_keep_the_users_order_of_coupled_rows(rows, tiles, seed):
    rng = np.random.default_rng(seed)
    A = random_matrix(rng, rows, rows)
    distribution = Distribution.for_matrix(A, rng.integers(tiles, size=rows), tiles)
    patterns = SplitMatrix(A, distribution).patterns
    schedule = level_schedule(patterns)
    level = np.full(rows, -1)
    users_rows = on_tiles(patterns, patterns.per_row(distribution.order))
    for users, order, starts in zip(
        users_rows, on_tiles(patterns, schedule.order), on_tiles(patterns, schedule.level_starts), strict=True
    ):
        level[users[order]] = np.repeat(np.arange(len(starts))[:-1], np.diff(starts))
    i, j = A.nonzero()
    together = distribution.owners[i] == distribution.owners[j]
    assert level.min() == 0
    assert np.array_equal(np.sign(level[i] - level[j])[together], np.sign(i - j)[together])


@quick
@given(st.integers(1, 400), st.integers(1, 90), st.integers(2, 50), st.sampled_from(partition.METHODS))
def test_every_row_gets_a_tile_and_the_score_counts_crossings(rows, tiles, tiles_per_ipu, method):
    A = random_matrix(np.random.default_rng(rows), rows, rows)
    owners = partition_rows(A, method, tiles, tiles_per_ipu)
    assert owners.shape == (rows,) and 0 <= owners.min() and owners.max() < tiles
    score = score_partition(SplitMatrix(A, Distribution.for_matrix(A, owners, tiles)).patterns, tiles_per_ipu)
    cells = {(owners[i], j) for i, j in zip(*A.nonzero(), strict=True) if owners[i] != owners[j]}
    assert score.halo_values == len(cells)
    assert score.inter_ipu_values == sum(tile // tiles_per_ipu != owners[j] // tiles_per_ipu for tile, j in cells)
    assert score.tiles_used >= 0.8 * min(rows, tiles)


def test_neighbours_share_an_ipu():
    A = laplacian(16, 16, 16)
    owners = partition_rows(A, "metis", 64, 8)
    by_metis = score_partition(SplitMatrix(A, Distribution.for_matrix(A, owners, 64)).patterns, 8)
    three_planes = 3 * 2 * 16 * 16
    assert score_partition(Grid((16, 16, 16), 64, 8, first_release_boxes).patterns, 8).inter_ipu_values == three_planes
    # Eight IPUs are a ladder of four rungs, and so are the bricks: no halo then takes more than one link.
    assert score_partition(Grid((16, 16, 16), 64, 8).patterns, 8).inter_ipu_values == (3 + 1) * 2 * 16 * 16
    assert by_metis.inter_ipu_values < 1.3 * three_planes and by_metis.imbalance < 1.1


def test_separators_travel_in_blocks():
    A = laplacian(24, 24, 24)
    patterns = SplitMatrix(A, Distribution.for_matrix(A, partition_rows(A, "metis", 8, 1472), 8)).patterns
    assert patterns.halo_blocks.length.mean() > 20


def test_a_huge_grid_has_few_patterns():
    patterns = Grid((800, 400, 400), 23552, 1472).patterns
    assert len(patterns.local.counts) <= 65
    assert patterns.on_tiles(patterns.local.counts).sum() == 800 * 400 * 400


def test_partitions_are_cached_and_a_damaged_file_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(metis, "_MIN_CACHED_EDGES", 0)
    A = laplacian(6, 6, 6)
    owners = partition_rows(A, "metis", 4, 1472)
    (file,) = tmp_path.glob("ipusim/*/*")
    file.write_bytes(file.read_bytes()[:200])
    assert np.array_equal(partition_rows(A, "metis", 4, 1472), owners)
    monkeypatch.setitem(sys.modules, "pymetis", None)
    assert np.array_equal(partition_rows(A, "metis", 4, 1472), owners)
    with pytest.raises(RunError, match="METIS cannot be loaded.*--partition blocks"):
        partition_rows(A, "metis", 5, 1472)


@pytest.mark.parametrize("wrong", [-1, 2, 0.5])
def test_a_users_partition_is_checked(wrong):
    with pytest.raises(InputError, match="row 1 .* from 0 to 1"):
        checked_owners([0, wrong, 1], 3, 2, "partition")
