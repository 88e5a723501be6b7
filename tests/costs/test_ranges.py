"""Every prediction comes with a range, which is the same wherever it is shown."""

import json

import numpy as np
import pytest
from release.command import ipusim as command
from release.problems import STORED

import ipusim
from ipusim import dsl, report
from ipusim.compiler.costs.ranges import MEASURED_KINDS, UNMEASURED_FACTOR, UNMEASURED_KINDS, range_of
from ipusim.compiler.costs.work import RESOURCES
from ipusim.solvers import Poisson


def sums(ipus=2, dtype=np.float32, remote=False):
    with ipusim.Program(ipus * 2, ipusim.Machine.load(tiles_per_ipu=2)) as program:
        x = dsl.tensor(np.ones(ipus * 200, dtype))
        with dsl.repeat(3):
            x += x.sum()
            if remote:
                dsl.copy(x, dsl.remote_tensor(shape=x.shape, dtype=x.dtype))
        dsl.output("x", x)
    return program


def test_every_resource_is_of_exactly_one_kind():
    charges = [charge for kind in (MEASURED_KINDS | UNMEASURED_KINDS).values() for charge in kind.charges]
    assert len(charges) == len(set(charges))
    assert set(RESOURCES) <= set(charges)


def test_each_kind_widens_its_own_share():
    factor = MEASURED_KINDS["compiled code"].factor
    found = range_of({"issue": 750, "float64_add": 250}, 1000, clock=1e3)
    assert found.low_cycles == round(750 / factor + 250 / UNMEASURED_FACTOR)
    assert found.high_seconds == round(750 * factor + 250 * UNMEASURED_FACTOR) / 1e3
    assert (found.unmeasured_share, found.unmeasured) == (0.25, {"float64": 0.25})


def test_a_run_its_estimate_and_its_record_agree(tmp_path):
    program = sums(dtype=np.float64, remote=True)
    result = ipusim.run(program, record=tmp_path)
    estimate = ipusim.estimate(program)
    record = report.Record.load(tmp_path)
    assert result.range == estimate.range == report.time_range(record)
    assert record.summary["range"] == result.range.summary()
    assert result.range.low_cycles < result.cycles < result.range.high_cycles
    assert sum(result.range.charges.values()) == pytest.approx(result.cycles, abs=2 * result.supersteps)
    remote_share = estimate.transfer_cycles / estimate.cycles
    assert result.range.unmeasured["remote memory"] == pytest.approx(remote_share, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ({"ipus": 16}, set()),
        ({"dtype": np.float64}, {"float64"}),
        ({"remote": True}, {"remote memory"}),
        ({"ipus": 32}, {"links over more than 16 IPUs"}),
        ({"ipus": 128}, {"links over more than 16 IPUs", "gateways"}),
    ],
)
def test_prices_that_no_measurement_covers_are_named(options, kinds):
    found = ipusim.estimate(sums(**options)).range
    assert set(found.unmeasured) == kinds
    assert (found.unmeasured_share > 0) == bool(kinds)
    assert all(kind in str(found) for kind in kinds)


def test_a_program_that_does_nothing_takes_no_time():
    with ipusim.Program(1) as program:
        pass
    assert ipusim.run(program).range.high_seconds == ipusim.estimate(program).range.high_cycles == 0


def test_solves_reports_and_sweeps_show_it(tmp_path):
    result = ipusim.solve(Poisson(4, 4, 4), None, "mpir", tiles=2)
    assert result.range.low_seconds < result.device_seconds < result.range.high_seconds
    done = command("solve", "mpir", "-p", "4,4,4", "-t", "2", "--json", "-d", tmp_path)
    assert json.loads(done.stdout)["range"] == result.range.summary()
    assert str(result.range) in report.summarise(report.Record.load(tmp_path))
    (row,) = report.sweep(Poisson(4, 4, 4), None, "mpir", tiles=2).to_pylist()
    assert (row["low_seconds"], row["high_seconds"]) == (result.range.low_seconds, result.range.high_seconds)


def test_a_record_that_stores_no_range_has_one():
    record = report.Record.load(STORED / "record")
    found = report.time_range(record)
    assert found.low_cycles < record.summary["cycles"] < found.high_cycles
    assert report.reprice(record, "bow").summary["range"]["high_seconds"] < found.high_seconds
