"""Runs a program on both backends, and compares results bit for bit."""

import importlib.util
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from hypothesis import Phase, settings

import ipusim as ipu


def examples(count, shrink=True):
    """This many examples with the seeded profile, and more in proportion with another."""
    phases = [Phase.explicit, Phase.generate] + [Phase.shrink] * shrink
    return settings(max_examples=count * settings().max_examples // 100, phases=phases)


def assert_same_bits(actual, expected, what=""):
    """All NaNs count as equal, but the two zeros do not."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    np.testing.assert_array_equal(actual, expected, err_msg=what, strict=True)
    if actual.dtype.kind == "f":
        numbers = ~np.isnan(actual)
        np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]), err_msg=what)


def run_both(program, inputs=None):
    """The result, which must be the same on both backends in values and in cycles."""
    native, reference = (ipu.run(program, inputs, backend=name, runtime="inline") for name in ("llvm", "reference"))
    for name in reference.outputs:
        assert_same_bits(native[name], reference[name], f"output {name}")
    np.testing.assert_equal(native.records, reference.records)
    assert (native.cycles, native.supersteps) == (reference.cycles, reference.supersteps)
    return native


def evaluate(build, tiles=4, machine="gc200"):
    """The value of the tensor that `build` returns, or a list of them for a list or tuple."""
    with ipu.Program(tiles, machine) as program:
        built = build()
        several = isinstance(built, tuple | list)
        for number, value in enumerate(built if several else [built]):
            ipu.output(str(number), value)
    values = list(run_both(program).outputs.values())
    return values if several else values[0]


@contextmanager
def module_from(source):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "generated.py"
        path.write_text(source)
        spec = importlib.util.spec_from_file_location("generated", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        yield module


def line_of(text, file):
    """`file:line` for the line that ends with the comment `# text`."""
    lines = Path(file).read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if line.endswith(f"# {text}")]
    return f"{file}:{number}"
