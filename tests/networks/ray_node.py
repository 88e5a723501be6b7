"""Runs a Ray node with one CPU at the given address, on fixed ports. The one at the head's address is the head.

`ray start` would do the same, but starts no second node under the settings that keep Ray from contacting the outside.
"""

import signal
import sys

HEAD_PORT = 6379
# All that Ray listens on, so that a firewall can let it through.
FIRST_PORT, LAST_PORT = HEAD_PORT, 6499
AGENT_PORTS = {
    "runtime_env_agent_port": 6382,
    "metrics_agent_port": 6383,
    "metrics_export_port": 6384,
    "dashboard_agent_listen_port": 6385,
}


def start(address, head_address):
    from ray._private import utils
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray._raylet import persist_port

    # The dashboard's servers would take most of the time that a node needs to start.
    Node.start_api_server = lambda *_, **__: None
    utils.get_dashboard_dependency_error = lambda: ImportError("there is no dashboard")

    start_raylet = Node.start_raylet

    def start_raylet_without_waiting(node, *arguments, **keywords):
        """A raylet gives up unless its agents report their ports in 15 s, which a busy machine does not allow."""
        for name, port in AGENT_PORTS.items():
            persist_port(node.get_session_dir_path(), node.node_id, name, port)
        start_raylet(node, *arguments, **keywords)

    Node.start_raylet = start_raylet_without_waiting

    is_head = address == head_address
    role = {"gcs_server_port": HEAD_PORT} if is_head else {"gcs_address": f"{head_address}:{HEAD_PORT}"}
    parameters = RayParams(
        node_ip_address=address,
        num_cpus=1,
        num_gpus=0,
        resources={"TPU": 0},
        memory=1 << 30,
        object_store_memory=150 << 20,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        node_manager_port=6380,
        object_manager_port=6381,
        min_worker_port=6400,
        max_worker_port=LAST_PORT,
        **AGENT_PORTS,
        **role,
    )
    return Node(parameters, head=is_head, shutdown_at_exit=False, spawn_reaper=False)


if __name__ == "__main__":
    node = start(*sys.argv[1:])
    print("started", flush=True)
    signal.pause()
