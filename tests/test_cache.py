"""The cache on disk only ever saves time: whatever goes wrong with it, results are right and nothing is left behind."""

import contextlib
import resource
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import ipusim
from ipusim import cache, dsl
from ipusim.cache import cache_folder, cached
from ipusim.solvers.tiling import metis, partition


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def files():
    return [path.name for path in cache_folder().rglob("*") if path.is_file()]


@contextlib.contextmanager
def room_for(size):
    """Files can be made, but writing more than `size` bytes to one fails, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_an_entry_is_made_once_and_again_when_damaged():
    assert cached("things", "key", lambda: b"first") == b"first"
    assert cached("things", "key", lambda: b"second") == b"first"
    entry = cache_folder() / "things" / "key"
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cached("things", "key", lambda: b"third") == b"third"
    assert files() == ["key"]


def test_the_entries_that_were_used_longest_ago_make_room(monkeypatch):
    size = 5000
    monkeypatch.setattr(cache, "MAX_BYTES", 100 * size)
    cached("old things", "unused", lambda: bytes(size))
    cached("old things", "favourite", lambda: b"kept")
    for number in range(400):
        cached("things", str(number), lambda: bytes(size))
        assert cached("old things", "favourite", lambda: b"made again") == b"kept"
        assert len(files()) < 150
    assert "unused" not in files()
    assert {str(number) for number in range(350, 400)} <= set(files())


def test_a_huge_entry_pushes_out_no_other(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 100_000)
    cached("things", "small", lambda: b"kept")
    assert cached("things", "huge", lambda: bytes(99_000)) == bytes(99_000)
    assert files() == ["small"]


@pytest.mark.parametrize("room", [0, 40])
def test_a_full_disk_keeps_the_entries_and_gets_no_drafts(room):
    cached("things", "old", lambda: b"kept")
    with room_for(room):
        made = cached("things", "new", lambda: bytes(100))
    assert made == bytes(100)
    assert files() == ["old"]


def test_an_interrupted_write_leaves_no_draft(monkeypatch):
    def interrupt(*paths):
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        cached("things", "key", lambda: b"content")
    assert files() == []


def test_kernels_and_partitions_are_made_on_a_full_disk(monkeypatch):
    monkeypatch.setattr(metis, "_MIN_CACHED_EDGES", 0)
    chain = sparse.diags_array([1.0, 2.0, 1.0], offsets=[-1, 0, 1], shape=(40, 40), format="csr")
    with ipusim.Program(1) as program:
        dsl.output("y", dsl.tensor(np.int32(1)) + 918_273)
    with room_for(0):
        result = ipusim.run(program, runtime="inline")
        owners = partition.partition_rows(chain, "metis", 2, 2)
    assert result["y"] == 918_274
    assert set(owners) == {0, 1}
    assert {folder.name for folder in cache_folder().iterdir()} == {"kernels", "partitions-1"}
    assert files() == []
