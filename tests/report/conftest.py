import subprocess
import sys

import numpy as np
import pytest

import ipusim as ipu
from ipusim.report import Record, scaling
from ipusim.solvers import Poisson


@pytest.fixture(scope="session")
def small_ipus():
    return ipu.Machine.load(tiles_per_ipu=4)


@pytest.fixture(scope="session")
def solved(tmp_path_factory, small_ipus):
    """A solve on four small IPUs: its directory, its result and its record."""
    directory = tmp_path_factory.mktemp("solved")
    result = ipu.solve(Poisson(10, 9, 8), None, "mpir", tiles=16, machine=small_ipus, record=directory)
    return directory, result, Record.load(directory)


@pytest.fixture(scope="session")
def studied(small_ipus):
    """A weak-scaling study whose sizes are only priced."""
    return scaling(Poisson(8, 8, 4), "mpir", weak=True, ipus=[1, 2, 4], machines=small_ipus, solve_seconds=0)


@pytest.fixture
def counting():
    """Makes a program that adds 1 to a tensor and tells a listener, so many times."""

    def make(rounds, listener=None, name="x", stage="count"):
        with ipu.Program(2) as program:
            x = ipu.tensor(np.zeros(64, np.float32), mapping=ipu.counts([32, 32]), name=name)
            with ipu.repeat(rounds), ipu.stage(stage):
                x += 1
                if listener:
                    ipu.callback(listener, x.max())
            ipu.output("x", x)
        return program

    return make


@pytest.fixture
def command(tmp_path):
    def run(*arguments, status=0):
        line = [sys.executable, "-m", "ipusim", *map(str, arguments)]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    return run
