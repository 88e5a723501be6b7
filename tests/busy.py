"""A program that uses every part of the runtime, for tests of where and how it is run."""

import io
from contextlib import contextmanager, redirect_stderr
from types import SimpleNamespace

import numpy as np

import ipusim as ipu
from ipusim import InOut

TILES, SIZE = 12, 24_000


@ipu.codelet
def halve_until_small(x: InOut):
    """Its cycles depend on the values."""
    for i in range(len(x)):
        while abs(x[i]) > 1:
            x[i] = x[i] / 2
    if ipu.tile_id() % 5 == 0:
        print("tile", ipu.tile_id(), x[0])


def busy_program(rounds=6, machine=None):
    """On three small IPUs. `heard` gets all that the host is told, and the callback never answers the same twice."""
    rng, heard = np.random.default_rng(1), []

    def ask(total):
        heard.append(("asked", total))
        return np.float32(len(heard))

    with ipu.Program(TILES, machine or ipu.Machine.load(tiles_per_ipu=4)) as program:
        x = ipu.input("x", SIZE).copy()
        scattered = ipu.tensor(rng.random(SIZE, np.float32), mapping=ipu.by_owner(rng.integers(0, TILES, SIZE)))
        runs = ipu.tensor(np.zeros(TILES, np.float32), persistent=True)
        far = ipu.remote_tensor(shape=(rounds + 1) * SIZE)
        near = ipu.host_tensor(rng.random(SIZE, np.float32))
        gain, count = ipu.scalar(1.0), ipu.scalar(0)
        smooth = ipu.function(lambda v: v[:-2] + v[1:-1] + v[2:])
        with ipu.repeat(rounds) as turn, ipu.stage("round"):
            x[1:-1] = smooth(x) * gain + scattered[1:-1]
            halve_until_small(x)
            runs += x.max()
            ipu.copy(x, far, turn * SIZE)
            with ipu.if_(turn % 2 == 0):
                ipu.callback(ask, x.sum(), into=gain)
            with ipu.else_():
                x += near.to_tiles()
                ipu.copy(x, near)
            with ipu.while_(lambda: count < 2 * turn):
                count += 1
                scattered[...] = x[::-1] - far.to_tiles(offset=count * 1000, rows=SIZE)
                ipu.record(
                    "norm", ipu.norm(scattered.astype(ipu.twofloat32)), runs, listener=lambda *v: heard.append(v)
                )
            ipu.print("round {} at cycle {}", turn, ipu.clock())
        for name, value in {"x": x, "scattered": scattered, "runs": runs, "far": far, "near": near}.items():
            ipu.output(name, value)
    inputs = {"x": rng.standard_normal(SIZE, np.float32)}
    return SimpleNamespace(program=program, inputs=inputs, heard=heard, x=x, runs=runs, far=far)


@contextmanager
def printed():
    """Gives a list that afterwards holds the lines written to standard error."""
    lines = []
    with redirect_stderr(io.StringIO()) as text:
        yield lines
    lines += text.getvalue().splitlines()


def assert_same_result(actual, expected):
    assert (actual.cycles, actual.supersteps) == (expected.cycles, expected.supersteps)
    for name, values in expected.outputs.items():
        assert actual[name].tobytes() == values.tobytes(), name
    np.testing.assert_equal(actual.records, expected.records)
