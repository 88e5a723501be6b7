"""Files that the first release wrote keep opening."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from release.command import ipusim
from release.problems import PROGRAM_INPUTS, SOLVES, STORED, TABLE, checkpoint, running_totals
from scipy.sparse.linalg import spsolve

import ipusim as ipu
from ipusim import report

RECORD = STORED / "record"


def assert_solves(problem, result):
    A, b = problem.system()
    exact = spsolve(A.tocsc(), b)
    error_bound = problem.tolerance * np.linalg.cond(A.toarray())
    assert result.converged
    assert np.linalg.norm(b - A @ result.x) <= problem.tolerance * np.linalg.norm(b)
    assert np.linalg.norm(result.x - exact) <= error_bound * np.linalg.norm(exact)


def run_and_count(problem, **options):
    """The result, and how many iterations were seen on the way to it."""
    seen = []
    result = problem.run(on_start=seen.clear, on_iteration=lambda *iteration: seen.append(iteration), **options)
    return result, len(seen)


@pytest.mark.parametrize("name", SOLVES)
def test_an_interrupted_solve_goes_on(tmp_path, capsys, name):
    """It ends as the release's own solve did. Or, if it traces another graph, it says that it took only the iterate."""
    problem = SOLVES[name]
    result, iterations = run_and_count(problem, resume=checkpoint(name, tmp_path))
    said = " ".join([*result.notes, capsys.readouterr().err])
    _, iterations_afresh = run_and_count(problem)
    assert_solves(problem, result)
    assert 0 < iterations < iterations_afresh

    with np.load(STORED / f"{name}.npz") as uninterrupted:
        exact = result.supersteps == uninterrupted["supersteps"] and np.array_equal(result.x, uninterrupted["x"])
    assert exact or "checkpoint" in said.lower()


def test_an_interrupted_program_goes_on(tmp_path):
    with ipu.Session(running_totals(), resume=checkpoint("program", tmp_path)) as session:
        session.start(PROGRAM_INPUTS)
        resumed_at = session.superstep
        result = session.finish()
    totals = PROGRAM_INPUTS["start"] + TABLE.cumsum(axis=0)
    assert resumed_at == result.supersteps // 2 > 0
    np.testing.assert_array_equal(result["table"], totals)
    np.testing.assert_array_equal(result["total"], totals[-1])
    np.testing.assert_array_equal(np.ravel(result.records["sum"]), totals.sum(axis=1))


def test_a_run_record_is_reported_and_repriced(tmp_path):
    stored = json.loads((RECORD / "summary.json").read_text())
    record = report.Record.load(RECORD)
    assert record.summary.items() >= stored.items()
    for path in RECORD.glob("*.parquet"):
        table = pq.read_table(path)
        assert record[path.stem].select(table.column_names).to_pylist() == table.to_pylist()

    outcome = ipusim("report", RECORD, "-o", tmp_path / "page.html", "--perfetto", tmp_path / "trace.json")
    assert outcome.status == 0, outcome.stderr
    assert "poisson_4x4x4" in outcome.stdout
    assert "poisson_4x4x4" in (tmp_path / "page.html").read_text()
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]

    faster = report.reprice(record, clock=2 * stored["machine"]["clock"]).summary
    assert stored["device_seconds"] / 2 <= faster["device_seconds"] < stored["device_seconds"]


def test_a_sweep_is_plotted(tmp_path):
    report.plot_sweep(pq.read_table(STORED / "sweep.parquet"), tmp_path / "sweep.svg")
    drawing = (tmp_path / "sweep.svg").read_text()
    assert "mpir on gc200" in drawing
    assert "mpir-cg on gc200" in drawing


def test_a_machine_file_keeps_every_value():
    stored = json.loads((STORED / "machine.json").read_text())
    machine = ipu.Machine.load(STORED / "machine.json")
    for key, value in stored.items():
        loaded = getattr(machine, key)
        if isinstance(value, dict):
            assert loaded.model_dump(mode="json").items() >= value.items()
        else:
            assert loaded == value


def test_a_hand_written_machine_file_extends_a_preset():
    machine = ipu.Machine.load(STORED / "fast-links.json")
    assert (machine.clock, machine.exchange.link_rate, machine.tiles_per_ipu) == (2e9, 64e9, 1472)


def test_the_config_of_an_automatic_solve_repeats_it():
    problem = SOLVES["automatic"]
    result = ipu.solve(problem.A, problem.b, STORED / "config.json", x0=problem.x0)
    assert_solves(problem, result)
    assert result.config == json.loads((STORED / "config.json").read_text())
