"""Windows are as long as keeps a run both prompt and efficient, and where they end changes no result."""

import itertools
import threading
from unittest import mock

import numpy as np
import pytest
from busy import assert_same_result, busy_program, printed
from threaded import threaded_nodes

import ipusim as ipu
from ipusim.backends.interface import Backend
from ipusim.runtime.checkpoints.archive import Manifest
from ipusim.runtime.pace import Pace
from ipusim.runtime.team import Team


def settled(pace, superstep_seconds, overhead):
    """The working time of a window, after ten on an imagined clock."""
    for _ in range(10):
        working = pace.supersteps * superstep_seconds
        pace.learn(pace.supersteps, working, working + overhead)
    return pace.supersteps * superstep_seconds


@pytest.mark.parametrize("superstep_seconds", [1e-6, 1e-3, 0.05])
def test_windows_grow_until_issuing_them_costs_little(superstep_seconds):
    pace = Pace(0.25, None)
    assert settled(pace, superstep_seconds, overhead=1e-3) == pytest.approx(0.25, rel=0.25)
    assert 0.3 / settled(pace, superstep_seconds, overhead=0.3) < 0.06
    assert settled(pace, superstep_seconds, overhead=30) <= 10
    assert settled(pace, superstep_seconds, overhead=1e-3) == pytest.approx(0.25, rel=0.25)


def test_neither_a_hiccup_nor_a_callback_changes_the_window():
    pace = Pace(0.25, None)
    settled(pace, 2**-10, overhead=0)
    pace.learn(256, 0.25, elapsed=5)
    pace.learn(2, 2**-9, elapsed=2**-9)
    assert (pace.supersteps, pace.time_limit) == (256, 0.5)


def test_a_fixed_window_stays_and_is_never_cut():
    pace = Pace(0.25, 7)
    assert settled(pace, 1, overhead=3) == 7 and pace.time_limit is None


@ipu.codelet
def slowly(x: ipu.InOut):
    print(x[0])


def test_progress_and_checkpoints_go_on_when_supersteps_turn_slow(tmp_path, monkeypatch):
    """A slow superstep here is one that lasts until its window's time is up."""
    with ipu.Program(1) as program:
        x = ipu.tensor(np.zeros(1, np.float32))
        with ipu.repeat(50_000):
            x += 1
        with ipu.repeat(8):
            slowly(x)
    time_is_up = threading.Event()
    release = Team.release

    def release_and_tell(team, stop):
        release(team, stop)
        time_is_up.set()

    def last_until_time_is_up(*_):
        time_is_up.wait(10)

    def note(supersteps, stage):
        time_is_up.clear()
        seen.append(supersteps)
        assert Manifest.read(tmp_path / "checkpoint.zip").superstep == supersteps

    seen = []
    monkeypatch.setattr(Team, "release", release_and_tell)
    monkeypatch.setattr(Backend, "print", last_until_time_is_up)
    monkeypatch.setattr("ipusim.runtime.controller.WINDOW_SECONDS", 0.02)
    monkeypatch.setattr("ipusim.runtime.pace._MAX_SECONDS", 0.02)
    result = ipu.run(program, progress=note, checkpoint=tmp_path, checkpoint_every=0)
    # A cut lets the groups go on for one superstep more.
    slow = [result.supersteps - 8, *(supersteps for supersteps in seen if supersteps > result.supersteps - 8)]
    assert slow[-1] == result.supersteps and np.diff(slow).max() <= 2


@pytest.mark.parametrize("groups_per_node", [[1], [3], [2, 1, 2]])
def test_windows_that_are_cut_anywhere_change_nothing(groups_per_node):
    whole, cut = busy_program(3), busy_program(3)
    with printed() as expected_lines:
        expected = ipu.run(whole.program, whole.inputs)
    limits = itertools.cycle(np.random.default_rng(0).uniform(0, 2e-3, 50))
    with (
        mock.patch.object(Pace, "time_limit", mock.PropertyMock(side_effect=limits)),
        mock.patch.object(Team, "release", autospec=True, side_effect=Team.release) as release,
        threaded_nodes(groups_per_node),
        printed() as lines,
    ):
        result = ipu.run(cut.program, cut.inputs)
    assert release.called
    assert_same_result(result, expected)
    assert lines == expected_lines
    np.testing.assert_equal(cut.heard, whole.heard)
