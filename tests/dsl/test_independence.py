"""What a program means does not depend on what the process has traced or imported before."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import ipusim as ipu

CELLS = {
    "streaming": """
        stored = ipu.remote_tensor(np.arange(24, dtype=np.float32).reshape(6, 4))
        sums = ipu.zeros(4)
        with ipu.repeat(3) as i:
            chunk = stored.to_tiles(offset=i * 2, rows=2)
            sums += chunk.sum(axis=0)
        ipu.output("result", sums.sum())
    """,
    "while": """
        total = ipu.scalar(0.0)
        with ipu.while_(lambda: total < 276):
            larger = total + 138
            total[...] = larger
        ipu.output("result", total)
    """,
    "alias in a branch": """
        total = ipu.scalar(275.0)
        with ipu.if_(total > 0):
            alias = total
            alias += 1
        ipu.output("result", total)
    """,
    "in a container": """
        total, kept = ipu.scalar(0.0), globals().get("kept", {})
        with ipu.repeat(2):
            kept["next"] = total + 138
            total[...] = kept["next"]
        ipu.output("result", total)
    """,
}


def cell(body, head="with ipu.Program(tiles=2) as program:"):
    return f"{head}\n{textwrap.indent(textwrap.dedent(body), '    ')}"


@pytest.mark.parametrize("name", CELLS)
def test_a_cell_runs_twice_in_one_namespace(name):
    names = {"ipu": ipu, "np": np}
    for _ in range(2):
        exec(cell(CELLS[name]), names)
        assert ipu.run(names["program"], backend="reference")["result"] == 276


@pytest.mark.parametrize("name", CELLS)
def test_a_cell_that_failed_is_traced_again_into_the_same_program(name):
    names = {"ipu": ipu, "np": np, "program": ipu.Program(tiles=2)}
    with pytest.raises(ZeroDivisionError):
        exec(cell(CELLS[name], "with program:") + "\n    1 / 0", names)
    exec(cell(CELLS[name], "with program:"), names)
    assert ipu.run(names["program"], backend="reference")["result"] == 276


def test_a_real_rebinding_is_refused_each_time():
    names = {"ipu": ipu}
    for _ in range(2):
        with pytest.raises(ipu.TraceError, match="`x` is assigned inside this repeat"):
            exec(cell("x = ipu.zeros(2)\nwith ipu.repeat(2):\n    x = x + 1"), names)


def test_a_function_tells_an_argument_of_another_program_from_its_own_tensor():
    with ipu.Program(tiles=2):
        foreign = ipu.zeros(2)
    with ipu.Program(tiles=2):
        own = ipu.zeros(2)
        fill = ipu.function(lambda value: own.fill(value))
        with pytest.raises(ipu.TraceError, match="belongs to another program"):
            fill(foreign)


FRESH = """
import sys
import ipusim
assert "numpy" not in sys.modules

import numpy as np
from ipusim.dsl import Program, output, tensor
from ipusim.dsl.tensors import NUMPY_FUNCTIONS, Tensor

abilities = dict(NUMPY_FUNCTIONS), dict(vars(Tensor))
left, right = np.arange(6, dtype=np.float32).reshape(2, 3), np.arange(12, dtype=np.float32).reshape(3, 4)
with Program(tiles=2) as program:
    a, b = tensor(left), tensor(right)
    assert "ipusim.ops" not in sys.modules
    for number, product in enumerate([a @ b, left @ b, np.matmul(a, b), np.dot(a, b), a.dot(b)]):
        output(str(number), product)
    try:
        a @ a
    except ipusim.TraceError as error:
        assert str(error).startswith("<string>:"), error
    else:
        raise AssertionError("shapes that do not match were accepted")
for product in ipusim.run(program, backend="reference").outputs.values():
    assert np.array_equal(product, left @ right)

import ipusim.ops, ipusim.solvers
assert abilities == (NUMPY_FUNCTIONS, dict(vars(Tensor)))
"""


def test_tensors_can_do_everything_in_a_fresh_interpreter():
    done = subprocess.run([sys.executable, "-c", FRESH], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
