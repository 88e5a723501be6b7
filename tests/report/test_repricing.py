import functools
import json
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ipusim as ipu
from ipusim.report import Record, reprice
from ipusim.runtime import ledger
from ipusim.solvers import Poisson


@ipu.codelet
def uneven(x: ipu.InOut, wide: ipu.InOut):
    """Which tile is slowest depends on the values and on the prices."""
    for i in range(len(x)):
        while x[i] > 1:
            x[i] = x[i] / 2
    if ipu.tile_id() == 5:
        wide[0] = wide[0] * wide[0] + 0.1


def recorded(machine, rounds=4, **options):
    rng = np.random.default_rng(0)
    with ipu.Program(12, machine) as program:
        x = ipu.tensor(rng.random(240, np.float32), mapping=ipu.counts([20] * 12))
        wide = ipu.tensor(np.full(12, 0.5), ipu.float64, ipu.counts([1] * 12))
        far, near = ipu.remote_tensor(shape=240), ipu.host_tensor(np.ones(240, np.float32))
        with ipu.repeat(rounds):
            x[...] = x[::-1] * x.sum()
            uneven(x, wide)
            ipu.copy(x, far)
            ipu.copy(x, near)
            ipu.callback(lambda value: None, x.max())
        ipu.output("wide", wide)
    with tempfile.TemporaryDirectory() as directory:
        ipu.run(program, record=directory, **options)
        return Record.load(directory)


@functools.cache
def original():
    return recorded(ipu.Machine.load(tiles_per_ipu=4))


def assert_same_times(repriced, fresh):
    for key in ("cycles", "device_seconds", "ipus", "range"):
        assert repriced.summary[key] == fresh.summary[key]
    assert repriced["timeline"].drop_columns("row").equals(fresh["timeline"].drop_columns("row"))
    assert repriced["residuals"].equals(fresh["residuals"])


@settings(max_examples=12)
@given(st.data())
def test_it_equals_a_fresh_run_whatever_prices_change(data):
    machine, factors = ipu.Machine.load(tiles_per_ipu=4), st.sampled_from([1, 0.3, 7.7])
    changes = {
        name: {
            key: value * data.draw(factors)
            for key, value in getattr(machine, name).model_dump().items()
            if isinstance(value, float) and key != "efficiency"
        }
        for name in ("compute", "exchange")
    }
    changes["compute"]["native_float64"] = data.draw(st.booleans())
    changes["clock"] = machine.clock * data.draw(factors)
    assert_same_times(reprice(original(), **changes), recorded(ipu.Machine.load(machine, **changes)))


@pytest.mark.parametrize("preset", ["bow", "pod64"])
def test_a_repriced_solve_equals_a_fresh_one(solved, tmp_path, preset):
    machine = ipu.Machine.load(preset, tiles_per_ipu=4, exchange={"link_rate": 1e8}, compute={"divide": 40})
    ipu.solve(Poisson(10, 9, 8), None, "mpir", tiles=16, machine=machine, record=tmp_path)
    repriced = reprice(solved[2], machine)
    assert repriced.summary["cycles"] != solved[1].cycles
    assert_same_times(repriced, Record.load(tmp_path))
    assert repriced["tiles"]["compute_cycles"].null_count == 16
    assert reprice(repriced, ipu.Machine.load(tiles_per_ipu=4)).summary["cycles"] == solved[1].cycles


def test_merged_work_allows_all_but_new_compute_prices(small_ipus, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_ENTRIES", 0)
    record = recorded(small_ipus, rounds=40)
    assert any(record["supersteps"]["merged"].to_pylist())
    changes = {"clock": 2e9, "exchange": {"link_rate": 1e8}}
    assert_same_times(reprice(record, **changes), recorded(ipu.Machine.load(small_ipus, **changes), rounds=40))
    with pytest.raises(ipu.InputError, match="varied too much"):
        reprice(record, compute={"divide": 50})


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"workers": 4}, "'workers', which is 6 and not 4"),
        ({"tiles_per_ipu": 8}, "'tiles_per_ipu'"),
        ({"memory": {"stack": 1}}, "'memory.stack'"),
        ({"tile_bytes": 1000}, "fullest tile needs"),
        ({"remote_bytes": 1}, "remote memory needs 960 bytes"),
        ({"ipus": 2}, "need 3 IPUs"),
        ({"clok": 1}, "Did you mean 'clock'"),
    ],
)
def test_a_machine_that_needs_another_plan_is_refused(changes, message):
    with pytest.raises(ipu.InputError, match=message):
        reprice(original(), **changes)


def test_records_that_cannot_support_it_are_refused(tmp_path, counting):
    with ipu.Program(1) as program:
        ipu.output("time", ipu.clock())
    ipu.run(program, record=tmp_path / "timed")
    with ipu.Session(counting(9), record=tmp_path / "left") as session:
        session.start()
        session.step(2)
    record = original()
    renamed = record["work"].rename_columns([name.upper() for name in record["work"].column_names])
    for refused, message in [
        (Record.load(tmp_path / "timed"), "reads the device's clock"),
        (Record.load(tmp_path / "left"), "'interrupted'"),
        (Record(record.summary, record.tables | {"work": renamed}), "another release"),
        (
            Record(record.summary | {"machine": record.summary["machine"] | {"clock": 1e9}}, record.tables),
            "another rel",
        ),
    ]:
        with pytest.raises(ipu.InputError, match=message):
            reprice(refused, clock=2e9)


def test_the_command(tmp_path, command):
    original().save(tmp_path / "run")
    done = command("reprice", "run", "--set", "exchange.link_rate = 1e8", "--native-float64", "-d", "new", "--json")
    expected = reprice(original(), exchange={"link_rate": 1e8}, compute={"native_float64": True}).summary["cycles"]
    assert json.loads(done.stdout)["cycles"] == Record.load(tmp_path / "new").summary["cycles"] == expected
    assert "such as clock=2e9" in command("reprice", "run", "--set", "clock", status=2).stderr
    assert "holds the original" in command("reprice", "run", "--set", "clock=1e9", "-d", "run/", status=2).stderr
