"""A process that holds a three-node Ray cluster on loopback, and runs test functions as that cluster's driver.

The head has two CPUs and the other nodes one each, so 2, 3 and 4 groups take one, two and three nodes.
"""

import importlib
import json
import os
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

import psutil

LOOPBACK_ONLY = Path(__file__).parents[2] / "../shared/tools/loopback-only"
ISOLATED = [LOOPBACK_ONLY] if LOOPBACK_ONLY.exists() else []


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)
    return value


def running(processes):
    def runs(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(runs, processes))


class Server:
    """The test process's end."""

    def __init__(self):
        clean = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        self.process = subprocess.Popen(
            [*ISOLATED, sys.executable, "-m", "cluster.three_nodes"],
            # At Ray's default priority, other tests would starve the tile groups.
            env=clean | {"PYTHONPATH": str(Path(__file__).parents[1]), "RAY_worker_niceness": "0"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.dashboard, self.address, self.token_file = json.loads(self.process.stdout.readline())

    def call(self, module, function, arguments):
        """Gives the traceback if it fails."""
        print(json.dumps([module, function, arguments], default=str), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


class Nodes:
    """What a test gets as `nodes`."""

    def __init__(self):
        from ray.cluster_utils import Cluster

        from ipusim.cluster.startup import connect

        self.cluster = Cluster()
        for cpus in (2, 1, 1):
            self.add(cpus)
        self.address = self.cluster.address
        connect(self.address)

    def add(self, cpus=1):
        options = {"dashboard_host": "127.0.0.1", "dashboard_agent_listen_port": 0, "include_log_monitor": False}
        return self.cluster.add_node(num_cpus=cpus, memory=1 << 30, resources={"TPU": 0}, **options)

    def actors(self, kind="TileGroup"):
        """The living ones, in the order of their names."""
        from ray._private.state import actors

        alive = [actor for actor in actors().values() if actor["State"] != "DEAD" and actor["ActorClassName"] == kind]
        return sorted(alive, key=lambda actor: actor["Name"])

    def node_of(self, actor):
        return next(node for node in self.cluster.list_all_nodes() if node.node_id == actor["Address"]["NodeID"])

    def cpus(self):
        import ray

        return ray.cluster_resources()["CPU"]

    def reservations(self):
        """The state of each one that is granted or asked for."""
        from ray.util import placement_group_table

        return [group["state"] for group in placement_group_table().values() if group["state"] != "REMOVED"]

    def is_idle(self):
        import ray

        free = ray.available_resources().get("CPU") == self.cpus()
        return free and not (self.reservations() or self.actors() or self.actors("Controller"))

    def start(self, *words):
        """Another driver."""
        return subprocess.Popen([sys.executable, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def describe(error):
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    values = [f"  {name} = {repr(value)[:500]}\n" for name, value in frame.f_locals.items()]
    return "".join(traceback.format_exception(error) + values)


def serve():
    from ipusim.cluster.startup import loopback

    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    with loopback():
        import ray

        nodes = Nodes()
        try:
            print(json.dumps([nodes.cluster.webui_url, nodes.address, os.environ["RAY_AUTH_TOKEN_PATH"]]), file=replies)
            for module, function, arguments in map(json.loads, sys.stdin):
                failure = None
                try:
                    getattr(importlib.import_module(module), function)(nodes=nodes, **arguments)
                    eventually(nodes.is_idle)
                except BaseException as error:
                    failure = describe(error)
                print(json.dumps(failure), file=replies)
        finally:
            ray.shutdown()
            nodes.cluster.shutdown()


if __name__ == "__main__":
    serve()
