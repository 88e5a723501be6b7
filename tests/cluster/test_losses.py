"""Real actors, nodes and drivers are killed in the middle of a run."""

import functools
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from busy import assert_same_result, busy_program, printed
from cluster.three_nodes import ISOLATED, eventually, running

import ipusim as ipu
from ipusim.runtime.checkpoints.archive import Checkpoint, Manifest
from ipusim.solvers import Poisson

# Slow, because several of these wait for real timeouts.
pytestmark = [pytest.mark.ray, pytest.mark.slow]
# A task for each superstep makes it slow enough to be hit, and the stepped one prints a line.
SOLVE = "-m ipusim solve mpir -p 16,16,16 -t 8 --window 1 --step 20:21".split()
ENDLESS = """
import pathlib, sys
import ipusim as ipu

@ipu.codelet
def endless(x: ipu.InOut):
    while ipu.tile_id() == 1:
        x[0] += 1

with ipu.Program(2) as program:
    x = ipu.zeros(2)
    endless(x)
    ipu.output("sum", x.sum())
with ipu.Session(program, **{options}) as session:
    session.start()
    print("started", flush=True)
    session.finish()
"""
solve = functools.partial(ipu.solve, Poisson(16, 16, 16), config="mpir", tiles=8)


def kill_group(nodes):
    actor = nodes.actors()[-1]
    os.kill(actor["Pid"], signal.SIGKILL)
    return nodes.node_of(actor).node_id


def far_node(nodes):
    return next(node for node in map(nodes.node_of, nodes.actors()) if node is not nodes.cluster.head_node)


@contextmanager
def spare_node(nodes):
    """Put back the node that the block removes."""
    try:
        yield
    finally:
        while len(nodes.cluster.list_all_nodes()) < 3:
            nodes.add()


def test_solve_survives_a_group_and_then_a_node(nodes, tmp_path):
    faults = {60: lambda: kill_group(nodes), 200: lambda: nodes.cluster.remove_node(far_node(nodes), False)}
    seen, expected_seen = [], []

    def strike(supersteps, stage):
        if faults and supersteps >= min(faults):
            faults.pop(min(faults))()

    with spare_node(nodes), printed() as lines:
        options = {"checkpoint": tmp_path, "checkpoint_every": 0.3, "progress": strike}
        result = solve(groups=4, window=1, on_iteration=lambda *step: seen.append(step), **options)
    expected = solve(on_iteration=lambda *step: expected_seen.append(step))
    assert (result.x.tobytes(), result.cycles, seen) == (expected.x.tobytes(), expected.cycles, expected_seen)
    assert result.groups == 3 and sum("Going on from the last checkpoint" in line for line in lines) == 2


def test_lost_controller_takes_no_remote_tensor_or_callback_answer_with_it(nodes, tmp_path):
    calm, busy = busy_program(), busy_program()
    with printed() as expected_lines:
        expected = ipu.run(calm.program, calm.inputs)
    with printed() as lines, ipu.Session(busy.program, groups=2, checkpoint=tmp_path, checkpoint_every=0) as session:
        session.start(busy.inputs)
        session.step(50)
        os.kill(nodes.actors("Controller")[0]["Pid"], signal.SIGKILL)
        assert_same_result(session.finish(), expected)
    assert [line for line in lines if not line.startswith("The controller was lost")] == expected_lines
    np.testing.assert_equal(busy.heard, calm.heard)


@contextmanager
def solving(nodes, groups):
    """Gives another driver, once it is in the middle of a solve."""
    with nodes.start(*SOLVE, "--groups", str(groups), "--address", nodes.address) as driver:
        try:
            assert driver.stderr.readline().startswith("superstep 20")
            yield driver
        finally:
            driver.kill()


@contextmanager
def stopped(processes):
    try:
        for process in processes:
            process.suspend()
        yield
    finally:
        for process in running(processes):
            process.resume()


def last_words(driver):
    assert driver.wait(30) == 1
    message = driver.stderr.read()
    assert "Traceback" not in message
    return message


