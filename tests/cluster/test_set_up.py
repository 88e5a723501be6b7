"""Set-up stages as Ray tasks on several nodes."""

import os
import signal
import sys
import threading
import time
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from cluster.three_nodes import eventually
from harness import assert_same_bits

from ipusim.errors import InputError, RunError
from ipusim.solvers import Poisson, RowSource, solve
from ipusim.solvers.problems import blocks, sources

# Large enough for two blocks.
SIDE = 55


def rows_of_poisson(start, stop):
    return blocks.blocks_of(Poisson(SIDE, SIDE, SIDE)).rows(np.arange(start, stop))


def task_states(prefix):
    from ray.util.state import list_tasks

    tasks = list_tasks(limit=10_000, raise_on_missing_output=False)
    return [task for task in tasks if task.name.startswith(prefix)]


@pytest.mark.ray
def test_a_set_up_on_three_nodes_has_the_bits_of_one_process(nodes, tmp_path):
    import pyarrow as pa
    from pyarrow import parquet

    entries = Poisson(SIDE, SIDE, SIDE).tocsr().tocoo()
    path = Path(tmp_path, "A.parquet")
    table = pa.table({"row": entries.row, "col": entries.col, "value": entries.data / 3})
    parquet.write_table(table, path, row_group_size=100_000)
    stages = set()
    with mock.patch.object(sources, "MAX_GATHERED_ENTRIES", 0):
        here = solve(path, runtime="inline")
        with mock.patch("ipusim.solvers.front.system._MAX_ROWS_SCALED_HERE", 0):
            there = solve(path, groups=4, on_stage=lambda name, done, count: stages.add(name))
    assert_same_bits(there.x, here.x)
    assert (there.cycles, there.residual) == (here.cycles, here.residual)
    assert {"read row groups", "partition", "lay out A", "Galerkin product, level 0", "check the residual"} <= stages
    readers = eventually(lambda: len(tasks := task_states("set-up: read row groups")) == 2 and tasks)
    assert len({task.node_id for task in readers}) == 2


@pytest.mark.ray
def test_a_killed_task_is_made_again_and_then_given_up(nodes, tmp_path):
    driver = os.getpid()

    def dying(times):
        def rows(start, stop):
            if os.getpid() != driver and start == 0 and len(os.listdir(tmp_path)) < times:
                Path(tmp_path, str(os.getpid())).touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return rows_of_poisson(start, stop)

        return RowSource(SIDE**3, rows)

    with mock.patch.object(sources, "MAX_GATHERED_ENTRIES", 0):
        assert solve(dying(1), config="spmv", partition="blocks", groups=2).residual < 1e-6
        assert len(os.listdir(tmp_path)) == 1
        with pytest.raises(RunError, match="'set-up: make rows 1/2' died 3 times"):
            solve(dying(100), groups=2)


@pytest.mark.ray
def test_a_failing_function_and_an_interrupt_leave_no_task_running(nodes, tmp_path):
    import psutil

    driver = os.getpid()

    def failing(start, stop):
        if os.getpid() != driver:
            raise ZeroDivisionError("in the user's function")
        return rows_of_poisson(start, stop)

    def endless(start, stop):
        if os.getpid() != driver:
            Path(tmp_path, str(os.getpid())).touch()
            time.sleep(1000)
        return rows_of_poisson(start, stop)

    def interrupt(*_):
        if len(os.listdir(tmp_path)) == 2:
            raise KeyboardInterrupt

    with mock.patch.object(sources, "MAX_GATHERED_ENTRIES", 0):
        with pytest.raises(ZeroDivisionError, match="in the user's function"):
            solve(RowSource(SIDE**3, failing), groups=2)
        with pytest.raises(KeyboardInterrupt):
            solve(RowSource(SIDE**3, endless), groups=2, on_stage=interrupt)
    eventually(lambda: not any(psutil.pid_exists(int(name)) for name in os.listdir(tmp_path)))


@pytest.mark.ray
def test_a_function_that_cannot_reach_the_tasks_is_explained(nodes, tmp_path):
    lock = threading.Lock()
    Path(tmp_path, "only_here.py").write_text(
        "from scipy import sparse\n"
        "def rows(start, stop):\n"
        "    return sparse.eye_array(stop - start, 2_000_000, k=start)\n"
    )
    with mock.patch.object(sources, "MAX_GATHERED_ENTRIES", 0):
        with pytest.raises(InputError, match=r"cannot be sent.*_thread.lock"):
            solve(RowSource(SIDE**3, lambda start, stop: lock and rows_of_poisson(start, stop)), groups=2)
        with (
            mock.patch.object(sys, "path", [*sys.path, str(tmp_path)]),
            pytest.raises(RunError, match="cannot import what it needs: No module named 'only_here'"),
        ):
            solve(RowSource(2_000_000, import_module("only_here").rows), groups=2)


@pytest.mark.ray
def test_a_checkpoint_after_a_set_up_in_tasks_resumes_in_one_process(nodes, tmp_path):
    A = Poisson(SIDE, SIDE, SIDE).tocsr()
    options = {"config": "mpir-cg", "tiles": 200, "partition": "blocks"}

    def stop(superstep, stage):
        if superstep > 100:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve(A, groups=2, checkpoint=tmp_path, checkpoint_every=1e-3, window=60, progress=stop, **options)
    seen = []
    resumed = solve(A, runtime="inline", resume=tmp_path, progress=lambda at, _: seen.append(at), window=1, **options)
    assert seen[0] > 100
    assert_same_bits(resumed.x, solve(A, runtime="inline", **options).x)
