"""The default partitioner beside METIS, the placement of parts on IPUs, and the boxes of a grid."""

import ctypes
import pickle
import threading
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial import Delaunay

import ipusim
from ipusim.errors import RunError
from ipusim.ir.layout import offsets_of
from ipusim.machine import Machine
from ipusim.machine.topology import link_seconds
from ipusim.runtime import stages
from ipusim.solvers import Poisson
from ipusim.solvers.problems import blocks
from ipusim.solvers.tiling import graphs, levels, metis_call, multilevel, partition
from ipusim.solvers.tiling.grid import Grid
from ipusim.solvers.tiling.partition import partition_rows
from ipusim.solvers.tiling.placement import ipu_places
from ipusim.solvers.tiling.tiled import first_release_order


def coupled(first, second, rows):
    B = sparse.csr_array((np.ones(len(first)), (first, second)), (rows, rows))
    return sparse.csr_array(B + B.T + 9 * sparse.eye_array(rows)).sorted_indices()


def triangles(rows):
    """Numbered at random."""
    corners = Delaunay(np.random.default_rng(0).random((rows, 2))).simplices
    return coupled(corners.ravel(), np.roll(corners, 1, axis=1).ravel(), rows)


def power_law(rows):
    later = np.repeat(np.arange(1, rows), 2)
    return coupled(later, (later * np.random.default_rng(0).random(len(later)) ** 3).astype(int), rows)


def islands():
    pieces = [Poisson(24, 24, 24).tocsr(), sparse.eye_array(4000), *[Poisson(6, 6, 1).tocsr()] * 100]
    return sparse.csr_array(sparse.block_diag(pieces))


GRAPHS = {
    "cube": lambda: Poisson(28, 28, 28).tocsr(),
    "upwind": lambda: sparse.csr_array(sparse.tril(Poisson(150, 150, 1).tocsr())),
    "triangles": lambda: triangles(20_000),
    "power law": lambda: power_law(20_000),
    "islands": islands,
    "three unknowns a node": lambda: sparse.kron(Poisson(18, 18, 18).tocsr(), np.ones((3, 3)), format="csr"),
}


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(partition, "_MOST_PLAIN_ENTRIES", 0)
    monkeypatch.setattr(blocks, "MAX_BLOCK_ENTRIES", 60_000)


def halo(A, owners):
    rows, columns = A.nonzero()
    crossing = owners[rows] != owners[columns]
    return len(np.unique(owners[rows][crossing] * len(owners) + columns[crossing]))


def imbalance(A, owners, tiles):
    loads = np.bincount(owners, np.diff(A.indptr) + graphs.ROW_WEIGHT, tiles)
    return loads.max() / loads.mean()


@pytest.mark.parametrize("name", GRAPHS)
def test_halos_and_balance_are_close_to_those_of_metis(name, as_if_large):
    A = GRAPHS[name]()
    ours, theirs = (partition_rows(A, method, 30, 8) for method in ("fast", "metis"))
    assert not np.array_equal(ours, theirs)
    assert halo(A, ours) < 1.15 * halo(A, theirs)
    assert imbalance(A, ours, 30) < 1.03 * imbalance(A, theirs, 30)


@pytest.mark.parametrize("name", ["cube", "triangles", "power law"])
def test_hundreds_of_tiles_are_split_in_groups(name, as_if_large):
    A = GRAPHS[name]()
    ours, theirs = (partition_rows(A, method, 300, 1472) for method in ("fast", "metis"))
    assert len(np.unique(ours)) == 300
    assert halo(A, ours) < 1.15 * halo(A, theirs)
    assert imbalance(A, ours, 300) < 1.05 * imbalance(A, theirs, 300)


class Elsewhere(stages.Threads):
    """Makes a stage's calls last to first, and hands on only read-only copies, as other processes do."""

    in_process = False

    def run(self, name, work, count):
        results = [work(number) for number in reversed(range(count))][::-1]
        return [copied(brief) for brief, _ in results], [self.hold(bulk) for _, bulk in results]

    def hold(self, value):
        return stages.Here(copied(value))


def copied(value):
    buffers = []
    pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return pickle.loads(pickled, buffers=map(bytes, buffers))


