"""A team of nodes ends each window together, however it is cut short, and waits for no member for ever."""

import errno
import itertools
import os
from concurrent.futures import Future
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from busy import assert_same_result, busy_program, printed
from threaded import threaded_nodes

import ipusim as ipu
from ipusim.errors import LostError
from ipusim.runtime import group, members, team
from ipusim.runtime.brake import Brake
from ipusim.runtime.checkpoints.parts import write_part_file
from ipusim.runtime.exchange import linking
from ipusim.runtime.pace import Pace
from ipusim.solvers import Poisson

# Windows are cut before they have reached any group, on their way, and near their end.
TIME_LIMITS = (0, 1e-4, 3e-4, 1e-3, 3e-3)


@pytest.fixture
def cuts():
    """Gives the mock that counts them."""
    limits = itertools.cycle(TIME_LIMITS)
    with (
        mock.patch.object(Pace, "time_limit", property(lambda _: next(limits) + 1e-6)),
        mock.patch.object(Brake, "release", autospec=True, side_effect=Brake.release) as release,
    ):
        yield release


def test_windows_that_are_cut_short_change_nothing(cuts):
    def solve():
        result = ipu.solve(Poisson(8, 8, 8), config="mpir", tiles=8)
        return result.x.tobytes(), result.cycles, result.history

    expected = solve()
    cuts.reset_mock()
    with threaded_nodes([2, 1, 2]):
        assert solve() == expected
    assert cuts.called


def test_groups_agree_on_the_end_when_a_cut_overtakes_one_and_an_earlier_cut_lies_ahead():
    early, late = Brake(), Brake()
    for brake in (early, late):
        brake.open(40, 9)
        brake.hold()
        brake.release(50)
    early.open(49, 100)
    for brake in (early, late):
        brake.hold()
        brake.release(51)
    late.open(49, 100)
    assert early.limit == late.limit == 50


@ipu.codelet
def overrun(x: ipu.In, tile: int):
    print("before", ipu.tile_id())
    if ipu.tile_id() == tile:
        print(x[len(x)])


@pytest.mark.parametrize(("tile", "path"), [(0, "sockets"), (3, "sockets"), (2, "messages")])
def test_a_codelets_error_ends_the_waits_of_all_other_groups(monkeypatch, tile, path):
    if path == "messages":
        monkeypatch.setattr(linking, "listen", mock.Mock(side_effect=linking.LinkError("no port is free")))
    monkeypatch.setattr(team, "_GRACE_SECONDS", 0.05)
    monkeypatch.setattr(members, "_TICK_SECONDS", 0.05)
    with ipu.Program(4) as program:
        x = ipu.tensor(np.arange(8.0), name="x")
        overrun(x, tile)
        ipu.output("sum", x.sum())
    with printed(), threaded_nodes([2, 2]), pytest.raises(ipu.CodeletError, match=f"on tile {tile}: index 2"):
        ipu.run(program)


def fail_to_save_on_second_node(monkeypatch, codes):
    """Its attempts fail with these error numbers in turn, and succeed once they have run out."""

    def write(folder, tiles, parts):
        if tiles.start == 8 and (code := next(codes, None)):
            raise OSError(code, os.strerror(code))
        return write_part_file(folder, tiles, parts)

    monkeypatch.setattr(group, "write_part_file", write)


@pytest.mark.parametrize("code", [None, errno.ENOENT, errno.EROFS], ids=["shared", "absent", "read-only"])
def test_a_checkpoint_is_written_by_the_nodes_or_else_by_the_driver(tmp_path, monkeypatch, code):
    fail_to_save_on_second_node(monkeypatch, itertools.repeat(code))
    shared = code is None
    busy = busy_program(2)
    with printed() as lines:
        expected = ipu.run(busy.program, busy.inputs)
        busy.heard.clear()
        with threaded_nodes([2, 1]), ipu.Session(busy.program, checkpoint=tmp_path, checkpoint_every=0) as session:
            session.start(busy.inputs)
            session.step(4)
        assert len(list(tmp_path.glob("parts-*/*"))) == 3 * shared
        with threaded_nodes([1, 1, 3]):
            assert_same_result(ipu.run(busy.program, busy.inputs, resume=tmp_path), expected)
    assert sum("pass through the driver" in line for line in lines) == (not shared)


def test_the_nodes_go_on_saving_after_their_disk_was_full(tmp_path, monkeypatch):
    busy = busy_program(2)
    options = {"checkpoint": tmp_path, "checkpoint_every": 0}
    with printed() as lines, threaded_nodes([2, 1]), ipu.Session(busy.program, **options) as session:
        session.start(busy.inputs)
        fail_to_save_on_second_node(monkeypatch, iter([errno.ENOSPC]))
        session.step(2)
        session.step(2)
    assert sum("No space left" in line for line in lines) == 1
    assert len(list(tmp_path.glob("parts-*/*"))) == 3


class Pinged(SimpleNamespace):
    """A busy member whose pings have these `outcomes` in turn. Its call ends once they have run out."""

    label = "The member"
    __hash__ = object.__hash__

    def ping(self):
        ping = Future()
        match next(self.outcomes, "last"):
            case "answered":
                ping.set_result(None)
            case "failed":
                ping.set_exception(LostError("The connection was refused."))
            case "last":
                self.call.set_result("done")
        return ping


def gather_with_pings(outcomes):
    member = Pinged(call=Future(), outcomes=iter(outcomes))
    with mock.patch.object(members, "_TICK_SECONDS", 1e-3):
        return members.gather([member], [member.call], patience=3)


@pytest.mark.parametrize("outcome", ["unanswered", "failed"])
def test_a_member_that_answers_no_ping_is_lost(outcome):
    with pytest.raises(LostError, match="The member was lost: it has not answered"):
        gather_with_pings([outcome] * 10)


def test_a_member_that_answers_now_and_then_may_work_for_any_time():
    assert gather_with_pings(["failed", "answered"] * 10) == ["done"]
