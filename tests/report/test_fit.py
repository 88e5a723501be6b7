import json

import numpy as np
import pytest
from scipy import sparse

import ipusim as ipu
from ipusim.report import Record, fit
from ipusim.solvers import Poisson, build_program

JACOBI = {"type": "Jacobi", "maxIterations": 1}
MACHINE = ipu.Machine.load(tiles_per_ipu=4, tile_bytes=80_000)


def test_the_peak_is_that_of_a_run(solved, small_ipus):
    result = fit(Poisson(10, 9, 8), None, "mpir", tiles=16, machine=small_ipus)
    assert (result.fits, result.refusal, result.fewest_ipus) == (True, None, 1)
    assert result.record["memory"].equals(solved[2]["memory"])
    assert result.record.summary["peak_tile_bytes"] == solved[1].peak_tile_bytes


@pytest.mark.parametrize("tiles", [1, 6, 200])
@pytest.mark.parametrize("A", [Poisson(31, 29, 37), Poisson(20, 20, 30).tocsr()], ids=["grid", "stored"])
def test_the_fewest_ipus_are_the_first_that_a_session_accepts(A, tiles):
    result = fit(A, None, JACOBI, tiles=tiles, machine=MACHINE, partition=None if isinstance(A, Poisson) else "blocks")

    def accepts(ipus):
        partition = None if isinstance(A, Poisson) else "blocks"
        try:
            ipu.Session(build_program(A, None, JACOBI, tiles=4 * ipus, machine=MACHINE, partition=partition))
        except ipu.DoesNotFitError:
            return False
        return True

    assert result.fewest_ipus == next(ipus for ipus in range(1, 50) if accepts(ipus)) > 2
    assert result.partition_ipus == next(ipus for ipus in (4, 8, 16, 32, 64) if accepts(ipus))
    assert result.fits == (tiles == 200) == (result.record.summary["peak_tile_bytes"] <= 80_000)
    assert result.record.summary["tile_bytes"] == 80_000


def test_more_ipus_hold_a_row_that_is_too_long_for_a_tile():
    A = sparse.eye_array(20_000, format="lil")
    A[0, :] = 1
    result = fit(A.tocsr(), None, JACOBI, tiles=4, machine=MACHINE, partition="blocks")
    assert not result.fits
    assert fit(A.tocsr(), None, JACOBI, tiles=4 * result.fewest_ipus, machine=MACHINE, partition="blocks").fits


def test_no_number_of_ipus_helps_if_a_tile_cannot_hold_the_code():
    memory = MACHINE.memory
    cramped = ipu.Machine.load(MACHINE, tile_bytes=memory.reserved + memory.stack + memory.control_code + 100)
    result = fit(sparse.eye_array(200, format="csr"), None, JACOBI, tiles=4, machine=cramped, partition="blocks")
    assert (result.fits, result.fewest_ipus) == (False, None)


def test_a_program_that_overflows():
    with ipu.Program(2) as program:
        ipu.output("y", ipu.tensor(np.ones(200_000, np.float32), mapping=ipu.on_tile(1), name="big"))
    result = fit(program)
    assert not result.fits and "tile 1" in result.refusal
    assert {"tensor": "big", "fullest_tile_bytes": 800_000} in result.record["memory"].select(
        ["tensor", "fullest_tile_bytes"]
    ).to_pylist()


def test_the_command(command, tmp_path):
    document = json.loads(command("fit", "mpir", "-p", "20,20,20", "-t", 1, "--json", "-d", "out", status=2).stdout)
    live = sum(row["fullest_tile_bytes"] for row in document["tensors"] if row["live_at_peak"])
    assert live + document["overhead_bytes"] == document["peak_tile_bytes"] > document["tile_bytes"]
    assert (document["fits"], document["fewest_ipus"]) == (False, 1)
    assert Record.load(tmp_path / "out").summary["status"] == "compiled"
    assert command("fit", "-p", "20,20,20").stdout.split()[:2] == ["Fits", "yes"]
