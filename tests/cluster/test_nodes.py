"""Where the tile groups run, and how many supersteps a task has, changes no bit and no cycle."""

import functools
import itertools
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import psutil
import pytest
from busy import TILES, assert_same_result, busy_program, printed
from cluster.three_nodes import eventually
from hypothesis import given
from hypothesis import strategies as st

import ipusim as ipu
from ipusim import In
from ipusim.cluster.packing import pack
from ipusim.compiler import compile_graph
from ipusim.options import RunOptions, settle
from ipusim.runtime.controller import Controller
from ipusim.solvers import Poisson
from ipusim.solvers.problems import blocks


@pytest.mark.ray
@pytest.mark.parametrize(
    ("groups", "options"),
    [(1, {"window": 7}), (2, {"window": 1}), (3, {"window": 7}), (4, {"step": (5, 25)})],
    ids=str,
)
def test_program_is_the_same_everywhere(nodes, groups, options):
    def observe(**options):
        busy = busy_program()
        with printed() as lines, ipu.Session(busy.program, **options) as session:
            first = session.run(busy.inputs)
            session.start(busy.inputs)
            session.step(30)
            tiles = [session.read(busy.x, tile) for tile in range(TILES)]
            np.testing.assert_array_equal(np.concatenate(tiles), session.read(busy.x))
            return first, session.finish(), (lines, busy.heard, tiles, session.read(busy.far))

    expected, actual = observe(step=options.get("step")), observe(groups=groups, **options)
    assert (actual[0].runtime, actual[0].groups) == ("ray", groups)
    assert_same_result(actual[0], expected[0])
    assert_same_result(actual[1], expected[1])
    np.testing.assert_equal(actual[2], expected[2])


@functools.cache
def solved(**options):
    result = ipu.solve(Poisson(32, 32, 32), config="mpir", tiles=2944, **options)
    return result.x.tobytes(), result.cycles, result.supersteps, result.history


@pytest.mark.ray
def test_solve_is_the_same_on_three_nodes(nodes):
    with printed() as lines:
        assert solved(groups=4) == solved()
    assert lines == []


@pytest.mark.ray
def test_solve_whose_groups_take_every_cpu_can_still_check_its_result_in_blocks(nodes):
    with mock.patch.object(blocks, "MAX_BLOCK_ENTRIES", 1000):
        result = ipu.solve(Poisson(8, 8, 8), config="mpir", tiles=4, groups=int(nodes.cpus()))
    np.testing.assert_allclose(result.x, 1, atol=1e-8)


@pytest.mark.ray
def test_solve_is_the_same_over_ray_messages(nodes):
    with socket.create_server(("127.0.0.1", 0)) as taken, printed() as lines:
        port = taken.getsockname()[1]
        assert solved(groups=3, ports=(port, port)) == solved()
    (notice,) = lines
    assert f"cannot listen on any of the ports {port}-{port}" in notice and "Ray messages" in notice


@pytest.mark.parametrize("window", [1, 7])
def test_windows_change_nothing_in_process(window):
    assert solved(window=window) == solved()


@ipu.codelet
def overrun(x: In):
    print("before", ipu.tile_id())
    if ipu.tile_id() == 3:
        print(x[len(x)])


@pytest.mark.ray
def test_nodes_share_no_memory_and_a_codelets_error_follows_all_prints(nodes):
    with ipu.Program(4) as program:
        x = ipu.tensor(np.arange(8.0), name="x")
        ipu.print("sum {}", x.sum())
        overrun(x)
        ipu.output("sum", x.sum())
    with printed() as lines, ipu.Session(program, groups=4) as session:
        session.start()
        memories = {}
        for actor in nodes.actors():
            with open(f"/proc/{actor['Pid']}/maps") as maps:
                for inode in {line.split()[4] for line in maps if "ipusim-mailboxes" in line}:
                    memories.setdefault(inode, []).append(actor["Address"]["NodeID"])
        assert len({actor["Address"]["NodeID"] for actor in nodes.actors()}) == 3
        assert [homes for homes in memories.values() if len(homes) > 1] == [[nodes.cluster.head_node.node_id] * 2]
        with pytest.raises(ipu.CodeletError, match=r"test_nodes.py:\d+: codelet 'overrun' on tile 3: index 2"):
            session.finish()
    assert lines == ["sum 28.0", "before 0", "before 1", "before 2", "before 3"]


@pytest.mark.ray
def test_host_and_remote_tensors_live_in_plasma(nodes):
    import ray

    values = np.arange(100_000, dtype=np.float32)
    with ipu.Program(4) as program:
        far = ipu.remote_tensor(shape=len(values))
        ipu.copy(ipu.host_tensor(values).to_tiles() * 2, far)
    with ipu.Session(program, groups=1) as session:
        session.run()
        (piece,) = session._driver.ask("read", functools.partial(Controller.read, number=far._storage.id))
        assert isinstance(piece.handle, ray.ObjectRef)
        address = ray.get(piece.handle).ctypes.data
        regions = psutil.Process().memory_maps(grouped=False)
        (home,) = [r.path for r in regions if address in range(*(int(edge, 16) for edge in r.addr.split("-")))]
        assert "plasma" in home
        np.testing.assert_array_equal(session.read(far), values * 2)


