import errno
import json
import multiprocessing
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from busy import busy_program, printed

import ipusim as ipu
from ipusim import report
from ipusim.report import Record
from ipusim.runtime import controller
from ipusim.runtime.records import folder, recorder, tables
from ipusim.solvers import Poisson

FORMAT_1 = Path(__file__).parent / "format-1"


def total(table):
    return sum(sum(table[f"{phase}_cycles"].to_pylist()) for phase in tables.PHASES)


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_a_solve_is_recorded_with_its_outcome_and_residuals(solved):
    _, result, record = solved
    summary = record.summary
    assert (summary["format"], summary["status"], summary["converged"]) == (1, "completed", True)
    assert (summary["config"], summary["versions"]["ipusim"]) == (result.config, ipu.__version__)
    assert total(record["supersteps"]) == total(record["timeline"]) == summary["cycles"] == result.cycles
    assert sum(record["supersteps"]["count"].to_pylist()) == result.supersteps
    for level in result.levels:
        rows = [row for row in record["residuals"].to_pylist() if row["solver"] == level.path]
        expected = [(solve, *pair) for solve, history in enumerate(level.histories) for pair in enumerate(history)]
        assert [(row["solve"], row["iteration"], row["residual"]) for row in rows] == expected
        assert rows[-1]["total_iterations"] == level.iterations
        assert np.all(np.diff([row["cycles"] for row in rows]) > 0)


def test_the_live_tensors_add_up_to_the_peak(solved):
    _, result, record = solved
    live = sum(row["fullest_tile_bytes"] for row in record["memory"].to_pylist() if row["live_at_peak"])
    tile = record["tiles"].to_pylist()[record.summary["fullest_tile"]]
    assert live + tile["overhead_bytes"] == tile["peak_bytes"] == result.peak_tile_bytes


@pytest.mark.parametrize("window", [1, 3, None])
def test_a_residual_has_the_time_that_the_device_clock_shows(tmp_path, window):
    with ipu.Program(4) as program:
        x = ipu.tensor(np.ones(4000, np.float32))
        with ipu.repeat(9) as turn:
            x *= 0.5
            ipu.record("residual", turn, ipu.norm(x))
            ipu.record("clock", ipu.clock())
    follower = recorder.Recorder(tmp_path)
    follower.residual_channels = {"residual": "Halving"}
    result = ipu.run(program, record=follower, window=window)
    assert Record.load(tmp_path)["residuals"]["cycles"].to_pylist() == [time for (time,) in result.records["clock"]]


def test_traffic_is_charged_to_its_ipus_and_to_the_stage_that_asked(tmp_path, small_ipus):
    with ipu.Program(8, small_ipus) as program:
        x = ipu.tensor(np.ones(100, np.float32), mapping=ipu.on_tile(1))
        y = ipu.tensor(np.zeros(100, np.float32), mapping=ipu.on_tile(6))
        with ipu.repeat(3):
            with ipu.stage("work"):
                x *= 2
            with ipu.stage("send"):
                y[...] = x
        ipu.output("y", y)
    ipu.run(program, record=tmp_path)
    record = Record.load(tmp_path)
    assert record["links"].to_pylist() == [{"source_ipu": 0, "target_ipu": 1, "bytes": 1200}]
    stages = {row["stage"]: row for row in report.views.by_stage(record)}
    assert (stages["send"]["bytes"], stages["work"]["bytes"], stages["work"]["exchange_cycles"]) == (1200, 0, 0)
    assert sum(row["cycles"] for row in report.views.by_line(record)) == record.summary["cycles"]


@pytest.mark.ray
def test_the_record_does_not_depend_on_the_groups(tmp_path):
    for name, options in {"inline": {}, "ray": {"groups": 2}}.items():
        busy = busy_program(rounds=3)
        with printed():
            ipu.run(busy.program, busy.inputs, record=tmp_path / name, **options)
    inline, ray = Record.load(tmp_path / "inline"), Record.load(tmp_path / "ray")
    for name in ("tiles", "steps", "memory", "links", "exchanges"):
        assert inline[name].equals(ray[name]), name
    assert inline["timeline"].drop_columns("row").equals(ray["timeline"].drop_columns("row"))
    assert report.views.by_line(inline) == report.views.by_line(ray)


def test_a_million_supersteps_make_a_small_record(tmp_path, counting):
    result = ipu.run(counting(1_000_000), record=tmp_path)
    record = Record.load(tmp_path)
    assert record.summary["supersteps"] == result.supersteps >= 1_000_000
    assert total(record["supersteps"]) == result.cycles
    assert sum(map(len, contents(tmp_path).values())) < 1_000_000


