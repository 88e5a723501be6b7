"""The process that owns a local Ray head: it starts the head, and clears it away when its parent stops or dies.

Its one line of output is a JSON object with the head's addresses, or with the error that kept it from starting.
"""

import json
import os
import shutil
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

import psutil

from ipusim.cluster import ray_internals

# The parent sends this before it disconnects. The head is then cleared away after so many seconds at the latest.
LEAVING = signal.SIGUSR1
_LEAVING_SECONDS = 10
_KILL_SECONDS = 5


@dataclass(frozen=True)
class Orders:
    """What the parent asks for. This process removes `directories` at its end."""

    parent: int
    directories: list[str]
    options: ray_internals.HeadOptions


def main(encoded_orders: str) -> None:
    fields = json.loads(encoded_orders)
    orders = Orders(fields["parent"], fields["directories"], ray_internals.HeadOptions(**fields["options"]))
    for number in (signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, lambda *_: _clear_away(orders.directories))
    signal.signal(LEAVING, lambda *_: signal.alarm(_LEAVING_SECONDS))
    threading.Thread(target=_terminate_with, args=(orders.parent,), daemon=True).start()
    # Ray's processes inherit standard output, and must neither write to the parent's pipe nor hold it open.
    reply = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        head = ray_internals.start_head(orders.options)
        print(json.dumps({"address": head.address, "dashboard": head.dashboard}), file=reply, flush=True)
        while all(process.poll() is None for process in head.essential_processes):
            time.sleep(0.2)
    except Exception as error:
        print(json.dumps({"error": str(error) or type(error).__name__}), file=reply, flush=True)
    finally:
        _clear_away(orders.directories)


def _terminate_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGTERM)


def _clear_away(directories: list[str]) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    kill_descendants(psutil.Process())
    remove(directories)
    os._exit(0)


def kill_descendants(owner: psutil.Process) -> None:
    """Kill Ray's processes, which descend from `owner`. Nothing in them is worth the seconds of a graceful shutdown."""
    deadline = time.monotonic() + _KILL_SECONDS
    doomed = [*owner.children(recursive=True), *_followers(owner)]
    while doomed and time.monotonic() < deadline:
        for process in doomed:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.01)
        # A worker that was started meanwhile has lost its parent, but is still in the session that `owner` leads.
        doomed = [process for process in {*doomed, *_followers(owner)} if is_running(process)]


def _followers(leader: psutil.Process) -> Iterator[psutil.Process]:
    for pid in psutil.pids():
        with suppress(OSError, psutil.NoSuchProcess):
            if pid != leader.pid and os.getsid(pid) == leader.pid:
                yield psutil.Process(pid)


def remove(directories: list[str]) -> None:
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)


def is_running(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