@pytest.mark.parametrize("name", ["upwind", "triangles", "three unknowns a node"])
def test_the_result_does_not_depend_on_who_does_the_work(name, as_if_large, monkeypatch):
    A = GRAPHS[name]()
    expected = partition_rows(blocks.blocks_of(A, Elsewhere()), "fast-weighted", 24, 6)
    for threads in (1, 5):
        monkeypatch.setattr(stages, "usable_cores", lambda threads=threads: threads)
        assert np.array_equal(partition_rows(A, "fast-weighted", 24, 6), expected)


def test_scattered_blocks_that_are_too_large_to_join_take_turns(as_if_large, monkeypatch):
    monkeypatch.setattr(multilevel, "_MOST_JOINED_EDGES", 0)
    A = GRAPHS["triangles"]()
    owners = partition_rows(A, "fast", 30, 1472)
    assert halo(A, owners) < 1.15 * halo(A, partition_rows(A, "metis", 30, 1472))
    assert imbalance(A, owners, 30) < 1.03


def test_weights_keep_large_entries_within_tiles(as_if_large):
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(150, 150))
    A = sparse.csr_array(sparse.kronsum(line, 1000 * line))
    entries = A.tocoo()

    def dropped(method):
        owners = partition_rows(A, method, 20, 1472)
        return np.abs(entries.data[owners[entries.row] != owners[entries.col]]).sum()

    assert dropped("fast-weighted") < 0.2 * dropped("fast")


@settings(max_examples=40)
@given(st.integers(1, 600), st.floats(0, 5), st.integers(2, 40), st.integers(3, 40), st.booleans(), st.integers(0, 99))
def test_any_graph_goes_through_the_levels(rows, per_row, tiles, tiles_per_ipu, has_hub, seed):
    rng = np.random.default_rng(seed)
    A = sparse.random_array((rows, rows), density=min(per_row / rows, 1), rng=rng, format="lil")
    if has_hub:
        A[seed % rows] = 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "MAX_BLOCK_ENTRIES", 300)
        patch.setattr(partition, "_MOST_PLAIN_ENTRIES", 0)
        patch.setattr(partition, "_FEWEST_ROWS_PER_TILE", 1)
        patch.setattr(levels, "_FEWEST_CLUSTERS", 1)
        patch.setattr(levels, "_CLUSTERS_PER_PART", 2)
        patch.setattr(levels, "_MOST_METIS_PARTS", 6)
        patch.setattr(levels, "_PARTS_PER_GROUP", 5)
        patch.setattr(multilevel, "_MOST_JOINED_EDGES", 1000)
        owners = partition_rows(A.tocsr(), ("fast", "fast-weighted")[seed % 2], tiles, tiles_per_ipu)
    assert owners.shape == (rows,) and 0 <= owners.min() and owners.max() < tiles


@pytest.mark.parametrize("suffix", ["", "-weighted"])
def test_a_small_matrix_on_one_ipu_gets_the_partition_of_metis(suffix):
    A = sparse.random_array((900, 900), density=0.004, rng=np.random.default_rng(0), format="csr")
    assert np.array_equal(partition_rows(A, f"fast{suffix}", 9, 1472), partition_rows(A, f"metis{suffix}", 9, 1472))


def test_metis_gives_the_same_parts_while_another_thread_draws_random_numbers():
    A = triangles(3000)
    expected = partition_rows(A, "metis", 40, 1472)
    # Like Ray's, this thread draws without a turn in Python: it searches a long array with `rand` as the comparison.
    libc = ctypes.CDLL(None)
    done = threading.Event()

    def draw():
        items = ctypes.create_string_buffer(2_000_000)
        count = ctypes.c_size_t(len(items))
        while not done.is_set():
            libc.lfind(items, items, ctypes.byref(count), ctypes.c_size_t(1), libc.rand)

    thread = threading.Thread(target=draw)
    thread.start()
    try:
        disturbed = [partition_rows(A, "metis", 40, 1472) for _ in range(2)]
    finally:
        done.set()
        thread.join()
    assert all(np.array_equal(owners, expected) for owners in disturbed)


