"""A process that runs many different programs keeps only a bounded amount of their native code."""

import gc
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

import ipusim
from ipusim import dsl
from ipusim.backends.llvm import emitter, jit


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(jit, "_KEPT_LIBRARIES", 2)
    monkeypatch.setattr(jit, "_LIBRARIES_PER_LINKER", 3)


def adding(number):
    with ipusim.Program(1) as program:
        dsl.output("y", dsl.tensor(np.int32(1)) + number)
    return program


def run_each(numbers):
    for number in numbers:
        assert ipusim.run(adding(number), runtime="inline")["y"] == 1 + number
    gc.collect()


def code_maps():
    """The number of executable memory maps that belong to no file."""
    rows = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    return sum("x" in row[1] and len(row) == 5 for row in rows)


def linkers():
    return sum(type(thing) is llvm.LLJIT for thing in gc.get_objects())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_code_and_linkers_of_finished_programs_are_freed():
    run_each(range(2, 5))
    maps_before, linkers_before = code_maps(), linkers()
    run_each(range(5, 17))
    assert code_maps() <= maps_before + 2
    assert linkers() <= linkers_before + 1


def test_an_open_session_keeps_its_code_and_a_later_one_loads_it_again():
    with ipusim.Session(adding(2), runtime="inline") as session:
        assert session.run()["y"] == 3
        run_each(range(3, 10))
        assert session.run()["y"] == 3
    run_each([3, 2])


def test_the_optimiser_is_freed_exactly_once(monkeypatch):
    freed = []
    dispose = llvm.NewPassManager._dispose
    monkeypatch.setattr(llvm.NewPassManager, "_dispose", lambda passes: freed.append(dispose(passes)))
    emitter.emit("define i32 @entry() { ret i32 0 }", emitter.this_host().machine)
    assert len(freed) == 1
