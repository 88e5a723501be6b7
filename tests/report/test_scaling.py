import json
import math
import tracemalloc

import numpy as np
import pytest
from release.command import ipusim

import ipusim as ipu
from ipusim.report import Record, charts, scaling, scaling_study
from ipusim.report.iteration_cost import Habits
from ipusim.solvers import Poisson

SMALL = ipu.Machine.load(tiles_per_ipu=4)
CG = {"type": "CG", "relTolerance": 1e-5}


def cycles_between_residuals(record, solver_type):
    """The time of each iteration of a run, from the clock readings that go with its residuals."""
    rows = [row for row in record["residuals"].to_pylist() if row["type"] == solver_type]
    pairs = zip(rows, rows[1:], strict=False)
    return [after["cycles"] - before["cycles"] for before, after in pairs if after["iteration"] > 1]


def test_the_price_of_an_iteration_is_what_a_run_takes(solved):
    (row,) = scaling(Poisson(10, 9, 8), "mpir", ipus=[4], machines=SMALL, solve_seconds=0).to_pylist()
    assert (row["basis"], row["iterations"], row["device_seconds"]) == ("priced", None, None)
    assert row["cycles_per_iteration"] == pytest.approx(np.mean(cycles_between_residuals(solved[2], "PBiCGStab")), 0.01)
    assert row["peak_tile_bytes"] == solved[1].peak_tile_bytes
    assert row["compute_share"] + row["exchange_share"] + row["sync_share"] == pytest.approx(1)


def test_gmres_is_priced_over_a_whole_cycle(tmp_path):
    config = {"type": "GMRES", "restart": 12, "maxIterations": 12}
    (row,) = scaling(Poisson(12, 12, 12), config, ipus=[2], machines=SMALL, solve_seconds=0).to_pylist()
    ipu.solve(Poisson(12, 12, 12), None, config, tiles=8, machine=SMALL, record=tmp_path)
    times = Record.load(tmp_path)["residuals"]["cycles"].to_pylist()
    # Iteration j takes time in proportion to a + b j, so the mean of all 12 is that of the middle ones.
    assert row["cycles_per_iteration"] == pytest.approx((times[11] - times[1]) / 10, 0.01)


def test_a_complex_system_is_priced(tmp_path):
    A = Poisson(8, 8, 8).tocsr() * (1 + 0.2j)
    config = {"type": "PBiCGStab", "relTolerance": 1e-5}
    (row,) = scaling(A, config, ipus=[1], machines=SMALL, solve_seconds=0).to_pylist()
    ipu.solve(A, None, config, tiles=4, machine=SMALL, record=tmp_path)
    taken = cycles_between_residuals(Record.load(tmp_path), "PBiCGStab")
    # The last iteration also checks the true residual.
    assert row["cycles_per_iteration"] == pytest.approx(np.mean(taken[:-1]), 0.01)


def test_a_solver_that_cannot_be_priced_gets_the_mean_of_its_solve(monkeypatch):
    monkeypatch.setattr(scaling_study, "observe", lambda *_: Habits())
    table = scaling(Poisson(8, 8, 4), CG, ipus=[1], machines=SMALL, solve_seconds=math.inf)
    (row,) = table.to_pylist()
    assert (row["error"], row["cycles_per_iteration"]) == (None, row["cycles"] / row["iterations"])
    assert "efficiency" in charts(table) and "shares" not in charts(table)