def test_a_failure_of_metis_in_its_own_process_is_explained(tmp_path, monkeypatch):
    A = Poisson(6, 6, 6).tocsr()
    expected = partition_rows(A, "metis", 4, 1472)
    monkeypatch.setattr(metis_call, "_EDGES_PER_PROCESS", 0)
    assert np.array_equal(partition_rows(A, "metis", 4, 1472), expected)
    (tmp_path / "pymetis.py").write_text("raise MemoryError('no room')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RunError, match="METIS ended with status 1.*no room.*blocks"):
        partition_rows(A, "metis", 4, 1472)


def test_the_levels_can_be_called_one_by_one():
    edges = sparse.csr_array(Poisson(24, 24, 24).tocsr() < 0, dtype=np.int32)
    weights = np.ones(edges.shape[0], np.int64)
    ipus = levels.split_among_ipus(edges, weights, 28, 8)
    np.testing.assert_allclose(np.bincount(ipus) / len(ipus), np.array([8, 8, 8, 4]) / 28, rtol=0.02)
    owners = np.empty_like(ipus)
    for ipu, tiles in enumerate((8, 8, 8, 4)):
        rows = np.flatnonzero(ipus == ipu)
        owners[rows] = 8 * ipu + levels.split_among_tiles(edges[rows][:, rows], weights[rows], tiles)
    assert np.array_equal(owners, levels.partition_graph(edges, weights, 28, 8))


def test_a_shuffled_ladder_of_parts_is_put_back_along_the_links():
    machine = Machine.load("pod16")
    edges = sparse.csr_array(Poisson(2, 8, 1).tocsr() < 0, dtype=np.int32)
    parts = np.random.default_rng(0).permutation(16)
    first, second = edges.nonzero()

    def seconds(ipus):
        return link_seconds(np.column_stack([ipus[first], ipus[second], 0 * first + 100_000, 0 * first]), machine)

    places = ipu_places(edges, parts, 16 * 1472, 1472)
    assert sorted(places) == list(range(16))
    assert seconds(places[parts]) < 1.05 * seconds(np.arange(16)) < 0.6 * seconds(parts)


@pytest.mark.parametrize("sides", [(64, 32, 32), (60, 35, 20)])
def test_a_product_costs_the_same_however_the_grid_is_turned(sides):
    machine = Machine.load(tiles_per_ipu=8)
    turned = [Poisson(*np.roll(sides, turn).tolist()) for turn in range(3)]
    results = [ipusim.solve(A, config="spmv", tiles=16 * 8, machine=machine, runtime="inline") for A in turned]
    seconds = [result.device_seconds for result in results]
    assert max(seconds) < 1.1 * min(seconds)


@settings(max_examples=30)
@given(st.tuples(*[st.integers(1, 9)] * 3), st.integers(1, 130), st.integers(1, 40), st.data())
def test_rows_and_tiles_of_a_grid_are_found_without_the_whole(shape, tiles, tiles_per_ipu, data):
    grid = Grid(shape, tiles, tiles_per_ipu)
    order = grid.order()
    starts = offsets_of(grid.patterns.on_tiles(grid.patterns.local.counts))
    owners, positions = grid.locate(order)
    assert np.array_equal(owners, np.repeat(np.arange(tiles), np.diff(starts)))
    assert np.array_equal(starts[owners] + positions, np.arange(len(order)))
    within = np.unravel_index(order, shape) - grid.boxes.corners[:, owners]
    assert (within >= 0).all() and (within < grid.boxes.extents[:, owners]).all()
    first, stop = sorted(data.draw(st.integers(0, tiles)) for _ in range(2))
    assert np.array_equal(grid.order(range(first, stop)), order[starts[first] : starts[stop]])


# The checksums come from the first release.
@pytest.mark.parametrize(
    ("sides", "tiles", "tiles_per_ipu", "expected"),
    [((24, 12, 12), 128, 8, 2162976820), ((9, 20, 13), 53, 10, 462453636), ((10, 11, 12), 12, 1472, 2469817546)],
)
def test_the_first_releases_order_of_a_grid_is_still_known(sides, tiles, tiles_per_ipu, expected):
    order = first_release_order(Poisson(*sides), Machine.load(tiles_per_ipu=tiles_per_ipu), tiles).order
    assert zlib.crc32(order.astype("<i8").tobytes()) == expected
