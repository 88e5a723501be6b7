"""The process that owns a local Ray head: it starts the head, and clears it away when its parent stops or dies.

Its one line of output gives the head's addresses.
"""

import json
import os
import shutil
import signal
import threading
import time
from contextlib import suppress
from typing import NoReturn

import psutil

from ipusim.cluster import ray_internals
from ipusim.host_limits import available_memory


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


def main(encoded_options: str) -> None:
    options = json.loads(encoded_options)
    parent = options.pop("parent")
    directory = options.pop("directory")
    signal.signal(signal.SIGTERM, lambda *_: clear_away(directory))
    threading.Thread(target=terminate_with, args=(parent,), daemon=True).start()
    # Ray's processes inherit standard output, and must neither write to the parent's pipe nor hold it open.
    reply = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        with reply:
            try:
                # Ray opens its directory to all users, so that lies inside the private one.
                head = ray_internals.start_head(os.path.join(directory, "ray"), memory=available_memory(), **options)
            except Exception as error:
                print(json.dumps({"error": str(error)}), file=reply)
                return
            print(json.dumps({"address": head.address, "dashboard": head.dashboard}), file=reply)
        while all(process.poll() is None for process in head.essential_processes):
            time.sleep(0.2)
    finally:
        clear_away(directory)
