"""`ipusim solve` and `ipusim schema`, through the command's own entry point."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from ipusim.solvers import Poisson
from ipusim.solvers.files import read_matrix

CONTRACT = """converged reason iterations krylov_iterations residual rows tiles ipus runtime groups supersteps cycles
device_seconds peak_tile_bytes host_seconds""".split()


def config(document):
    Path("config.json").write_text(json.dumps(document))
    return "config.json"


def test_files_in_and_out_and_flags_override_the_config(ipusim, convection, true_residual):
    b = np.random.default_rng(0).standard_normal(210)
    scipy.io.mmwrite("a.mtx", convection)
    np.savetxt("b.txt", b)
    solver = {"type": "GMRES", "relTolerance": 1e-5, "verbose": True}
    file = config(
        {"matrix": "missing.mtx", "tiles": 9, "x": 1, "profileDirectory": "%matrix%_%tiles%", "solver": solver}
    )
    status, out, err = ipusim("solve", file, "-m", "a.mtx", "-t", 3, "--rhs", "b.txt", "--solution", "x.npy", "--json")
    summary = json.loads(out)
    assert status == 0 and set(CONTRACT) <= summary.keys() and "GMRES: iteration 0" in err
    assert list(summary["host_seconds"]) == ["startup", "setup", "compile", "run"]
    assert summary["residual"] == pytest.approx(true_residual(convection, np.load("x.npy"), b))
    assert json.loads(Path("a_3/summary.json").read_text())["cycles"] == summary["cycles"]


def test_the_printed_config_repeats_an_automatic_run(ipusim):
    status, out, err = ipusim("solve", "-p", "6,5,4", "--solution", "first.npy")
    assert status == 0 and "Trying float32 CG" in err and "ms modelled" in out
    assert ipusim("solve", config(json.loads(out.partition("Config")[2])), "--solution", "second.npy")[0] == 0
    assert np.array_equal(np.load("first.npy"), np.load("second.npy"))


@pytest.mark.parametrize(("keys", "expected"), [({}, 0), ({"relResidual": 1e-6}, 3)])
def test_only_a_missed_tolerance_is_status_3(ipusim, keys, expected):
    file = config({"type": "CG", "maxIterations": 2, **keys})
    status, out, err = ipusim("solve", file, "-p", "6,5,4", "--json", "--solution", "x.mtx")
    assert (status, json.loads(out)["converged"], json.loads(out)["reason"]) == (expected, False, "iteration limit")
    assert Path("x.mtx").exists() and ("Raise maxIterations" in err) == bool(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mpir", "There is no matrix"),
        ("mpir -p 4,4,4 -m a.mtx", "not both"),
        ("mpri -p 4,4,4", "The presets are"),
        ("mpir -p 4,4", "three sizes"),
        ("mpir -p 4,0,4", "at least 1"),
        ("mpir -p 99999,99999,99999", "at most"),
        ("mpir -p 4,4,4 -t 0", "number of tiles"),
        ("mpir -p 4,4,4 --rhs b.txt", "64"),
        ("mpir -p 4,4,4 --partition scotch", "metis-weighted"),
        ("mpir -p 4,4,4 --solution x.txt", ".npy or .mtx"),
        ("mpir -p 4,4,4 --step 5", "A:B"),
        ("mpir -p 4,4,4 --rtol -1", "rtol"),
        ("-p 4,4,4 --atol nan", "atol must be a finite number"),
        ("mpir -p 4,4,4 --maxiter 1e3", "maxiter"),
        ("spmv -p 4,4,4 --rtol 1e-3", "rtol cannot apply to spmv"),
        ("mpir -p 4,4,4 --plugin b.txt", "b.txt:2: NameError"),
        ("mpir -p 30,30,30 -t 1", "does not fit"),
    ],
)
def test_bad_input_is_status_2(ipusim, arguments, message):
    Path("b.txt").write_text("1\nx\n" if "plugin" in arguments else "1\n2\n")
    status, out, err = ipusim("solve", *arguments.split(), "--json")
    assert (status, out) == (2, "") and message in err


def test_a_plugin_adds_to_the_schema(ipusim, monkeypatch):
    from ipusim.solvers.config import SOLVER_TYPES

    monkeypatch.delitem(SOLVER_TYPES, "MinimalResidual", raising=False)
    status, out, _ = ipusim("schema", "--plugin", Path(__file__).parents[2] / "scripts/examples/custom_solver.py")
    assert status == 0 and "stepFactor" in json.loads(out)["$defs"]["MinimalResidualSolver"]["properties"]
    del SOLVER_TYPES["MinimalResidual"]


def test_a_terminal_shows_progress_and_standard_output_stays_json():
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "ipusim", "solve", "mpir", "-p", "4,4,4", "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    shown = os.read(reader, 1 << 16).decode(errors="replace")
    os.close(reader), os.close(terminal)
    assert json.loads(done.stdout)["converged"] and "setting up" in shown


def test_graphenes_configs_run_unchanged(ipusim, shared):
    files = sorted((shared / "graphene-configs").iterdir())
    assert files
    for file in files:
        status, out, _ = ipusim("solve", file, "-p", "16,16,16", "-t", 8, "--json", "--solution", "x.npy")
        assert status == 0 and np.isfinite(np.load("x.npy")).all() and json.loads(out)["residual"] < 1, file.name


@pytest.mark.parametrize("name", ["bcsstk16", "orsirr_1", "jpwh_991", "sherman3"])
def test_mpir_on_public_matrices(ipusim, shared, name, true_residual):
    path = shared / "matrices" / f"{name}.mtx.gz"
    assert ipusim("solve", "mpir", "-m", path, "-t", 16, "--solution", "x.npy")[0] == 0
    A = read_matrix(path)
    assert true_residual(A, np.load("x.npy"), A @ np.ones(A.shape[0])) <= 1e-9


@pytest.mark.parametrize("name", ["a" * 300, "a\0b", ""])
def test_an_impossible_file_name_is_status_2(ipusim, name):
    status, _, err = ipusim("solve", config({"matrix": name}))
    assert status == 2 and "cannot be opened" in err


def test_an_impossible_solution_name_is_refused_before_the_solve(ipusim):
    status, _, err = ipusim("solve", "-p", "4,4,4", "--solution", "x" * 300 + ".npy")
    assert status == 2 and "cannot be written" in err and "Trying" not in err


@pytest.mark.parametrize("name", ["./a.mtx", "b.npy"])
def test_the_solution_never_replaces_the_problem(ipusim, convection, name):
    scipy.io.mmwrite("a.mtx", convection)
    np.save("b.npy", np.ones(210))
    before = Path(name).read_bytes()
    status, _, err = ipusim("solve", "mpir", "-m", "a.mtx", "--rhs", "b.npy", "--solution", name)
    assert status == 2 and "would overwrite" in err and Path(name).read_bytes() == before


def test_what_a_plugin_prints_stays_out_of_the_json(ipusim):
    Path("plugin.py").write_text("print('loaded')")
    _, out, err = ipusim("schema", "--plugin", "plugin.py")
    assert "$defs" in json.loads(out) and "loaded" in err


@pytest.mark.parametrize("method", [[], ["mpir-cg"]])
def test_limits_as_flags(ipusim, method):
    A = Poisson(6, 5, 4).tocsr()
    b = 1e6 * np.random.default_rng(0).standard_normal(120)
    np.save("b.npy", b)

    def solved(*flags):
        status, out, _ = ipusim("solve", *method, "-p", "6,5,4", "--rhs", "b.npy", "--solution", "x.npy", *flags)
        return status, np.linalg.norm(b - A @ np.load("x.npy")), json.loads(out)

    status, residual, summary = solved("--json", "--rtol", 1e-3)
    assert status == 0 and 1e-6 < residual / np.linalg.norm(b) <= 1e-3
    assert summary["config"]["solver"]["relTolerance"] == 1e-3
    status, residual, _ = solved("--json", "--rtol", 0, "--atol", 1e3)
    assert status == 0 and 1 < residual <= 1e3
    status, _, summary = solved("--json", "--maxiter", 1)
    assert (status, summary["reason"], summary["iterations"]) == (3, "iteration limit", 1)


def test_columns_of_the_right_hand_side_give_columns_of_the_solution(ipusim):
    planted = np.random.default_rng(0).standard_normal((120, 3))
    np.savetxt("b.csv", Poisson(6, 5, 4).tocsr() @ planted, delimiter=",")
    status, out, _ = ipusim("solve", "mpir", "-p", "6,5,4", "--rhs", "b.csv", "--solution", "x.mtx", "--json")
    assert status == 0 and [column["converged"] for column in json.loads(out)["columns"]] == [True] * 3
    np.testing.assert_allclose(scipy.io.mmread("x.mtx"), planted, atol=1e-7)
