"""Saving, resuming and recovering, in process. tests/cluster kills real actors and nodes."""

import errno
import functools
import itertools
import json
import os
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from busy import assert_same_result, busy_program, printed
from harness import examples
from hypothesis import given
from hypothesis import strategies as st

import ipusim as ipu
from ipusim.errors import LostError
from ipusim.launch.checkpoints import Checkpoints
from ipusim.launch.engine import Engine
from ipusim.runtime.checkpoints.archive import Checkpoint
from ipusim.runtime.checkpoints.codec import decode, encode, fingerprint
from ipusim.runtime.records import Record
from ipusim.solvers import Poisson

SAMPLE = Path(__file__).with_name("format-1.zip")


def halving(machine="gc200", factor=0.5):
    """format-1.zip is this program's checkpoint after 5 supersteps. Never write that file again."""
    with ipu.Program(2, machine) as program:
        x = ipu.input("x", 4)
        with ipu.repeat(4):
            x *= factor
            ipu.record("sum", x.sum())
        ipu.output("x", x)
    return program


def interrupt(program, inputs, directory, supersteps):
    with ipu.Session(program, checkpoint=directory, checkpoint_every=0) as session:
        session.start(inputs)
        session.step(supersteps)


@functools.cache
def undisturbed():
    busy = busy_program(3)
    with printed() as lines, ipu.Session(busy.program) as session:
        return [session.run(busy.inputs) for _ in range(2)], lines, busy.heard


@examples(12)
@given(st.sets(st.integers(0, 140), min_size=1, max_size=3), st.lists(st.booleans(), min_size=1), st.integers(1, 30))
def test_losses_anywhere_change_nothing_and_repeat_nothing(fatal_calls, saves, stride):
    results, expected_lines, heard = undisturbed()
    busy, calls, call = busy_program(3), itertools.count(), Engine.ask

    def mortal(engine, method, *args):
        answer = call(engine, method, *args)
        if next(calls) in fatal_calls:
            raise LostError("Lost.")
        return answer

    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.object(Engine, "ask", mortal),
        mock.patch.object(Checkpoints, "due", mock.PropertyMock(side_effect=itertools.cycle(saves))),
        printed() as lines,
        ipu.Session(busy.program, checkpoint=directory) as session,
    ):
        for expected in results:
            session.start(busy.inputs)
            while session.step(stride):
                session.read(busy.runs)
            assert_same_result(session.finish(), expected)
    assert [line for line in lines if not line.startswith("Lost.")] == expected_lines
    np.testing.assert_equal(busy.heard, heard)


def test_a_loss_that_keeps_coming_ends_the_run(tmp_path):
    with mock.patch.object(Engine, "ask", side_effect=LostError("Lost.")):
        with pytest.raises(ipu.RunError, match="4 losses since the last checkpoint"):
            ipu.run(halving(), {"x": np.ones(4)}, checkpoint=tmp_path)


@pytest.mark.parametrize("supersteps", [0, 1, 17, 30, 41, 1000])
def test_resumed_run_goes_on_where_it_was(tmp_path, supersteps):
    (expected, _), expected_lines, heard = undisturbed()
    first, second = busy_program(3), busy_program(3)
    with printed() as lines:
        interrupt(first.program, first.inputs, tmp_path, supersteps)
        second.heard += first.heard
        with ipu.Session(second.program, resume=tmp_path) as session:
            session.start(second.inputs)
            assert session.superstep == min(supersteps, expected.supersteps)
            assert_same_result(session.finish(), expected)
            assert_same_result(session.run(second.inputs), undisturbed()[0][1])
    assert lines == expected_lines
    np.testing.assert_equal(second.heard, heard)


def test_a_later_run_is_resumed_when_the_script_gets_there(tmp_path):
    program, inputs = halving(), [{"x": np.full(4, value)} for value in (1, 2, 3)]
    with ipu.Session(program, checkpoint=tmp_path, checkpoint_every=0) as session:
        session.run(inputs[0])
        session.start(inputs[1])
        session.step(3)
    with ipu.Session(program, checkpoint=tmp_path, resume=tmp_path) as session:
        for given_inputs, superstep in zip(inputs, (0, 3, 0), strict=True):
            session.start(given_inputs)
            assert session.superstep == superstep
            np.testing.assert_array_equal(session.finish()["x"], given_inputs["x"] / 16)


def test_solve_resumes_with_its_history_and_record(tmp_path):
    solve = functools.partial(ipu.solve, Poisson(8, 8, 8), config="mpir", tiles=8)
    expected = solve(record=tmp_path / "whole")

    def stop(supersteps, stage):
        if supersteps > expected.supersteps // 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), mock.patch("ipusim.runtime.controller.WINDOW_SECONDS", 1e-3):
        solve(checkpoint=tmp_path, checkpoint_every=0, window=20, progress=stop)
    assert 0 < Checkpoint(tmp_path / "checkpoint.zip").state.position.superstep < expected.supersteps
    result = solve(resume=tmp_path, record=tmp_path / "resumed")
    assert (result.x.tobytes(), result.cycles, result.history) == (
        expected.x.tobytes(),
        expected.cycles,
        expected.history,
    )
    whole, resumed = (Record.load(tmp_path / name) for name in ("whole", "resumed"))
    for table in ("tiles", "residuals"):
        assert resumed[table].equals(whole[table])