@pytest.mark.ray
def test_too_small_a_cluster_is_refused_with_what_it_has(nodes):
    with pytest.raises(ipu.RunError, match="needs 5 CPUs .* has 4 CPUs and 3.0 GiB of memory on 3 nodes"):
        solved(groups=5)
    with ipu.Program(16 * 1472) as program:
        ipu.output("sum", ipu.zeros(2**30, name="large").sum())
        ipu.output("large", ipu.ones(2**30))
    with pytest.raises(ipu.RunError, match="4.0 GiB of memory, but the cluster has 4 CPUs and 3.0 GiB"):
        ipu.run(program, groups=4)


def small_program():
    with ipu.Program(8) as program:
        ipu.output("sum", ipu.tensor(np.arange(16.0)).sum())
    return program


@pytest.mark.ray
def test_two_runs_share_the_cluster_and_a_third_waits_its_turn(nodes):
    command = f"-m ipusim solve mpir -p 16,16,16 -t 8 --address {nodes.address} --groups".split()
    busy = busy_program()
    with printed(), ipu.Session(busy.program, groups=2) as session:
        session.start(busy.inputs)
        assert_same_result(ipu.run(small_program(), groups=2), ipu.run(small_program()))
        eventually(lambda: len(nodes.actors()) == 2)
        third = nodes.start(*command, "3", "--wait", "120")
        assert "other jobs leave 2 CPUs" in third.stderr.readline()
        assert_same_result(session.finish(), ipu.run(busy_program().program, busy.inputs))
    assert "converged" in third.communicate()[0]


def reserve(**options):
    """Room for a run, without the time that starting its actors would take."""
    from ipusim.cluster.placement import place

    return place(compile_graph(small_program()._graph), settle(RunOptions, options), recovering=False)


@pytest.mark.ray
def test_waiting_ends_on_time_or_with_the_cpus_that_come_free(nodes):
    holder = reserve(groups=4)
    began = time.monotonic()
    with pytest.raises(ipu.RunError, match="other jobs leave 0 CPUs .* --wait SECONDS"):
        reserve(groups=1, wait=2.5)
    assert 2.5 <= time.monotonic() - began < 10
    assert nodes.reservations() == ["CREATED"]

    with ThreadPoolExecutor() as pool:
        queued = pool.submit(reserve, wait=60)
        eventually(lambda: "PENDING" in nodes.reservations())
        holder.release()
        placement = queued.result()
    placement.release()
    assert placement.nodes == (0, 0)


@pytest.mark.ray
def test_waiting_ends_with_a_node_that_is_added(nodes):
    with ThreadPoolExecutor() as pool:
        queued = pool.submit(reserve, groups=5, wait=60)
        eventually(lambda: nodes.reservations() == ["PENDING"])
        added = nodes.add()
        try:
            placement = queued.result()
            placement.release()
        finally:
            nodes.cluster.remove_node(added)
    assert len(placement.nodes) == 5 and added.node_id in [host.id for host in placement.hosts]
    eventually(lambda: nodes.cpus() == 4)


def test_ipus_are_kept_whole_when_there_is_room():
    assert pack(6, [3, 3, 3], 3 * 1472, 1472) == [(0, 2), (1, 2), (2, 2)]
    assert pack(6, [3, 3], 3 * 1472, 1472) == [(0, 3), (1, 3)]
    assert pack(4, [1, 8, 2], 4 * 1472, 1472) == [(1, 4)]
    assert pack(8, [2, 4, 2, 2], 1472, 1472) == [(1, 4), (0, 2), (2, 2)]


@given(st.integers(1, 8), st.integers(1, 4), st.lists(st.integers(0, 9), max_size=8))
def test_packing_fits_whenever_it_can(ipus, groups_per_ipu, capacities):
    groups = ipus * groups_per_ipu
    runs = pack(groups, capacities, ipus * 12, 12)
    assert sum(count for _, count in runs) == (groups if sum(capacities) >= groups else 0)
    assert all(0 < count <= capacities[node] for node, count in runs) and len(dict(runs)) == len(runs)
    if sum(capacity // groups_per_ipu for capacity in capacities) >= ipus:
        assert all(edge % groups_per_ipu == 0 for edge in itertools.accumulate(count for _, count in runs))


@pytest.mark.ray
def test_the_dashboard_has_all_tasks_of_a_run_that_has_ended(nodes):
    from ray.util.state import list_tasks

    def states():
        tasks = list_tasks(limit=10_000, raise_on_missing_output=False)
        return [task.state for task in tasks if task.name.startswith("superstep 777 ")]

    with ipu.Program(2) as program:
        x = ipu.tensor(np.ones(2, np.float32))
        with ipu.repeat(800):
            x += 1
        ipu.output("x", x)
    ipu.run(program, groups=2, address=nodes.address, step=(777, 778))
    # Three phases, on each of two groups.
    eventually(lambda: states() == ["FINISHED"] * 6, seconds=10)