@pytest.mark.parametrize("weak", [True, False])
def test_solved_sizes_are_solves_of_their_own(weak):
    seen = []
    table = scaling(
        Poisson(8, 8, 4), CG, weak=weak, ipus=[4, 1], machines=SMALL, solve_seconds=math.inf, on_result=seen.append
    )
    one, four = table.to_pylist()
    result = ipu.solve(Poisson(16, 8, 8) if weak else Poisson(8, 8, 4), None, CG, tiles=16, machine=SMALL)
    assert (four["basis"], four["rows"], four["cycles"]) == ("solved", result.rows, result.cycles)
    ideal = 1 if weak else 4
    assert (one["efficiency"], one["solve_efficiency"]) == (1, 1)
    assert four["efficiency"] == pytest.approx(one["seconds_per_iteration"] / four["seconds_per_iteration"] / ideal)
    assert four["solve_efficiency"] == pytest.approx(one["device_seconds"] / result.device_seconds / ideal)
    assert [len(each) for each in seen] == [1, 2, 2, 2]


def test_a_size_that_the_host_cannot_hold_is_priced_without_its_data(monkeypatch):
    monkeypatch.setattr(scaling_study, "available_memory", lambda: 2**30)
    machine = ipu.Machine.load(tiles_per_ipu=8, tile_bytes=1 << 24)
    tracemalloc.start()
    table = scaling(Poisson(40, 40, 40), "spmv", weak=True, ipus=[1, 256], machines=machine)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    small, large = table.to_pylist()
    assert (small["basis"], small["cycles_per_iteration"]) == ("solved", small["cycles"])
    assert (large["basis"], large["reason"], large["rows"]) == ("priced", "too large for this host", 256 * 40**3)
    assert peak < 12 * large["rows"]  # The column numbers alone would take this.


def test_strong_scaling_starts_from_the_first_size_that_fits():
    machine = ipu.Machine.load(tiles_per_ipu=4, tile_bytes=40_000)
    rows = scaling(Poisson(16, 16, 16), CG, ipus=[1, 8], machines=machine, solve_seconds=0).to_pylist()
    assert [(row["basis"], row["efficiency"]) for row in rows] == [(None, None), ("priced", 1)]
    assert rows[0]["reason"] == "does not fit"


def test_a_solve_that_overruns_the_time_is_given_up():
    endless = {"type": "Jacobi", "maxIterations": 10**9, "minIterations": 10**9}
    (row,) = scaling(Poisson(9, 9, 9), endless, ipus=[1], machines=SMALL, solve_seconds=0.05).to_pylist()
    assert (row["basis"], row["reason"]) == ("priced", "too long to solve here")


def test_one_command_gives_the_rows_and_the_figure_and_report_reads_them_again(studied, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "small.json").write_text('{"extends": "gc200", "name": "gc200", "tiles_per_ipu": 4}')
    flags = "--weak -p 8,8,4 --ipus 1,2,4 --machine small.json --solve-seconds 0 -d out -o fig.svg --json"
    outcome = ipusim("scaling", *flags.split())
    assert json.loads(outcome.stdout) == studied.to_pylist()
    assert all(words in (tmp_path / "fig.svg").read_text() for words in ("Weak scaling of mpir", "priced, not run"))
    assert sorted(path.name for path in tmp_path.glob("out/*")) == ["scaling.html", "scaling.parquet", "scaling.png"]
    assert "priced only" in ipusim("report", "out", "--figures", "figures").stdout
    assert sorted(path.suffix for path in tmp_path.glob("figures/shares.*")) == [".csv", ".pdf", ".png", ".svg"]
    assert "such as 1,4,16" in ipusim("scaling", "--ipus", "1-4").stderr
    assert ".svg, .pdf or .png" in ipusim("scaling", "-o", "fig.gif").stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"A": np.eye(4), "weak": True}, "only a generated one"),
        ({"configs": None}, "one method"),
        ({"ipus": [1, 32], "machines": "pod16"}, "1 to 16 IPUs"),
        ({"ipus": [1.5]}, "whole numbers"),
        ({"ipus": []}, "1 to 1,000"),
        ({"solve_seconds": math.nan}, "0 or more"),
        ({"runtime": "fast"}, "runtime"),
    ],
)
def test_bad_input_is_refused(arguments, words):
    with pytest.raises(ipu.InputError, match=words):
        scaling(**arguments)