def test_long_histories_are_thinned_and_keep_their_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_RESIDUALS", 5)
    result = ipu.solve(Poisson(8, 8, 8), None, {"type": "CG", "relTolerance": 1e-5}, tiles=2, record=tmp_path)
    rows = Record.load(tmp_path)["residuals"].to_pylist()
    assert (len(rows), rows[0]["iteration"], rows[-1]["iteration"]) == (5, 0, result.iterations)
    assert [row["residual"] for row in rows] == [result.history[row["iteration"]] for row in rows]


@pytest.mark.parametrize(
    "error, status, runtime",
    [
        (ValueError("no more"), "failed", "inline"),
        (KeyboardInterrupt(), "interrupted", "inline"),
        pytest.param(KeyboardInterrupt(), "interrupted", "ray", marks=pytest.mark.ray),
    ],
)
def test_a_run_that_ends_early_is_readable_and_keeps_the_earlier_record(tmp_path, counting, error, status, runtime):
    def stop(value):
        if value == 5:
            raise error

    earlier = ipu.run(counting(2), record=tmp_path)
    for _ in range(2):
        with pytest.raises(type(error)):
            ipu.run(counting(9, stop), record=tmp_path, runtime=runtime)
    record = Record.load(tmp_path)
    assert (record.summary["status"], record.summary.get("error", "")) == (status, str(error))
    assert 0 < record.summary["cycles"] == total(record["supersteps"])
    assert status in report.summarise(record)
    assert Record.load(tmp_path / "previous").summary["cycles"] == earlier.cycles


def test_a_resumed_solve_has_the_record_of_an_unbroken_one(solved, small_ipus, tmp_path, monkeypatch):
    def stop(supersteps, stage):
        if supersteps > 100:
            raise KeyboardInterrupt

    options = {"tiles": 16, "machine": small_ipus, "record": tmp_path, "checkpoint": tmp_path, "checkpoint_every": 0}
    with pytest.raises(KeyboardInterrupt), monkeypatch.context() as patch:
        patch.setattr(controller, "WINDOW_SECONDS", 1e-3)
        ipu.solve(Poisson(10, 9, 8), None, "mpir", window=50, progress=stop, **options)
    stopped = Record.load(tmp_path)
    assert stopped.summary["config"] == solved[1].config and 0 < len(stopped["residuals"]) < len(solved[2]["residuals"])
    ipu.solve(Poisson(10, 9, 8), None, "mpir", resume=tmp_path, **options | {"checkpoint_every": 60})
    record = Record.load(tmp_path)
    assert record["residuals"].equals(solved[2]["residuals"]) and record["tiles"].equals(solved[2]["tiles"])
    assert report.reprice(record, clock=1e9).summary["cycles"] == report.reprice(solved[2], clock=1e9).summary["cycles"]


def test_of_several_attempts_the_returned_one_is_recorded(tmp_path):
    result = ipu.solve(np.ones((3, 3)), [1.0, 2, 4], record=tmp_path, check=False)
    record = Record.load(tmp_path)
    assert len(result.attempts) > 1 and record.summary["config"] == result.config
    assert total(record["supersteps"]) == result.cycles


def test_a_codelet_error_is_in_the_record(tmp_path):
    @ipu.codelet
    def reach(x: ipu.InOut):
        x[int(x[0])] = x[0] + 1
        x[0] += 1

    with ipu.Program(1) as program:
        x = ipu.tensor(np.ones(4, np.float32))
        with ipu.repeat(9):
            reach(x)
    with pytest.raises(ipu.CodeletError) as caught:
        ipu.run(program, record=tmp_path)
    summary = Record.load(tmp_path).summary
    assert (summary["status"], summary["error"], summary["supersteps"]) == ("failed", str(caught.value), 3)


def test_a_long_run_can_be_read_while_it_goes(tmp_path, counting, monkeypatch):
    monkeypatch.setattr(recorder, "SAVE_SECONDS", 0)
    seen = []
    ipu.run(counting(2, lambda _: seen.append(Record.load(tmp_path).summary["status"])), record=tmp_path)
    assert (seen, Record.load(tmp_path).summary["status"]) == (["running"] * 2, "completed")


def test_a_second_run_in_the_directory_is_refused(tmp_path, counting):
    (tmp_path / ".lock").write_text("mine")
    earlier = ipu.run(counting(2), record=tmp_path)
    with ipu.Session(counting(3), record=tmp_path) as session:
        session.start()
        for second in (
            lambda: ipu.run(counting(2), record=tmp_path),
            lambda: ipu.solve([[2.0]], None, {"type": "Jacobi"}, record=tmp_path),
            lambda: Record.load(FORMAT_1).save(tmp_path),
        ):
            with pytest.raises(ipu.InputError, match="Another run is keeping its record"):
                second()
        assert Record.load(tmp_path).summary["cycles"] == earlier.cycles
        result = session.finish()
        assert Record.load(tmp_path).summary["cycles"] == result.cycles
        ipu.run(counting(2), record=tmp_path)
    assert (tmp_path / ".lock").read_text() == "mine"


