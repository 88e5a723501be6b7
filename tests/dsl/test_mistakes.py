"""A mistake made while tracing is an error that names the user's line and says what to write."""

import linecache
import math
import re
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest
from harness import evaluate

import ipusim as ipu

MISTAKES = {
    "if x.sum() > 0: pass": "with if_(condition)",
    "while s: pass": "while_(lambda",
    "s > 0 and s < 2": "combine conditions with &",
    "max(s, 1)": "np.where",
    "range(s)": "with repeat(count)",
    "math.sqrt(s)": "NumPy's functions",
    "np.asarray(x)": "output(name, x)",
    "f'{x}'": "ipusim.print",
    "np.sort(x)": "no numpy.sort",
    "np.sum(x, where=True)": "numpy.sum on tensors",
    "np.ones(4).__iadd__(x)": "a NumPy array cannot take",
    "x + ipu.zeros(3)": "cannot broadcast shapes (4,) and (3,)",
    "x[...] = [1, 2]": "cannot assign shape (2,)",
    "ipu.codelet(lambda a: a).on([False, True])": "np.flatnonzero(mask)",
    "x[4]": "has shape (4,)",
    "x[s:]": "dynamic_slice",
    "x[x > 0]": "np.where for a mask",
    "x[x > 0] = x": "a mask takes one value",
    "x.reshape(3)": "cannot reshape",
    "x.sum(1)": "out of bounds",
    "ipu.zeros(0).max()": "no maximum",
    "s += 0.5": "does not fit",
    "x << 1": "needs integers",
    "ipu.zeros(1, 'int8') + 300": "does not fit in int8",
    "ipu.tensor([1j])": "real numbers",
    "ipu.tensor([[1], [2, 3]])": "not an array of numbers",
    "ipu.tensor(x)": "a tensor already",
    "np.broadcast_to(x, (2, 4))[...] = 0": "read-only",
    "ipu.zeros(4, mapping=ipu.on_tile(2))": "tiles 0 to 1",
    "ipu.zeros(4, mapping=ipu.counts([1, 2]))": "places 3 elements",
    "ipu.zeros(4, mapping=1)": "not a mapping",
    "ipu.intervals([(0, 0, 2), (1, 1, 4)])": "exactly once",
    "ipu.copy_blocks(x, ipu.empty(2), [3], [0], [2])": "covers elements 3 to 5",
    "x + x.to_remote()": "to_tiles()",
    "x.to_host()[0]": "copied rather than indexed",
    "ipu.copy(x, ipu.remote_tensor(shape=6), offset=3)": "does not fit",
    "ipu.print('{} {}', x)": "cannot format",
    "ipu.output('y', x); ipu.output('y', x)": "already has an output",
    "with ipu.if_(x > 0): pass": ".any() or .all()",
    "with ipu.else_(): pass": "must directly follow",
    "with ipu.while_(s > 0): pass": "lambda: condition",
    "with ipu.repeat(x[0]): pass": "a repeat count is an integer",
    "with ipu.repeat(2.5): pass": "a repeat count is an integer",
    "with ipu.repeat(2): ipu.output('y', x)": "Move it out of that block",
    "ipu.function(lambda a, b: a.fill(b))(x, x)": "in two ways",
    "if ipu.if_(s > 0): pass": "Write `with if_(...):`",
    "for i in ipu.repeat(3): pass": "Write `with repeat(...):`",
    "f = ipu.function(lambda a: f(a)); f(x)": "cannot call itself",
    "ipu.tensor([300], 'int8')": "do not fit in int8",
    "ipu.tensor([s, s])": "stack([...])",
    "ipu.Program('pod4')": "machine=",
    "ipu.zeros(2.5)": "a shape is",
    "ipu.concatenate([])": "cannot join",
    "ipu.tile_id()": "only inside a @codelet",
}
REBINDINGS = [
    "with ipu.repeat(3):\n    x = x + 1",
    "with ipu.while_(lambda: s < 3):\n    s = s + 1",
    "with ipu.while_(lambda: s < 3):\n    s = ipu.scalar(3)",
    "with ipu.repeat(3):\n    x, y = y, x",
    "with ipu.if_(s > 0):\n    x = y",
    "with ipu.if_(s > 0):\n    x = y + 1\nx + 1",
    "with ipu.repeat(3):\n    z = x + 1\nz + 1",
    "count = 0\nwith ipu.repeat(3):\n    count += 1",
    "count = np.zeros(2)\nwith ipu.repeat(3):\n    count += 1",
    "last = None\nwith ipu.repeat(3):\n    x += 0 if last is None else last\n    last = x * 1",
    "found = False\nwith ipu.if_(s > 0):\n    found = True\nipu.scalar(found)",
    "state = SimpleNamespace(x=x)\nwith ipu.repeat(3):\n    state.x = state.x * 2",
    "state = {'x': [x]}\nwith ipu.repeat(3):\n    state['x'][0] = state['x'][0] * 2",
    "def step():\n    nonlocal x\n    x = x + 1\nwith ipu.repeat(3):\n    step()",
]


