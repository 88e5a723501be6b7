"""Runs and estimates rehearse one tile of each kind, so tiles must never be wrongly called alike."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ipusim
from ipusim import dsl
from ipusim.backends.interface import Launch, Operand
from ipusim.backends.llvm.alike_tiles import find_models
from ipusim.backends.llvm.lockstep import form_teams
from ipusim.ir.code import Kernel
from ipusim.ir.layout import Layout, offsets_of
from ipusim.ir.program import Variable


def launch_of(tables, dtype=dsl.int32):
    lengths = np.array([len(table) for table in tables], np.int64)
    data = dtype.encode(np.array([value for table in tables for value in table], dtype.host))
    variable = Variable(0, "table", dtype, Layout.from_counts(lengths), data.shape)
    parts = np.column_stack([offsets_of(lengths)[:-1], lengths])
    return Launch(Kernel("kernel", (), []), (Operand(variable, data, parts, True),), np.arange(len(tables)))


def first_equal(things):
    return [things.index(thing) for thing in things]


@given(
    st.lists(st.lists(st.integers(0, 1), max_size=3), min_size=1, max_size=40),
    st.sampled_from([0, 100]),
    st.sampled_from([dsl.int8, dsl.float16, dsl.int32, dsl.int64, dsl.twofloat32]),
)
def test_a_model_is_the_first_equal_tile(ends, common, dtype):
    tables = [[1] * common + end for end in ends]
    launch = launch_of(tables, dtype)
    assert find_models(launch, [0]).tolist() == first_equal(tables)
    assert find_models(launch, []).tolist() == first_equal([len(table) for table in tables])


@pytest.mark.parametrize("length", [1, 500])
def test_very_many_kinds_are_never_mixed_up(length):
    tables = [[7] * (length - 1) + [tile % 50] for tile in range(150)]
    models = find_models(launch_of(tables), [0])
    assert [tables[model] for model in models] == tables
    assert length > 1 or len(set(models)) == 50


def test_a_short_team_repeats_its_last_tile():
    assert form_teams(np.array([0, 1, 0, 0, 1])).tolist() == [[0, 2, 3, 3, 3, 3, 3, 3]]


def test_tiles_whose_number_steers_them_are_each_estimated():
    @dsl.codelet
    def climb(x: dsl.InOut):
        for _ in range(dsl.tile_id()):
            x[0] += 1

    with ipusim.Program(5) as program:
        x = dsl.zeros(5, mapping=dsl.counts([1] * 5))
        climb(x)
        dsl.output("x", x)
    estimate = ipusim.estimate(program)
    assert np.all(np.diff(estimate.tile_cycles) > 0)
    assert estimate.cycles == ipusim.run(program, backend="reference").cycles
