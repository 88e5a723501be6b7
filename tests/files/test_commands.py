"""Files, names and numbers as they reach the commands."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import ipusim as ipu
from ipusim.launch import engine
from ipusim.machine import Machine
from ipusim.solvers import Poisson, files
from ipusim.solvers.problems import poisson

JACOBI = {"type": "Jacobi", "maxIterations": 1}
NOT_UTF8 = os.fsdecode(b"caf\xe9")


@pytest.fixture
def small(ipusim):
    """The command, in a directory with the matrix a.csv."""
    Path("a.csv").write_text("row,col,value\n1,1,4\n1,2,-1\n2,1,-1\n2,2,3\n")
    return ipusim


@pytest.mark.parametrize("command", ["solve", "fit", "dump", "sweep"])
def test_the_flag_that_a_refusal_names_settles_it(ipusim, command):
    Path("a.txt").write_text("1 1 4\n2 2 3\n1 2 1\n")
    status, _, err = ipusim(command, "mpir", "-m", "a.txt")
    assert status == 2 and "--read-as triplets" in err
    assert ipusim(command, "mpir", "-m", "a.txt", "--read-as", "triplets")[0] == 0


def test_words_about_numbers_hold_for_the_vectors_too(small):
    Path("b.txt").write_text("1,250\n2,500\n")
    for spelling, scale in (("decimal-comma", 1), ("decimal-point", 1000)):
        x = ipu.solve("a.csv", "b.txt", read_as=spelling).x
        assert np.allclose([[4, -1], [-1, 3]] @ x, [1.25 * scale, 2.5 * scale])
    assert np.allclose(ipu.solve("a.csv", "b.txt", {"readAs": "decimal-point"}).x, x)


def test_one_file_gives_the_matrix_the_right_hand_side_and_the_partition(ipusim):
    A, b = Poisson(3, 2, 2).tocsr(), np.arange(12.0)
    Path("case").mkdir()
    scipy.io.savemat("case/s.mat", {"K": A, "M": 2 * A, "b": b, "owner": np.arange(12) % 3})
    keys = {"extends": "mpir", "matrix": "s.mat:K", "b": "s.mat", "partition": "s.mat:owner"}
    Path("case/run.json").write_text(json.dumps(keys))
    status, out, _ = ipusim("solve", "case/run.json", "--solution", "x.mtx", "--json")
    assert status == 0 and json.loads(out)["tiles"] == 3
    assert np.allclose(A @ scipy.io.mmread("x.mtx").ravel(), b)
    status, out, _ = ipusim("sweep", "case/run.json", "--rhs", "case/s.mat:b", "--json")
    assert status == 0 and json.loads(out)[0]["converged"]


def test_the_solution_never_replaces_a_file_that_was_named_with_a_colon(small):
    files.write_vector("b.mtx", [1, 2])
    status, _, err = small("solve", "-m", "a.csv", "--rhs", "b.mtx:b", "--solution", "b.mtx")
    assert status == 2 and "overwrite" in err


def test_several_solutions_are_saved_as_columns(small):
    Path("b.csv").write_text("wind,snow\n3,4\n2,-1\n")
    assert small("solve", "mpir", "-m", "a.csv", "--rhs", "b.csv", "--solution", "x.mtx")[0] == 0
    assert np.allclose(scipy.io.mmread("x.mtx"), [[1, 1], [1, 0]])


def test_a_complex_system_goes_from_files_to_a_file(ipusim):
    Path("a.csv").write_text("row,col,re,im\n1,1,4,1\n1,2,-1,0\n2,1,0,1\n2,2,3,0\n")
    Path("b.csv").write_text("1+2i\n3-1i\n")
    assert ipusim("solve", "-m", "a.csv", "--rhs", "b.csv", "--solution", "x.mat")[0] == 0
    assert np.allclose([[4 + 1j, -1], [1j, 3]] @ scipy.io.loadmat("x.mat")["x"], [[1 + 2j], [3 - 1j]])


@pytest.mark.parametrize("command", ["solve", "fit", "sweep"])
def test_names_that_are_not_utf8(small, command):
    os.rename("a.csv", f"{NOT_UTF8}.csv")
    Path(f"{NOT_UTF8}.json").write_text(json.dumps(JACOBI))
    Path(f"{NOT_UTF8}.machine").write_text('{"extends": "gc200"}')
    names = [f"{NOT_UTF8}.json", "-m", f"{NOT_UTF8}.csv", "--machine", f"{NOT_UTF8}.machine", "-d", NOT_UTF8]
    assert small(command, *names)[0] == 0
    assert any(name.endswith(".parquet") for name in os.listdir(NOT_UTF8))
    assert command == "sweep" or small("report", NOT_UTF8)[0] == 0
    assert small(command, *names, "--rhs", f"{NOT_UTF8}.missing")[0] == 2


def numeric_keys(values, path=()):
    for key, value in values.items():
        if isinstance(value, dict):
            yield from numeric_keys(value, (*path, key))
        elif not isinstance(value, str | bool):
            yield (*path, key)


@pytest.mark.parametrize("number", [10**30, -(10**30), 10**400], ids=["large", "negative", "past float64"])
def test_an_absurd_number_in_a_machine_is_refused(number):
    machine = Machine.load("gc200")
    for path in numeric_keys(machine.model_dump()):
        changes = number
        for key in reversed(path):
            changes = {key: changes}
        with pytest.raises(ipu.InputError, match=path[-1]):
            Machine.load(machine, **changes)


@pytest.mark.parametrize("number", [10**30, -1, "nan", "1e999"])
@pytest.mark.parametrize("flag", ["--tiles", "--maxiter", "--rtol", "--atol", "--groups", "--checkpoint-every"])
def test_an_absurd_number_in_a_flag_is_refused_or_works(small, flag, number):
    status, _, err = small("solve", "mpir", "-m", "a.csv", "--runtime", "inline", "--checkpoint", "c", flag, number)
    assert status == 2 or (status == 0 and float(number) > 0), err


def test_a_grid_that_the_host_cannot_hold_is_refused_before_any_set_up(ipusim, monkeypatch):
    monkeypatch.setattr(engine, "usable_memory", lambda: 16 << 30)
    status, _, err = ipusim("solve", "-p", "1000,1000,1000")
    assert status == 1 and "16.0 GiB" in err and "Trying" not in err


def test_a_grid_is_not_built_if_the_host_cannot_hold_it(ipusim, monkeypatch):
    monkeypatch.setattr(poisson, "available_memory", lambda: 16 << 30)
    status, _, err = ipusim("dump", "mpir", "-p", "1000,1000,1000", "--partition", "metis")
    assert status == 2 and "16 GiB are available" in err


def test_millions_of_empty_tiles_are_refused(ipusim):
    status, _, err = ipusim("solve", "-p", "8,8,8", "-t", 2**21)
    assert status == 2 and "500,000 more tiles than rows" in err


def test_a_bad_extends_names_its_file_and_key(small):
    Path("m.json").write_text('{"extends": "gc2000"}')
    Path("c.json").write_text('{"extends": "mpri"}')
    for file, arguments in (("m.json", ["--machine", "m.json"]), ("c.json", ["c.json"])):
        status, _, err = small("solve", "-m", "a.csv", *arguments)
        assert status == 2 and file in err and "extends" in err