@pytest.mark.parametrize("fault", ["group", "node"])
def test_without_checkpoints_a_loss_is_named_promptly(nodes, fault):
    with spare_node(nodes), solving(nodes, 3) as driver:
        assert nodes.node_of(nodes.actors("Controller")[0]) is nodes.cluster.head_node
        if fault == "group":
            name = kill_group(nodes)
        else:
            node = far_node(nodes)
            name = node.node_id
            nodes.cluster.remove_node(node, False)
        assert f"({name[:8]}) was lost" in last_words(driver)


def test_a_stopped_controller_and_a_stopped_node_are_named_promptly(nodes):
    """Two runs sit out the silence together."""
    with spare_node(nodes), solving(nodes, 1) as first:
        controller = psutil.Process(nodes.actors("Controller")[0]["Pid"])
        with stopped([controller]):
            with solving(nodes, 3) as second:
                node = far_node(nodes)
                raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
                with stopped([raylet, *raylet.children(recursive=True)]):
                    assert f"({node.node_id[:8]}) was lost" in last_words(second)
            assert "The controller was lost: it has not answered for 15 s" in last_words(first)
            eventually(lambda: not running([controller]))


def test_killed_driver_leaves_nothing_and_its_nodes_checkpoint_resumes_anywhere(nodes, tmp_path):
    path = Path(tmp_path) / "checkpoint.zip"
    saving = ["--address", nodes.address, "--checkpoint", tmp_path, "--checkpoint-every", "0"]
    with nodes.start(*SOLVE, *saving, "--groups", "3") as driver:
        # Only its manifest, since the files beside it go when the next one is complete.
        eventually(lambda: path.exists() and Manifest.read(path).progress[-1] > 20, 90)
        actors = [psutil.Process(actor["Pid"]) for actor in nodes.actors() + nodes.actors("Controller")]
        driver.kill()
    eventually(lambda: not running(actors) and nodes.is_idle())
    expected = solve()
    assert Checkpoint(path).state.position.superstep < expected.supersteps
    parts = [Path(tmp_path) / file.name for file in Manifest.read(path).part_files]
    assert len(parts) == 3 and all(part.match("parts-*/tiles-*.zip") and part.exists() for part in parts)

    for options in ({"groups": 2}, {"runtime": "inline"}):
        with printed() as lines:
            resumed = solve(resume=tmp_path, step=(20, 21), **options)
        assert (resumed.x.tobytes(), resumed.cycles) == (expected.x.tobytes(), expected.cycles)
        assert not any(line.startswith("superstep 20") for line in lines)


def interrupt_endless_codelet(directory, options, processes, prefix=()):
    """It should take under 2 s, but the limit must hold on a busy machine."""
    (script := Path(directory) / "endless.py").write_text(ENDLESS.format(options=options))
    # Tests that were started in the background would otherwise hand the driver an ignored SIGINT.
    as_in_a_terminal = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command, pipe = [*prefix, sys.executable, script], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, preexec_fn=as_in_a_terminal) as driver:
        try:
            assert driver.stdout.readline() == b"started\n"
            time.sleep(1)
            watched = processes(psutil.Process(driver.pid))
            driver.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in driver.communicate(timeout=15)[1]
        finally:
            driver.kill()
    eventually(lambda: not running(watched), 10)


@pytest.mark.parametrize("options", [{}, {"backend": "reference"}, {"groups": 2}], ids=str)
def test_ctrl_c_ends_an_endless_codelet(tmp_path, options):
    interrupt_endless_codelet(tmp_path, options, lambda driver: driver.children(recursive=True), ISOLATED)


def test_ctrl_c_ends_an_endless_codelet_on_a_cluster(nodes, tmp_path):
    options = {"groups": 2, "address": nodes.address}
    interrupt_endless_codelet(tmp_path, options, lambda _: [psutil.Process(actor["Pid"]) for actor in nodes.actors()])
