"""A dump's figures are held against real runs and exchanges counted by hand."""

import re

import numpy as np
import pytest
from harness import examples, line_of
from hypothesis import given
from hypothesis import strategies as st

import ipusim as ipu
from ipusim.compiler import compile_graph
from ipusim.compiler.unflattening import unflatten
from ipusim.ir.program import Branch, Call, Emit, Repeat, While
from ipusim.report import dump
from ipusim.solvers import Poisson, build_program

SUPERSTEP = re.compile(r"^ *(\d+)  [| ]*superstep: ([\d,]+|\?) cycles", re.MULTILINE)


def total_of(text):
    return [int(each.replace(",", "")) for each in re.search("Modelled cycles +(.*)", text)[1].split(" to ")]


@ipu.codelet
def count_up(out: ipu.Out, limits: ipu.In):
    for i in range(len(out)):
        out[i] = 0
        for _ in range(limits[i]):
            out[i] += 1


def counting_program(make_limits):
    with ipu.Program(2) as program:
        limits = make_limits()
        out = ipu.empty(4, ipu.int32)
        count_up(out, limits)
        ipu.output("out", out)
    return program, limits


def test_each_superstep_of_a_solve_has_the_cycles_of_its_record(solved, small_ipus):
    text = dump(build_program(Poisson(10, 9, 8), None, "mpir", tiles=16, machine=small_ipus))
    listed = {int(step): cycles for step, cycles in SUPERSTEP.findall(text)}
    rows = [row for row in solved[2]["supersteps"].to_pylist() if row["kind"] == "superstep"]
    priced = [row for row in rows if listed[row["step"]] != "?"]
    names = {row["name"] for row in priced}
    assert {"spmv", "ilu_solve", "combine"} <= names and "factorise" not in names
    for row in priced:
        cycles = row["compute_cycles"] + row["exchange_cycles"] + row["sync_cycles"]
        assert listed[row["step"]] == f"{cycles // row['count']:,}"
    steps = solved[2]["steps"].to_pylist()
    assert list(listed) == [row["step"] for row in steps if row["kind"] == "superstep"]


def test_the_total_is_that_of_a_run_and_a_branch_makes_it_a_range():
    halve = ipu.function(lambda v: v / 2)
    with ipu.Program(4) as program:
        x = ipu.input("x", 40)
        stored = x.to_remote()
        with ipu.repeat(3) as i:
            x[...] = halve(x) + stored.to_tiles(offset=i, rows=1).sum()
            ipu.callback(lambda values: None, x)
        start = ipu.clock()
        with ipu.if_(x.sum() > 0):
            x *= x
        ipu.output("x", x)
        ipu.output("start", start)
    runs = [ipu.run(program, {"x": np.full(40, value, np.float32)}, backend="reference") for value in (-1, 1)]
    text = dump(program)
    assert total_of(text) == [run.cycles for run in runs]
    for words in ("call function 1", "\nfunction 1:\n", "remote transfer", ", at row ", "callback: ", "clock: "):
        assert words in text


def test_a_superstep_names_its_kernel_line_tensors_and_traffic(small_ipus):
    with ipu.Program(8, small_ipus) as program:
        a = ipu.input("a", 10, mapping=ipu.on_tile(1))
        b = ipu.input("b", 10, mapping=ipu.on_tile(1))
        far = ipu.input("far", 10, mapping=ipu.on_tile(6))
        with ipu.stage("mixing"):
            b[...] = a * a + 1  # fused
        ipu.copy_blocks(b, far, [0], [0], 10)  # moved
        ipu.output("far", far)
    text = dump(program)
    fused, moved = (line_of(mark, __file__).rpartition("/")[2] for mark in ("fused", "moved"))
    expected = [
        "[mixing]",
        f"{fused}  b[...] = a * a + 1  # fused",
        "compute   multiply+add on tile 1: a -> b",
        f"{moved}  ipu.copy_blocks(b, far, [0], [0], 10)  # moved",
        "exchange  b -> far",
        "40 bytes from tile 1 to tile 6",
        "40 bytes over the link from IPU 0 to 1",
    ]
    lines = text.partition("main:\n")[2].partition("\n\n")[0].splitlines()
    assert [line[-len(end) :] for line, end in zip(lines, expected, strict=True)] == expected
    assert re.search(r"^far +float32\[10\] +40 +tile 6 .* input 'far', output 'far'$", text, re.MULTILINE)


def test_cycles_that_depend_on_data_are_said_to():
    text = dump(counting_program(lambda: ipu.input("limits", 4, ipu.int32))[0])
    assert "? cycles = ? compute" in text and "depend on the data in limits\n" in text
    assert "Modelled cycles  known only from a run" in text


