"""Indices are checked on both backends, although the native one drops the checks that a rehearsal has proved."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from harness import line_of

import ipusim as ipu


@ipu.codelet(kind="workers")
def look_up(out: ipu.Out, values: ipu.In, indices: ipu.In):
    for i in ipu.worker_range(len(out)):
        out[i] = values[indices[i]]  # the look-up


VALUES, GOOD, BAD = np.float32([10, 11, 12, 13]), [1, 0, 0, 1], [1, 0, 0, 2]
MESSAGE = r"codelet 'look_up' on tile 1: index 2 is out of range for 'values' \(tensor 'table'\); 0 to 1 are valid"


def looking_up(make_indices):
    with ipu.Program(2) as program:
        indices, out = make_indices(), ipu.empty(4)
        look_up(out, ipu.tensor(VALUES, name="table"), indices)
        ipu.output("out", out)
    return program, indices


@pytest.mark.parametrize("changing", [False, True])
def test_the_error_names_line_tile_tensor_and_index(backend, changing):
    program, _ = looking_up(lambda: ipu.tensor(BAD) + 0 if changing else ipu.tensor(BAD))
    with pytest.raises(ipu.CodeletError, match=MESSAGE) as caught:
        ipu.run(program, backend=backend)
    assert str(caught.value).startswith(line_of("the look-up", __file__))


@pytest.mark.parametrize(
    "index", [np.int32(-1), np.uint32(2**32 - 1), np.int64(2**32), np.uint64(2**63), np.int8(-128)]
)
def test_no_index_wraps_into_range(backend, index):
    with pytest.raises(ipu.CodeletError, match="out of range"):
        ipu.run(looking_up(lambda: ipu.tensor(np.full(4, index)))[0], backend=backend)


def test_new_inputs_are_checked_again_and_the_session_survives(backend):
    with ipu.Session(looking_up(lambda: ipu.input("i", 4, ipu.int32))[0], backend=backend) as session:
        assert session.run({"i": GOOD})["out"].tolist() == [11, 10, 12, 13]
        with pytest.raises(ipu.CodeletError, match=MESSAGE):
            session.run({"i": BAD})
        assert session.run({"i": [0, 0, 1, 1]})["out"].tolist() == [10, 10, 13, 13]


@pytest.mark.parametrize("persistent", [False, True])
def test_data_from_session_write_is_checked_again(backend, persistent):
    program, indices = looking_up(lambda: ipu.tensor(GOOD, persistent=persistent))
    with ipu.Session(program, backend=backend) as session:
        session.run()
        session.write(indices, BAD)
        with pytest.raises(ipu.CodeletError, match=MESSAGE):
            session.run()


@pytest.mark.parametrize("change", ["assignment", "callback", "transfer", "exchange", "function"])
def test_indices_that_go_bad_in_a_later_iteration_are_caught(backend, change):
    with ipu.Program(2) as program:
        indices, values, out = ipu.tensor(GOOD), ipu.tensor(VALUES, name="table"), ipu.empty(4)
        changes = {
            "assignment": lambda: indices.fill(BAD),
            "callback": lambda: ipu.callback(lambda: BAD, into=indices),
            "transfer": lambda: ipu.copy(ipu.host_tensor(BAD), indices),
            "exchange": lambda: ipu.copy_blocks(ipu.tensor(BAD), indices, 3, 3, 1, halo=False),
            "function": ipu.function(lambda: indices.fill(BAD)),
        }
        with ipu.repeat(2):
            look_up(out, values, indices)
            changes[change]()
    with pytest.raises(ipu.CodeletError, match=MESSAGE):
        ipu.run(program, backend=backend)


def test_one_kernel_is_checked_for_each_set_of_arguments(backend):
    with ipu.Program(2) as program:
        indices, out = ipu.tensor(GOOD), ipu.empty(4)
        look_up(out, ipu.zeros(6), indices)
        look_up(out, ipu.zeros(3), indices)
    with pytest.raises(ipu.CodeletError, match="tile 1: index 1 is out of range"):
        ipu.run(program, backend=backend)


def test_cycles_follow_new_inputs(backend):
    @ipu.codelet
    def count_to(out: ipu.InOut, limit: ipu.In):
        for _ in range(limit):
            out[0] += 1

    with ipu.Program(1) as program:
        count_to(out := ipu.zeros(1), ipu.input("limit", (), ipu.int32))
        ipu.output("out", out)
    with ipu.Session(program, backend=backend) as session:
        short, long, again = (session.run({"limit": limit}) for limit in (3, 300, 3))
    assert (short["out"], long["out"]) == (3, 300)
    assert short.cycles == again.cycles < long.cycles


@ipu.codelet
def stray(x: ipu.InOut, n: ipu.In, how: str):
    scratch = ipu.local(3)
    if how == "column":
        x[0, n] = 1
    elif how == "slice":
        x[:n][0, 0] = 1
    elif how == "reshape":
        x.reshape(n, 3)[0, 0] = 1
    elif how == "local":
        scratch[n] = 1
    elif how == "tuple":
        x[0, 0] = (1, 2, 3)[n]
    elif how == "assert":
        assert n < 3, "n is out of range"


@pytest.mark.parametrize("how", ["column", "slice", "reshape", "local", "tuple", "assert"])
def test_every_way_to_index_is_checked(backend, how):
    with ipu.Program(2) as program:
        stray(ipu.zeros((4, 3)), ipu.input("n", (), ipu.int32), how)
    with ipu.Session(program, backend=backend) as session:
        session.run({"n": 2})
        with pytest.raises(ipu.CodeletError, match="out of range"):
            session.run({"n": 3})


def test_a_tile_without_data_cannot_read_it(backend):
    with ipu.Program(2) as program:
        look_up(ipu.empty(2), ipu.zeros(2, mapping=ipu.on_tile(0)), ipu.zeros(2, ipu.int32))
    with pytest.raises(ipu.CodeletError, match="on tile 1.*this tile holds none of it"):
        ipu.run(program, backend=backend)


ENDLESS = """
import os, signal, sys, threading
import ipusim as ipu

@ipu.codelet
def spin(x: ipu.InOut, how):
    if how == "for":
        for i in range(2**62):
            x[0] = x[0] * 0.5 + 1
    while how == "fixed" or x[0] >= 0:
        x[0] += 1

for how in ("fixed", "changing", "for", "device loop"):
    with ipu.Program(1) as program:
        x = ipu.zeros(1)
        if how == "device loop":
            with ipu.while_(lambda: True):
                pass
        spin(x, how)
    with ipu.Session(program, backend=sys.argv[1]) as session:
        session.start()
        try:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            session.finish()
        except KeyboardInterrupt:
            print("interrupted")
"""


def test_ctrl_c_stops_an_endless_codelet(backend, tmp_path):
    (script := tmp_path / "endless.py").write_text(ENDLESS)
    done = subprocess.run(
        [sys.executable, script, backend],
        capture_output=True,
        text=True,
        timeout=120,
        # A shell starts background jobs with the signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, done.stdout) == (0, "interrupted\n" * 4), done.stderr
