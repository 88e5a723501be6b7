import runpy
from pathlib import Path

import numpy as np
import pytest
from harness import assert_same_bits

import ipusim as ipu

EXAMPLES = Path(__file__).parents[2] / "scripts" / "examples"


def run_example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def test_first_program(capsys):
    assert run_example("first_program")["result"]["a"].tolist() == [11, 12, 13, 14]
    printed = capsys.readouterr()
    assert printed.out.startswith("The host got [1. 2. 3. 4.]\n")
    assert printed.err == "a = [1. 2. 3. 4.]\n"


def test_own_codelet():
    example = run_example("own_codelet")
    x, y, steps = np.zeros((3, *example["REAL"].shape), np.float32)
    for _ in range(example["LIMIT"]):
        inside = x * x + y * y <= 4
        x, y = np.where(inside, [x * x - y * y + example["REAL"], 2 * x * y + example["IMAGINARY"]], [x, y])
        steps += inside
    for result in (example["in_bands"], example["dealt_out"]):
        np.testing.assert_array_equal(result["steps"], steps)
    assert example["dealt_out"].cycles < example["in_bands"].cycles


def diffused(plate, steps):
    for _ in range(steps):
        p = np.pad(plate, 1)
        plate = plate + 0.2 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * plate)
    return plate


def test_heat_stencil():
    example = run_example("heat_stencil")
    assert_same_bits(example["result"]["plate"], diffused(example["start"], 50))
    uneven = np.random.default_rng(0).random((19, 3), np.float32)
    checked = example["simulate"](uneven, 2, machine=ipu.Machine.load("pod4", tiles_per_ipu=2), checks=True)
    assert_same_bits(checked["plate"], diffused(uneven, 2))


def test_streaming():
    example = run_example("streaming")
    table = example["table"].astype(np.float64)
    np.testing.assert_allclose(example["result"]["table"], (table - table.mean(0)) / table.std(0), atol=1e-5)
    with pytest.raises(ipu.DoesNotFitError):
        example["standardise"](table, chunk_rows=len(table))
