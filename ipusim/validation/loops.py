"""Workloads of one loop on a tile: a quadrature, and updates of vectors."""

from typing import Any

import numpy as np

from ipusim import dsl
from ipusim.dsl import DType, In, InOut, Out, Program, codelet, worker_range
from ipusim.machine import Machine
from ipusim.ops import scaled_add

SCALE = 3.0
COSINE, SINE = 0.6, 0.8


def pi_program(machine: Machine, tiles: int, passes: int, unroll: int) -> Program:
    """The midpoint rule for the integral of 4 / (1 + x²) from 0 to 1, with `passes` points for one worker on each tile.

    Its output "sums" adds up to π times the number of points.
    """
    with Program(tiles, machine) as program:
        one_each = dsl.counts([1] * tiles)
        firsts = dsl.tensor(np.arange(tiles) * passes + 0.5, dsl.float32, one_each, "first points")
        sums = dsl.empty(tiles, dsl.float32, one_each)
        _quadrature(sums, firsts, passes, unroll, 1 / (tiles * passes))
        dsl.output("sums", sums)
    return program


def add_program(machine: Machine, elements: int, dtype: DType) -> Program:
    with Program(1, machine) as program:
        dsl.output("sum", dsl.input("a", elements, dtype) + dsl.input("b", elements, dtype))
    return program


def scaled_add_program(machine: Machine, elements: int, dtype: DType) -> Program:
    """y += SCALE * x, on one tile."""
    with Program(1, machine) as program:
        x, y = (dsl.input(name, elements, dtype) for name in "xy")
        scaled_add(y, x, SCALE)
        dsl.output("y", y)
    return program


def rotation_program(machine: Machine, elements: int, dtype: DType) -> Program:
    """A plane rotation of the vectors "x" and "y", on one tile."""
    with Program(1, machine) as program:
        x, y = (dsl.input(name, elements, dtype) for name in "xy")
        _rotate(x, y)
        dsl.output("x", x)
        dsl.output("y", y)
    return program


def triad_program(machine: Machine, ipus: int, elements: int, repeats: int, dtype: DType) -> Program:
    """STREAM's a = b + SCALE * c."""
    with Program(ipus * machine.tiles_per_ipu, machine) as program:
        a, b, c = (dsl.input(name, elements, dtype) for name in "abc")
        with dsl.repeat(repeats):
            _triad(a, b, c)
        dsl.output("a", a)
    return program


@codelet
def _quadrature(sums: Out, firsts: In, passes: int, unroll: int, width: float) -> None:
    def height(point: Any) -> Any:
        x = (point.astype(dsl.float32) + firsts[0]) * width
        return 4 / (1 + x * x)

    total = 0.0
    whole = passes - passes % unroll
    for i in range(0, whole, unroll):
        for offset in tuple(range(unroll)):
            total += height(i + offset if offset else i)
    if whole < passes:
        for i in range(whole, passes):
            total += height(i)
    sums[0] = total


@codelet(kind="workers", style="assembly")
def _rotate(x: InOut, y: InOut) -> None:
    for i in worker_range(len(x)):
        first, second = x[i], y[i]
        x[i] = COSINE * first - SINE * second
        y[i] = SINE * first + COSINE * second


@codelet(kind="workers", style="assembly")
def _triad(a: Out, b: In, c: In) -> None:
    for i in worker_range(len(a)):
        a[i] = b[i] + SCALE * c[i]