def trace(text):
    """Run the text as the body of a function in `user.py`, from line 2 on."""
    names = {"ipu": ipu, "np": np, "math": math, "SimpleNamespace": SimpleNamespace}
    source = "def build(x, y, s):\n" + textwrap.indent(text, "    ")
    linecache.cache["user.py"] = len(source), None, source.splitlines(True), "user.py"
    exec(compile(source, "user.py", "exec"), names)
    with ipu.Program(2):
        names["build"](ipu.ones(4), ipu.zeros(4), ipu.scalar(1))


@pytest.mark.parametrize("text", MISTAKES)
def test_a_mistake_is_diagnosed(text):
    with pytest.raises(ipu.TraceError, match="^user.py:2: .*" + re.escape(MISTAKES[text])):
        trace(text)


@pytest.mark.parametrize("text", REBINDINGS)
def test_rebinding_in_a_device_block_is_never_silent(text):
    with pytest.raises(ipu.TraceError, match=r"^user.py:\d: .*\[\.\.\.\] = value"):
        trace(text)


def test_rebinding_at_the_top_level_of_a_script():
    with ipu.Program(2), pytest.raises(ipu.TraceError, match="`a` is assigned inside this repeat"):
        exec("a = ipu.ones(2)\nwith ipu.repeat(3):\n    a = a + 1", {"ipu": ipu})


@pytest.mark.parametrize("leave", ["break", "continue", "return"])
def test_python_cannot_jump_out_of_a_device_block(leave):
    with pytest.raises(ipu.TraceError, match=r"^user.py:3: .*left by"):
        trace(f"for _ in range(2):\n    with ipu.if_(s > 0):\n        x += 1\n        {leave}\n    y += 1")


def test_temporaries_and_python_loops_may_reuse_names():
    def build():
        x, t = ipu.ones(2), ipu.zeros(2)
        for k in range(2):
            with ipu.repeat(2):
                t = x * 2
                t = t + k
                for j in range(2):
                    x += j * t
        return x

    assert evaluate(build).tolist() == [85, 85]


def test_an_unknown_type_is_refused_with_the_alternatives():
    with pytest.raises(ipu.TraceError, match="An IPU has no type .*twofloat32"):
        trace("ipu.zeros(1, complex)")


def test_tensors_need_their_own_open_program():
    with ipu.Program(1):
        x = ipu.ones(2)
    with pytest.raises(ipu.TraceError, match="with Program"):
        x + 1
    with ipu.Program(1), pytest.raises(ipu.TraceError, match="another program"):
        x + 1


def test_an_exception_while_tracing_leaves_no_state_behind():
    with ipu.Program(2) as program:
        x = ipu.ones(2)
    with pytest.raises(ZeroDivisionError), program:
        x += 10
        ipu.output("x", x)
        ipu.input("unused", 2)
        ipu.remote_tensor(shape=10**12)
        ipu.tensor(np.zeros(10**6, np.int8), persistent=True).astype("float64")
        ipu.record("unseen", x)
        with ipu.repeat(2), ipu.stage("doomed"):
            raise ZeroDivisionError
    with program:
        with pytest.raises(ZeroDivisionError), ipu.repeat(2):
            x += 100
            raise ZeroDivisionError
        ipu.output("x", x + 1)
    result = ipu.run(program)
    assert result["x"].tolist() == [2, 2]
    assert result.records == {}
    assert result.peak_tile_bytes < 10_000
