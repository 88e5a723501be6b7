import json
import os

import pyarrow.parquet as pq
import pytest
import scipy.io
from release.command import ipusim

import ipusim as ipu
from ipusim.report import plot_sweep, sweep, sweeping
from ipusim.solvers import Poisson

CONFIGS = {
    "cg": {"type": "CG", "relTolerance": 1e-5},
    "_$short": {"type": "CG", "relTolerance": 1e-5, "maxIterations": 2},
}


def test_one_value_needs_no_list():
    (row,) = sweep(Poisson(8, 8, 8), None, CONFIGS["cg"], tiles=4, machines="bow").to_pylist()
    assert (row["tiles"], row["machine"], row["converged"]) == (4, "bow", True)


def test_each_row_is_a_solve_of_its_own(tmp_path):
    A, machines = Poisson(8, 8, 8), ["bow", ipu.Machine.load(name="tiny", tile_bytes=9000)]
    table = sweep(A, None, CONFIGS, tiles=[1, 4], machines=machines, runtime="inline")
    rows = table.to_pylist()
    assert [row["reason"] for row in rows] == [
        reason for reason in ("converged", "does not fit", "iteration limit", "does not fit") for _ in range(2)
    ]
    for row in (row for row in rows if not row["error"]):
        result = ipu.solve(A, None, CONFIGS[row["config"]], tiles=row["tiles"], machine=row["machine"], check=False)
        assert (row["iterations"], row["device_seconds"]) == (result.iterations, result.device_seconds)
        assert row["cycles_per_iteration"] == result.cycles / result.iterations
    for name, part in {"lines": table, "bars": table.take([0, 4]), "nothing": table.slice(2, 2)}.items():
        plot_sweep(part, tmp_path / f"{name}.png")
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.ray
def test_the_command_on_ray_agrees_with_this_process(command, tmp_path):
    A = Poisson(6, 6, 6).tocsr()
    scipy.io.mmwrite(tmp_path / "a.mtx", A)
    (tmp_path / "b.txt").write_text("2\n" * 216)
    (tmp_path / "cg.json").write_text(json.dumps(CONFIGS["cg"]))
    problem = "cg.json -m a.mtx --rhs b.txt -t 2,4 --machine gc200,bow --partition blocks -d out --json"
    rows = json.loads(command("sweep", *problem.split()).stdout)
    config = {"cg": {"solver": CONFIGS["cg"], "partition": "blocks"}}
    expected = sweep(A, 2.0, config, tiles=[2, 4], machines=["gc200", "bow"], runtime="inline").to_pylist()
    assert rows == pq.read_table(tmp_path / "out" / "sweep.parquet").to_pylist()
    assert rows == [row | {"problem": "a"} for row in expected]
    assert (tmp_path / "out" / "sweep.png").is_file()


@pytest.mark.ray
def test_a_lost_process_costs_only_its_row(tmp_path):
    def end_the_first_worker(mark=tmp_path / "ended"):
        if not mark.exists():
            mark.touch()
            os._exit(1)

    table = sweep(Poisson(4, 4, 4), None, CONFIGS["cg"], tiles=[1, 2], jobs=1, setup=end_the_first_worker)
    assert table["reason"].to_pylist() == ["failed", "converged"]


def test_bad_input_is_refused_before_any_solve(command):
    assert "64,256" in command("sweep", "-p", "4,4,4", "-t", "4,x", status=2).stderr
    with pytest.raises(ipu.InputError, match="neither a file nor a preset"):
        sweep(Poisson(4, 4, 4), machines=["gc200", "gc300"])
    with pytest.raises(ipu.InputError, match="1 to 1,000 solves"):
        sweep(Poisson(4, 4, 4), tiles=range(1, 2000))


def test_a_sweep_that_is_cut_short_keeps_the_earlier_table_but_not_its_page(tmp_path, monkeypatch):
    for name in ("sweep.parquet", "sweep.html"):
        (tmp_path / name).write_text("earlier")
    solve = sweeping.solve

    def interrupt_the_second(*arguments, tiles, **options):
        if tiles == 2:
            raise KeyboardInterrupt
        return solve(*arguments, tiles=tiles, **options)

    monkeypatch.setattr(sweeping, "solve", interrupt_the_second)
    for _ in range(2):
        assert ipusim("sweep", "spmv", "-p", "4,4,4", "-t", "1,2", "--runtime", "inline", "-d", tmp_path).status
    assert pq.read_table(tmp_path / "sweep.parquet")["tiles"].to_pylist() == [1]
    assert (tmp_path / "sweep.previous.parquet").read_text() == "earlier"
    assert not (tmp_path / "sweep.html").exists()
