"""What the text and the top of the page say about a run, and about two."""

import re

import numpy as np
import pytest
from release.command import ipusim
from scipy import sparse

import ipusim as ipu
from ipusim import report
from ipusim.report import Record, views
from ipusim.solvers import Poisson


def changed(record, **facts):
    return Record(record.summary | facts, record.tables)


def top(record):
    return report.summarise(record).split("\n\n")[0]


def test_advice_shifted_pivots_and_short_inner_solves_come_first(tmp_path):
    A = sparse.diags_array([1.0, 0.0, 3.0], offsets=[-1, 0, 1], shape=(64, 64)).tocsr()
    inner = {"type": "GMRES", "relResidual": 1e-6, "maxIterations": 2}
    inner["preconditioner"] = {"type": "ILU", "pivots": "shifted"}
    config = {"type": "IterativeRefinement", "relTolerance": 1e-9, "maxIterations": 2, "innerSolver": inner}
    result = ipu.solve(A, None, config, tiles=8, partition="blocks", record=tmp_path, check=False)
    text = top(Record.load(tmp_path))
    assert result.notes and all(words in text for words in [result.message, *result.notes])
    assert "2 of 2 inner solves by GMRES stopped at the iteration limit." in text


def test_an_uneven_load_is_named(tmp_path):
    with ipu.Program(4) as program:
        x = ipu.tensor(np.ones(20_000, np.float32), mapping=ipu.on_tile(1))
        ipu.output("y", x * x + 1)
    ipu.run(program, record=tmp_path)
    assert "The load is uneven" in top(Record.load(tmp_path))


def test_the_costliest_superstep_has_the_number_at_which_a_session_reaches_it(tmp_path):
    with ipu.Program(2) as program:
        small, large = ipu.tensor(np.ones(8, np.float32)), ipu.tensor(np.ones(9000, np.float32), name="large")
        with ipu.repeat(3):
            small += small.max()
        with ipu.stage("heavy"):
            large /= small.max()
        ipu.output("large", large)
    ipu.run(program, record=tmp_path)
    number = int(re.search(r"Costliest superstep +number (\d+): .* in heavy", top(Record.load(tmp_path)))[1])
    with ipu.Session(program) as session:
        session.start()
        session.step(number)
        assert session.read(large)[0] == 1
        session.step()
        assert session.read(large)[0] == 1 / 8


def test_the_timeline_and_the_table_charge_each_stage_alike(solved):
    on_timeline = {}
    for span in views.spans(solved[2]):
        stage = span.stage or views.NO_STAGE
        on_timeline[stage] = on_timeline.get(stage, 0) + np.array(span.cycles)
    in_table = {row["stage"]: [row[column] for column in views.CYCLE_COLUMNS] for row in views.by_stage(solved[2])}
    assert {stage: cycles.tolist() for stage, cycles in on_timeline.items()} == in_table


def test_the_costliest_lines_are_those_of_the_method(solved):
    files = {row["file"].rpartition("/")[2] for row in views.by_line(solved[2])}
    assert "bicgstab.py" in files and "columns.py" not in files


def test_a_comparison_says_which_is_faster_and_what_differs(solved):
    record = solved[2]
    faster = report.reprice(record, compute={"issue": 0.5})
    speed_up = record.summary["cycles"] / faster.summary["cycles"]
    text = report.compare(record, faster, ("first/" * 20, "second"))
    assert text.startswith(f"B is {speed_up:.2f} times as fast as A") and "They differ in: machine." in text
    assert max(len(line) for line in text.split("\n\n")[2].splitlines()) < 80
    assert "about the same time" in report.compare(record, record)


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"converged": False, "reason": "stagnated"}, "B did not converge"),
        ({"status": "failed", "error": "A node died."}, "B did not run to its end"),
        ({"status": "compiled"}, "B was only compiled"),
        ({"problem": "other", "rows": 5}, "but B is a solve of other (5 rows)"),
    ],
)
def test_runs_that_cannot_be_compared_get_no_ratio_of_times(solved, facts, words):
    text = report.compare(solved[2], changed(solved[2], **facts))
    assert text.startswith("The times cannot be compared") and words in text
    assert not [line for line in text.splitlines() if "time " in line and line.endswith("1.000")]


def test_a_new_record_takes_away_the_old_pages_but_not_the_users(solved, tmp_path, counting):
    solved[2].save(tmp_path)
    (tmp_path / "report.html").write_text("<title>poisson · ipusim report</title> converged", encoding="utf-8")
    (tmp_path / "comparison.html").write_text("<title>My own notes</title>")
    with pytest.raises(ZeroDivisionError):
        ipu.run(counting(1, lambda _: 1 / 0), record=tmp_path)
    assert [path.name for path in tmp_path.glob("*.html")] == ["comparison.html"]


def test_a_solve_that_does_not_fit_leaves_the_record_of_fit(tmp_path):
    outcome = ipusim("solve", "mpir", "-p", "20,20,20", "-t", 1, "-d", tmp_path / "on %tiles%")
    assert outcome.status == 2 and "ipusim report" in outcome.stderr
    record = Record.load(tmp_path / "on 1")
    expected = report.fit(Poisson(20, 20, 20), None, "mpir", tiles=1).record
    assert record["memory"].equals(expected["memory"]) and record.summary["problem"] == "poisson_20x20x20"
    assert top(record).split()[:4] == ["Outcome", "does", "not", "fit"]


def test_a_program_that_does_not_fit_leaves_a_record(tmp_path):
    with ipu.Program(2) as program:
        ipu.output("y", ipu.tensor(np.ones(200_000, np.float32), mapping=ipu.on_tile(1), name="big"))
    with pytest.raises(ipu.DoesNotFitError):
        ipu.run(program, record=tmp_path)
    assert "big" in report.summarise(Record.load(tmp_path))
