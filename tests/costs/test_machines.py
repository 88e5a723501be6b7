import json

import numpy as np
import pytest

import ipusim
from ipusim import InputError, Machine, dsl
from ipusim.documents import locate, preset_names
from ipusim.dsl import InOut, codelet, local


@pytest.mark.parametrize("preset", preset_names("machines"))
def test_every_constant_of_a_preset_has_a_unit_and_a_source(preset):
    Machine.load(preset)
    document = json.loads(locate(preset, "machines").read_text())
    sections = [document.pop(name, {}) for name in ("compute", "exchange", "memory")]
    for section in (document, *sections):
        for key in section.keys() - {"format", "name", "extends", "ipus"}:
            assert section[key].keys() == {"value", "unit", "source"} and section[key]["source"], key


@pytest.mark.parametrize(
    ("preset", "half", "single"), [("gc2", 124.5, 31.1), ("gc200", 250, 62.5), ("bow", 348.6, 87.1), ("c600", 280, 70)]
)
def test_presets_give_the_published_peaks(preset, half, single):
    machine = Machine.load(preset)
    teraflops = 2 * machine.tiles_per_ipu * machine.clock / 1e12
    assert teraflops * machine.compute.matrix_float16 == pytest.approx(half, rel=0.005)
    assert teraflops * machine.compute.matrix_float32 == pytest.approx(single, rel=0.005)


def test_only_machines_with_streaming_memory_have_remote_tensors():
    assert {Machine.load(name).remote_bytes for name in ("gc200", "bow", "pod64")} == {64 * 10**9}
    with ipusim.Program(1, "gc2") as program:
        dsl.remote_tensor(shape=10).to_tiles()
    with pytest.raises(ipusim.DoesNotFitError, match="'gc2' has no remote memory"):
        ipusim.estimate(program)


def test_a_users_file_changes_only_what_it_names(tmp_path):
    path = tmp_path / "mine.json"
    path.write_text(
        '\ufeff// faster\r\n{"extends": "bow", "compute": {"native_float64": true},'
        '"exchange": {"link_rate": {"value": 5e10, "unit": "bytes per second", "source": "a wish"},},}',
        encoding="utf-8",
    )
    expected = Machine.load("bow", name="mine", compute={"native_float64": True}, exchange={"link_rate": 5e10})
    assert Machine.load(path) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"extends": "gc200", "clok": 2e9}', "Did you mean 'clock'"),
        ('{"extends": "gc200", "clock": {"value": 2, "unit": "GHz"}}', "must be given in Hz"),
        ('{"extends": "gc200", "clock": 1.85}', "clock"),
        ('{"extends": "gc200", "exchange": {"link_rate": 0}}', "exchange.link_rate"),
        ('{"extends": "gc200", "exchange": {"rack_ipus": 7}}', "exchange.rack_ipus"),
        ('{"extends": "gc200", "compute": {"divide": 1e300}}', "compute.divide"),
        ('{"extends": "mine.json"}', "leads back"),
        ('{"clock": 1e9}', '"extends"'),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "mine.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Machine.load(tmp_path / "mine.json")


def test_tile_memory_counts_data_stack_code_and_exchange_code():
    @codelet
    def touch(x: InOut):
        scratch = local(10)
        x[0] = scratch[3]

    sizes = {"reserved": 1000, "stack": 2000, "control_code": 500, "instruction": 4, "argument": 4}
    with ipusim.Program(2, Machine.load(memory=sizes | {"exchange_fragment": 8})) as program:
        x = dsl.tensor(np.zeros(202, np.float32))
        touch(x)
        dsl.copy_blocks(x, x, [0, 10, 20], [101, 102, 103], 1)
    data, array, fragments = 408, 40, 3 * 8
    # The kernel clears, loads and stores. The superstep and the program's end take two instructions each.
    code = 3 * 4 + 2 * 2 * 4 + 4
    assert ipusim.run(program).peak_tile_bytes == 1000 + 2000 + 500 + data + array + fragments + code
