"""Compiles kernels in other processes, while this one writes the next and then compiles some itself."""

import contextlib
import functools
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future

from ipusim.backends.llvm import emitter

# A process takes as long to start as this many kernels take to compile.
_KERNELS_PER_PROCESS = 3
_IDLE_SECONDS = 3

_Job = tuple[bytes, Future[bytes]]


class Compilers:
    """Up to `most` processes. They take the newest job first, since their owner comes for the oldest first."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._jobs: queue.LifoQueue[_Job] = queue.LifoQueue()
        self._threads: list[threading.Thread] = []

    def submit(self, text: str, fast: bool) -> Callable[[], bytes]:
        """Gives a function that waits for the object code. That is empty unless a process has made it."""
        future: Future[bytes] = Future()
        self._jobs.put((bytes([fast]) + text.encode(), future))
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) < min(self._most, self._jobs.qsize() // _KERNELS_PER_PROCESS):
            self._threads.append(threading.Thread(target=_work, args=[self._jobs], name="ipusim compiler", daemon=True))
            self._threads[-1].start()
        return lambda: b"" if future.cancel() else future.result()


def shared_compilers(most: int) -> Compilers:
    """Programs that follow each other find the processes still running. A forked child has its own."""
    return _compilers_of(os.getpid(), most)


@functools.cache
def _compilers_of(process: int, most: int) -> Compilers:
    return Compilers(most)


def _work(jobs: "queue.LifoQueue[_Job]") -> None:
    """Whatever goes wrong here, the owner compiles the kernel itself, and then reports any error of LLVM's."""
    command = [sys.executable, "-P", emitter.__file__]
    pipe = subprocess.PIPE
    with (
        contextlib.suppress(OSError, queue.Empty),
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process,
    ):
        assert process.stdin and process.stdout
        while True:
            request, future = jobs.get(timeout=_IDLE_SECONDS)
            if not future.set_running_or_notify_cancel():
                continue
            object_code = b""
            try:
                emitter.send(process.stdin, request)
                object_code = emitter.receive(process.stdout)
            finally:
                future.set_result(object_code)
