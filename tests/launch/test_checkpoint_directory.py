"""No progress in a checkpoint directory is lost unless the user asks for that, and nothing else piles up there."""

import errno
import json
import os
import shutil
import zipfile
from unittest import mock

import numpy as np
import pytest
from threaded import threaded_nodes

import ipusim as ipu
from ipusim.runtime.checkpoints.archive import Manifest

ONES = {"x": np.ones(4)}
ZEROS = {"x": np.zeros(4)}


@pytest.fixture(scope="module")
def program():
    with ipu.Program(2) as program:
        x = ipu.input("x", 4, mapping=ipu.counts([2, 2]))
        with ipu.repeat(4):
            x *= 0.5
            ipu.record("sum", x.sum())
        ipu.output("x", x)
    return program


@pytest.fixture
def interrupt(program, tmp_path):
    def run_and_stop(supersteps, inputs=ONES, **options):
        with ipu.Session(program, checkpoint=tmp_path, checkpoint_every=0, **options) as session:
            session.start(inputs)
            session.step(supersteps)

    return run_and_stop


@pytest.fixture
def resumed_at(program, tmp_path):
    """The superstep from which a resumed run goes on. It must end with the right answer."""

    def resume(inputs=ONES, place=tmp_path):
        with ipu.Session(program, resume=place) as session:
            session.start(inputs)
            superstep = session.superstep
            np.testing.assert_array_equal(session.finish()["x"], inputs["x"] / 16)
        return superstep

    return resume


@pytest.fixture
def side_files(monkeypatch, tmp_path):
    """All checkpoints now have files beside them. Gives a function that lists the kinds of those that exist."""
    monkeypatch.setattr("ipusim.launch.checkpoints.MAX_INCLUDED_BYTES", 0)
    with threaded_nodes([1, 1]):
        yield lambda: sorted(path.name.partition("-")[0] for path in tmp_path.glob("[op]*-*"))


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def full_disk():
    return mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_fresh_start_on_a_full_disk_changes_nothing(interrupt, resumed_at, side_files, tmp_path, overwrite):
    interrupt(2)
    interrupt(3)
    before = contents(tmp_path)
    with full_disk(), pytest.raises(ipu.RunError, match="No space left.*Make room"):
        interrupt(1, overwrite_checkpoint=overwrite)
    assert contents(tmp_path) == before
    assert resumed_at() == 3


def test_forgetting_to_resume_loses_nothing_however_often(interrupt, resumed_at, capsys):
    for supersteps in (5, 1, 0, 2, 0):
        interrupt(supersteps)
    assert "It can still be resumed" in capsys.readouterr().err
    assert resumed_at() == 5


def test_each_run_finds_its_own_furthest_checkpoint(interrupt, resumed_at, tmp_path):
    for supersteps, inputs in [(2, ZEROS), (4, ONES), (3, ZEROS), (1, ONES)]:
        interrupt(supersteps, inputs)
    assert (resumed_at(ONES), resumed_at(ZEROS)) == (4, 3)
    assert resumed_at(ONES, tmp_path / "checkpoint.zip") == 1


def test_going_on_from_a_kept_checkpoint_keeps_the_others(interrupt, resumed_at, tmp_path):
    interrupt(3)
    interrupt(2, ZEROS)
    interrupt(2, resume=tmp_path)
    assert (resumed_at(ONES), resumed_at(ZEROS)) == (5, 2)


def test_a_session_that_starts_again_keeps_what_it_had_reached(program, resumed_at, tmp_path):
    """As in a notebook, where a cell is interrupted and then run again."""

    def stop(supersteps, stage):
        if supersteps == 3:
            raise KeyboardInterrupt

    options = {"checkpoint": tmp_path, "checkpoint_every": 0, "progress": stop}
    with ipu.Session(program, **options) as session:
        session.start(ONES)
        with pytest.raises(KeyboardInterrupt):
            session.step(3)
        session.start(ONES)
    assert resumed_at() == 3


def test_a_closed_session_does_not_replace_what_another_has_saved_since(program, interrupt, resumed_at, tmp_path):
    with ipu.Session(program, checkpoint=tmp_path) as session:
        session.run(ZEROS)
        session.close()
        interrupt(3)
        session.run(ZEROS)
    assert resumed_at() == 3


@pytest.mark.parametrize("resuming", [False, True])
def test_overwriting_deletes_only_checkpoints(interrupt, side_files, tmp_path, resuming):
    (tmp_path / "notes.zip").write_text("mine")
    for supersteps in (2, 3, 4):
        interrupt(supersteps)
    interrupt(1, overwrite_checkpoint=True, resume=tmp_path if resuming else None)
    assert sorted(path.name for path in tmp_path.glob("[cn]*")) == ["checkpoint.zip", "notes.zip"]
    assert Manifest.read(tmp_path / "checkpoint.zip").superstep == (5 if resuming else 1)
    assert side_files() == ["origin", "parts"]


def test_finished_runs_do_not_pile_up(program, side_files, tmp_path):
    for _ in range(4):
        with ipu.Session(program, checkpoint=tmp_path, checkpoint_every=0) as session:
            session.run(ONES)
            session.run(ZEROS)
    assert sorted(path.name for path in tmp_path.glob("checkpoint*")) == ["checkpoint.previous.zip", "checkpoint.zip"]
    assert side_files() == ["origin", "origin", "parts", "parts"]


@pytest.mark.parametrize("name", ["good.zip", "checkpoint.zip.bak"])
def test_a_copy_of_a_checkpoint_keeps_its_side_files(interrupt, resumed_at, side_files, tmp_path, name):
    interrupt(2)
    shutil.copy(tmp_path / "checkpoint.zip", tmp_path / name)
    interrupt(2, resume=tmp_path)
    assert (resumed_at(), resumed_at(place=tmp_path / name)) == (4, 2)


def test_a_later_releases_checkpoint_keeps_its_side_files(interrupt, side_files, tmp_path):
    interrupt(2)
    theirs = {path: data for path, data in contents(tmp_path).items() if path.name != "checkpoint.zip"}
    with zipfile.ZipFile(tmp_path / "checkpoint.zip", "w") as archive:
        archive.writestr("checkpoint.json", json.dumps({"format": 99, "ipusim": "9.0"}))
    interrupt(3)
    assert theirs.items() <= contents(tmp_path).items()
    assert side_files() == ["origin", "origin", "parts", "parts"]


def test_a_checkpoint_without_its_side_files_is_diagnosed(interrupt, resumed_at, side_files, tmp_path):
    interrupt(2)
    (tmp_path / "elsewhere").mkdir()
    shutil.copy(tmp_path / "checkpoint.zip", tmp_path / "elsewhere")
    with pytest.raises(ipu.InputError, match="is missing. Copy a checkpoint with its whole directory"):
        resumed_at(place=tmp_path / "elsewhere")