def test_checkpoints_of_other_programs_machines_and_data_are_refused(tmp_path):
    ones = {"x": np.ones(4)}
    interrupt(halving(), ones, tmp_path, 3)
    before = (tmp_path / "checkpoint.zip").read_bytes()
    for program, inputs, message in [
        (halving(factor=0.25), ones, "another program"),
        (halving("bow"), ones, "another machine"),
        (halving(), {"x": np.zeros(4)}, "other data"),
    ]:
        with pytest.raises(ipu.InputError, match=message):
            ipu.run(program, inputs, resume=tmp_path, checkpoint=tmp_path)
    assert (tmp_path / "checkpoint.zip").read_bytes() == before


@examples(60)
@given(st.data())
def test_damage_is_refused_unless_it_changes_nothing(data):
    content = bytearray(SAMPLE.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[place:]
    else:
        content[place] ^= data.draw(st.integers(1, 255))
    with tempfile.TemporaryDirectory() as directory:
        (Path(directory) / "checkpoint.zip").write_bytes(content)
        try:
            result = resume_sample(directory)
        except ipu.InputError as error:
            assert "damaged" in str(error)
        else:
            assert_same_result(result, resume_sample(SAMPLE))


def resume_sample(place):
    return ipu.run(halving(Checkpoint(SAMPLE).executable().machine), {"x": [1, 2, 3, 4]}, resume=place)


def test_format_1_still_resumes():
    assert Checkpoint(SAMPLE).state.position.superstep == 5
    result = resume_sample(SAMPLE)
    np.testing.assert_array_equal(result["x"], np.array([1, 2, 3, 4]) / 16)
    assert result.records["sum"] == [(5,), (2.5,), (1.25,), (0.625,)]


def test_missing_and_newer_checkpoints_are_diagnosed(tmp_path):
    with pytest.raises(ipu.InputError, match="no checkpoint to resume"):
        resume_sample(tmp_path)
    with zipfile.ZipFile(tmp_path / "checkpoint.zip", "w") as archive:
        archive.writestr("checkpoint.json", json.dumps({"format": 99, "ipusim": "9.0"}))
    with pytest.raises(ipu.InputError, match="format 99, from ipusim 9.0"):
        resume_sample(tmp_path)


def test_a_batch_script_may_always_ask_to_resume(tmp_path, capsys):
    result = ipu.run(halving(), {"x": np.ones(4)}, resume=tmp_path / "new", checkpoint=tmp_path / "new")
    assert result["x"][0] == 1 / 16 and "from the beginning" in capsys.readouterr().err


def test_starting_afresh_keeps_the_checkpoint_that_was_there(tmp_path):
    interrupt(halving(), {"x": np.ones(4)}, tmp_path, 3)
    interrupt(halving(), {"x": np.zeros(4)}, tmp_path, 1)
    with ipu.Session(halving(), resume=tmp_path / "checkpoint.previous.zip") as session:
        session.start({"x": np.ones(4)})
        assert session.superstep == 3


def test_full_disk_keeps_the_last_checkpoint_and_the_run(tmp_path, capsys):
    with ipu.Session(halving(), checkpoint=tmp_path, checkpoint_every=0) as session:
        session.start({"x": np.ones(4)})
        session.step(2)
        with mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))):
            assert session.finish()["x"][0] == 1 / 16
    assert "No space left" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.zip"]
    assert Checkpoint(tmp_path / "checkpoint.zip").state.position.superstep == 2


def test_unusable_settings_are_refused(tmp_path):
    (tmp_path / "file").touch()
    for options, message in [
        ({"checkpoint": tmp_path / "file"}, "Cannot keep checkpoints"),
        ({"checkpoint_every": 5}, "needs a checkpoint directory"),
        ({"checkpoint": tmp_path, "checkpoint_every": np.nan}, "0 or more seconds"),
    ]:
        with pytest.raises(ipu.InputError, match=message):
            ipu.run(halving(), {"x": np.ones(4)}, **options)
    with ipu.Session(halving(), checkpoint=tmp_path) as session:
        session.start({"x": np.ones(4)})
        with pytest.raises(ipu.InputError, match="Another run is saving"):
            ipu.run(halving(), {"x": np.ones(4)}, checkpoint=tmp_path)


plain_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(ipu.DType),
    lambda items: st.lists(items) | st.lists(items).map(tuple) | st.dictionaries(st.integers() | st.text(), items),
    max_leaves=8,
)


@examples(40)
@given(plain_values)
def test_values_survive_strict_json(value):
    back = decode(json.loads(json.dumps(encode(value).document, allow_nan=False)), None)
    assert repr(back) == repr(value) and fingerprint(back) == fingerprint(value)