def test_a_session_is_listed_with_the_data_that_it_now_holds():
    program, limits = counting_program(lambda: ipu.tensor([1, 2, 3, 4]))
    with ipu.Session(program, backend="reference") as session:
        assert dump(session) == dump(program)
        session.write(limits, [50, 2, 3, 4])
        assert total_of(dump(session)) == [session.run().cycles] != total_of(dump(program))


def test_a_program_that_cannot_run_is_listed_with_the_reason():
    @ipu.codelet
    def overrun(x: ipu.InOut):
        for i in range(len(x)):
            x[i + 1] = 0

    with ipu.Program(1) as program:
        x = ipu.input("two\nlines", 1_000_000)
        overrun(x)
    text = dump(program)
    assert "the program does not fit" in text
    assert re.search("fails .*overrun", text)
    assert "two\\nlines" in text and "two\nlines" not in text


def test_an_empty_program_is_listed_and_other_things_are_refused():
    with ipu.Program(1) as program, pytest.raises(ipu.InputError, match="still being traced"):
        dump(program)
    assert total_of(dump(program)) == [0]
    with pytest.raises(ipu.InputError, match="not a str"):
        dump("mpir")


def bodies(inner):
    loop = st.tuples(st.just("while"), inner, inner)
    branch = st.tuples(st.just("if"), inner, inner)
    return st.lists(
        st.just(("emit",)) | loop | branch | st.tuples(st.sampled_from(["repeat", "call"]), inner), max_size=3
    )


def trace(body, flag):
    for kind, *parts in body:
        if kind == "emit":
            ipu.record("flag", flag)
        elif kind == "call":
            ipu.function(lambda inner=parts[0]: trace(inner, flag))()
        elif kind == "repeat":
            with ipu.repeat(2):
                trace(parts[0], flag)
        elif kind == "while":
            with ipu.while_(lambda test=parts[0]: trace(test, flag) or flag):
                trace(parts[1], flag)
        else:
            with ipu.if_(flag):
                trace(parts[0], flag)
            with ipu.else_():
                trace(parts[1], flag)


def shape_of(steps, functions):
    kinds = {Emit: "emit", Repeat: "repeat", While: "while", Branch: "if", Call: "call"}
    shape = []
    for step in steps:
        if type(step) in kinds:
            inner = [functions[step.function]] if isinstance(step, Call) else step.bodies()
            shape.append((kinds[type(step)], *(shape_of(body, functions) for body in inner)))
    return shape


@examples(30)
@given(st.recursive(st.just([]), bodies, max_leaves=6))
def test_any_nest_of_control_flow_is_read_back_from_its_jumps(body):
    with ipu.Program(1) as program:
        trace(body, ipu.input("flag", (), bool))
    outline = unflatten(compile_graph(program._graph).steps)
    assert shape_of(outline.main, outline.functions) == body


SCRIPT = """
import sys
import ipusim as ipu

def main():
    for tiles in map(int, sys.argv[1:]):
        with ipu.Program(tiles) as program:
            ipu.output("sum", ipu.ones(12).sum())
        print("ran", ipu.run(program, backend="reference")["sum"])

if __name__ == "__main__":
    main()
"""


def test_the_command_lists_a_scripts_first_program_without_running_it_or_else_all(command, tmp_path):
    (tmp_path / "mine.py").write_text(SCRIPT)
    first = command("dump", "mine.py", "--", 2, 3)
    assert re.findall(r"Device +(\d) tiles", first.stdout) == ["2"] and "ran 12" not in first.stderr
    assert 'mine.py:8  ipu.output("sum", ipu.ones(12).sum())' in first.stdout
    every = command("dump", "mine.py", "--all", "--", 2, 3)
    assert re.findall(r"Device +(\d) tiles", every.stdout) == ["2", "3"] and every.stderr.count("ran 12") == 2


def test_the_command_says_what_is_wrong_with_a_script(command, tmp_path):
    (tmp_path / "mine.py").write_text(SCRIPT)
    assert "built no program" in command("dump", "mine.py", status=2).stderr
    assert "mine.py:6: ValueError" in command("dump", "mine.py", "two", status=2).stderr
    assert "chooses its own problem" in command("dump", "mine.py", "-t", 4, status=2).stderr


def test_the_command_lists_a_solve(command):
    listed = command("dump", "spmv", "-p", "6,5,4", "-t", 3, "--machine", "bow").stdout
    expected = dump(build_program(Poisson(6, 5, 4), None, "spmv", tiles=3, machine="bow"))
    assert "3 tiles of 1 IPU (bow)" in listed
    assert SUPERSTEP.findall(listed) == SUPERSTEP.findall(expected) != []
