"""Any number of groups on any number of nodes, as threads that meet in the real mailboxes and over real sockets."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from ipusim.launch.engine import engine_at
from ipusim.runtime.assembly import Node, Site
from ipusim.runtime.members import LocalMember
from ipusim.runtime.store import LocalStore
from ipusim.runtime.topology import Topology


@contextmanager
def threaded_nodes(groups_per_node):
    """Runs in this block that would be in process use this topology. Gives the list of their sites."""
    sites = []

    def start(executable, options):
        nodes = [
            Node("127.0.0.1", LocalMember(f"Node {node}"), [LocalMember(f"Node {node}") for _ in range(groups - 1)])
            for node, groups in enumerate(groups_per_node)
        ]

        def close():
            for node in nodes:
                node.leader.signal(lambda leader: leader.cancel())
            for node in nodes:
                node.leader.close()
                node.leader.signal(lambda leader: leader.disconnect())

        numbers = tuple(np.repeat(range(len(nodes)), groups_per_node).tolist())
        topology = Topology.even(executable.tiles, numbers)
        sites.append(Site(topology, LocalMember("The controller"), nodes, LocalStore(), close))
        return engine_at(sites[-1], executable, options)

    with mock.patch("ipusim.launch.driver.engine_in_process", start):
        yield sites
