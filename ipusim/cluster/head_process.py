"""The process that owns a local Ray head: it starts the head, and clears it away when its parent stops or dies.

It is run by path and imports nothing of ipusim. Its one line of output gives the head's addresses.
"""

import json
import os
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any, NoReturn

import psutil


def start_node(directory: str, cpus: int, dashboard: bool, port: int | None, dashboard_port: int | None) -> Any:
    from ray._private import utils
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    if not dashboard:
        # Seconds of start-up serve only the dashboard: a server that would just gather usage statistics, and the
        # node agent's metrics, which Ray leaves out when it believes that their packages are not installed.
        Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
        utils.get_dashboard_dependency_error = lambda: ImportError("no dashboard was asked for")

    parameters = RayParams(
        num_cpus=cpus,
        num_gpus=0,
        resources={"TPU": 0},
        temp_dir=os.path.join(directory, "ray"),  # Ray opens this to all users, so it lies inside the private one.
        gcs_server_port=port,
        include_dashboard=dashboard,
        dashboard_host="127.0.0.1",
        dashboard_port=dashboard_port,  # type: ignore[arg-type]
        dashboard_agent_listen_port=0,
        no_monitor=not dashboard,
        include_log_monitor=dashboard,  # type: ignore[arg-type]
    )
    node = Node(parameters, head=True, shutdown_at_exit=False, spawn_reaper=True)
    # Without this file, Ray gives a job the address of whichever head it finds in the host's process list.
    utils.write_ray_address(node.gcs_address, parameters.temp_dir)
    return node


def is_running(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def clear_away(directory: str) -> NoReturn:
    """Kill every descendant and remove Ray's files. Nothing in them is worth Ray's seconds of graceful shutdown."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            child.suspend()  # So that no worker is started after the list below is made.
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    deadline = time.monotonic() + 5
    while any(map(is_running, descendants)) and time.monotonic() < deadline:
        time.sleep(0.01)
    shutil.rmtree(directory, ignore_errors=True)
    os._exit(0)


def terminate_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGTERM)


def main(parent: int, directory: str, **options: Any) -> None:
    signal.signal(signal.SIGTERM, lambda *_: clear_away(directory))
    threading.Thread(target=terminate_with, args=(parent,), daemon=True).start()
    # Ray's processes inherit standard output, and must neither write to the parent's pipe nor hold it open.
    reply = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        with reply:
            try:
                node = start_node(directory, **options)
            except Exception as error:
                print(json.dumps({"error": str(error)}), file=reply)
                return
            print(json.dumps({"address": node.gcs_address, "dashboard": node.webui_url}), file=reply)
        essential = [node.all_processes[name][0].process for name in ("gcs_server", "raylet")]
        while all(process.poll() is None for process in essential):
            time.sleep(0.2)
    finally:
        clear_away(directory)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