def test_a_terminated_solve_is_recorded_as_interrupted(tmp_path, counting):
    code = (
        "import os, signal, ipusim; from ipusim.solvers import Poisson;"
        "ipusim.solve(Poisson(4, 4, 4), None, {'type': 'CG', 'relTolerance': 1e-5}, tiles=2, record='.',"
        "progress=lambda *_: os.kill(os.getpid(), signal.SIGTERM))"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGTERM
    summary = Record.load(tmp_path).summary
    assert summary["status"] == "interrupted" and summary["supersteps"] > 0
    ipu.run(counting(2), record=tmp_path)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_terminated_child_process_leaves_the_record_alone(tmp_path, counting):
    """A pool of worker processes ends them in this way."""
    with ipu.Session(counting(2), record=tmp_path) as session:
        session.start()
        before = contents(tmp_path)
        child = multiprocessing.get_context("fork").Process(target=signal.raise_signal, args=[signal.SIGTERM])
        child.start()
        child.join()
        assert (child.exitcode, contents(tmp_path)) == (-signal.SIGTERM, before)


def test_a_failed_write_changes_nothing_and_loses_no_result(tmp_path, counting, monkeypatch, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    ipu.run(counting(2), record=tmp_path)
    before, write = contents(tmp_path), pq.write_table

    def fill_disk(table, file, **options):
        if "peak_bytes" in table.column_names:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(table, file, **options)

    monkeypatch.setattr(pq, "write_table", fill_disk)
    assert ipu.run(counting(3), record=tmp_path)["x"][0] == 3
    assert contents(tmp_path) == before and "No space left on device" in capsys.readouterr().err


def test_a_writer_killed_among_its_renames_leaves_the_new_record(tmp_path, counting):
    ipu.run(counting(2), record=tmp_path / "old")
    new = ipu.run(counting(3), record=tmp_path / "new")
    (tmp_path / "new" / "timeline.parquet").replace(tmp_path / "old" / "timeline.parquet")
    with pytest.raises(ipu.InputError, match="not from the same run"):
        Record.load(tmp_path / "old")
    (tmp_path / "new").rename(tmp_path / "old" / ".incoming")
    assert Record.load(tmp_path / "old").summary["cycles"] == new.cycles
    ipu.run(counting(4), record=tmp_path / "old")
    assert len(contents(tmp_path / "old")) == len(folder.TABLES) + 1


@pytest.mark.parametrize("name", ["summary.json", "tiles.parquet"])
def test_other_files_are_not_overwritten(tmp_path, counting, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(ipu.InputError, match=f"{name} is not part of a run record"):
        ipu.Session(counting(1), record=tmp_path)
    assert contents(tmp_path) == {name: b"{}"}


@pytest.mark.parametrize(
    "name, damage, message",
    [
        ("summary.json", lambda data: data[:50], "cannot be read as JSON"),
        ("summary.json", lambda data: data.replace(b'"format": 1', b'"format": 2', 1), "format 2.*Upgrade"),
        ("summary.json", lambda data: data.replace(b'"cycles"', b'"c"'), "'cycles' is missing"),
        ("tiles.parquet", lambda data: data[:-20], "tiles.parquet.*damaged"),
        ("tiles.parquet", lambda data: data[:30] + bytes(30) + data[60:], "tiles.parquet.*damaged"),
    ],
)
def test_damage_is_named(tmp_path, name, damage, message):
    path = shutil.copytree(FORMAT_1, tmp_path / "copy") / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ipu.InputError, match=message):
        Record.load(path.parent)


def test_format_1_still_opens(tmp_path):
    """The files are as the first release wrote them. Never make them again."""
    record = Record.load(FORMAT_1)
    stored = json.loads((FORMAT_1 / "summary.json").read_text())
    assert total(record["supersteps"]) == stored["cycles"] and len(record["tiles"]) == 4
    assert "poisson_4x4x4 on 4 tiles of 2 IPUs" in report.summarise(record)
    report.write_page(record, tmp_path / "page.html", record)
    report.write_trace(record, tmp_path / "trace.json")


def test_new_records_keep_the_columns_of_format_1(solved):
    for name, table in Record.load(FORMAT_1).tables.items():
        assert name == "work" or set(table.schema) <= set(solved[2][name].schema), name


def test_a_run_that_records_nothing_loads_no_library_that_it_does_not_need():
    code = (
        "import sys, ipusim, ipusim.cli; ipusim.solve([[2.0]], None, {'type': 'Jacobi'});"
        "assert not {'pyarrow', 'matplotlib', 'ray', 'asyncio'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
