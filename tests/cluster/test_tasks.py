"""Sweeps on a cluster whose nodes are busy, come and go."""

import functools
import os
import threading
from pathlib import Path
from unittest import mock

import pytest
from cluster.three_nodes import eventually

from ipusim.cluster import tasks
from ipusim.errors import RunError
from ipusim.report import sweep
from ipusim.solvers import Poisson

small_sweep = functools.partial(sweep, Poisson(3, 3, 3), configs={"type": "CG", "relTolerance": 1e-5})


@pytest.mark.ray
def test_tasks_that_run_together_get_a_node_each(nodes, tmp_path):
    import ray

    def node(meeting, name):
        Path(meeting, name).touch()
        eventually(lambda: len(os.listdir(meeting)) == 3, 120)
        return ray.get_runtime_context().get_node_id()

    places = dict(tasks.each_in_parallel(node, tmp_path, "abc", "abc"))
    assert len(set(places.values())) == 3


@pytest.mark.ray
def test_sweep_waits_for_a_new_node_and_keeps_its_rows_when_that_is_lost(nodes):
    import ray

    taken = ray.util.placement_group([{"CPU": 1}] * 4)
    assert taken.wait(60)
    before = set(nodes.cluster.worker_nodes)
    try:
        with mock.patch.object(tasks, "_START_SECONDS", 0), pytest.raises(RunError, match="4 CPUs is free.* --wait"):
            small_sweep(tiles=[1, 2], wait=0)
        with mock.patch.object(tasks, "_START_SECONDS", 0), mock.patch.object(tasks, "DEFAULT_WAIT_SECONDS", 0):
            # The sweep gets the thread, since Ray would end a node with the thread that started it.
            outcome = []
            waiting = threading.Thread(target=lambda: outcome.append(small_sweep(tiles=[1, 2], wait=120)))
            waiting.start()
            waiting.join(1)
            nodes.add()
            waiting.join()
        assert outcome[0]["converged"].to_pylist() == [True, True]

        def lose_the_node(table):
            for node in nodes.cluster.worker_nodes - before:
                nodes.cluster.remove_node(node)
                tasks._START_SECONDS = 0

        with mock.patch.object(tasks, "_START_SECONDS", 120):
            table = small_sweep(tiles=[1, 2, 3], jobs=1, wait=1, on_result=lose_the_node)
        assert table["reason"].to_pylist() == ["converged", "failed", "failed"]
        assert "Add nodes" in table["error"][2].as_py()
    finally:
        ray.util.remove_placement_group(taken)


def test_solves_do_not_need_the_drivers_files(tmp_path):
    files = {tmp_path / "b.txt": "2\n" * 27, tmp_path / "parts": "0\n1\n2\n" * 9}
    for path, text in files.items():
        path.write_text(text)
    config = {"solver": {"type": "CG", "relTolerance": 1e-5}, "partition": tmp_path / "parts"}
    expected = small_sweep(tmp_path / "b.txt", configs=config)
    assert expected.select(["tiles", "converged"]).to_pylist() == [{"tiles": 3, "converged": True}]
    assert small_sweep(tmp_path / "b.txt", configs=config, setup=lambda: list(map(os.remove, files))) == expected
