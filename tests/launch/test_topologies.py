"""Any number of groups on any number of nodes, as threads that meet in the real mailboxes and relay."""

import queue
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
from busy import TILES, assert_same_result, busy_program, printed
from harness import examples
from hypothesis import example, given
from hypothesis import strategies as st

import ipusim as ipu
from ipusim.runtime.group import TileGroup
from ipusim.runtime.routes import Topology
from ipusim.runtime.store import Shelf


class QueueCourier:
    def __init__(self, node, queues, sent):
        self.node, self.queues, self.sent = node, queues, sent

    def send(self, node, message):
        self.sent[self.node] += 1
        self.queues[self.node, node].put(message)

    def receive(self, node):
        return self.queues[node, self.node].get(timeout=60)


def run_on(groups_per_node, program, inputs=None):
    """The result, and how many messages each node sent."""
    nodes, sent = tuple(np.repeat(range(len(groups_per_node)), groups_per_node).tolist()), Counter()
    queues = defaultdict(queue.Queue, {(a, b): queue.Queue() for a in nodes for b in nodes})

    class ThreadCrew:
        def __init__(self, executable, backend, checks):
            self.topology, self.shelf = Topology.even(executable.tiles, nodes), Shelf()
            self.groups = [
                TileGroup(executable, self.topology, g, backend, checks, self.shelf) for g in range(len(nodes))
            ]
            self.threads = ThreadPoolExecutor(len(nodes))

        def prepare(self):
            paths = {node: self.groups[self.topology.leader(node)].share() for node in set(nodes)}
            for group, node in zip(self.groups, nodes, strict=True):
                leads = group.number == self.topology.leader(node)
                group.prepare(paths[node], QueueCourier(node, queues, sent) if leads else None)

        def call(self, method, args, name):
            each = self.threads.map if method.startswith("run") else map
            return list(each(lambda group, own: getattr(group, method)(*own), self.groups, args))

        def read(self, group, *place):
            return self.groups[group].read(*place)

        def close(self):
            for group in self.groups:
                group.cancel()
            self.threads.shutdown()

    with mock.patch("ipusim.launch.engines.InlineCrew", ThreadCrew):
        return ipu.run(program, inputs), sent


@examples(6)
@given(st.lists(st.integers(1, 4), min_size=2, max_size=7).filter(lambda counts: sum(counts) <= TILES))
@example([1] * 11)
@example([3, 1, 4, 2, 2])
def test_every_topology_gives_the_same_run(groups_per_node):
    alone, spread = busy_program(3), busy_program(3)
    with printed() as expected_lines:
        expected = ipu.run(alone.program, alone.inputs)
    with printed() as lines:
        assert_same_result(run_on(groups_per_node, spread.program, spread.inputs)[0], expected)
    assert lines == expected_lines


def test_messages_go_by_neighbouring_nodes_and_not_by_groups():
    def messages(build):
        with ipu.Program(16, ipu.Machine.load(tiles_per_ipu=1)) as program:
            ipu.output("y", build(ipu.tensor(np.arange(64, dtype=np.float32))))
        result, sent = run_on([2] * 8, program)
        np.testing.assert_array_equal(result["y"], build(np.arange(64, dtype=np.float32)))
        return max(sent.values())

    assert messages(lambda x: x[:-2] + x[2:] + x[1:-1]) <= 2
    assert messages(lambda x: x - x.sum()) == 3
    assert messages(lambda x: x - x[37]) <= 3
