"""What two cores need to hand each other data, with nothing of a superstep around it."""

import multiprocessing
import os
import socket
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np

from ipusim.backends.llvm import LlvmBackend
from ipusim.machine import Machine
from ipusim.runtime.exchange.sockets import Link, SocketTransport
from ipusim.runtime.exchange.transport import Parcel

_LINE_WORDS = 8
_HAND_OVERS = 20_000


def mailbox_seconds() -> float:
    """From one group's posting of a counter to another's seeing it."""
    backend = LlvmBackend(Machine.load())
    counters = np.zeros((2, 2 * _LINE_WORDS), np.int64)
    ping, pong = counters[:, :1]
    first = backend.chain([backend.post(ping), backend.wait(pong, ping, 0)] * _HAND_OVERS)
    second = backend.chain([backend.wait(ping, pong, 1), backend.post(pong)] * _HAND_OVERS)
    samples = []
    with ThreadPoolExecutor(1) as other_core:
        for _ in range(5):
            other_core.submit(second)
            start = time.perf_counter()
            first()
            samples.append((time.perf_counter() - start) / (2 * _HAND_OVERS))
    return statistics.median(samples)


def round_seconds(size: int, rounds: int) -> float:
    """A round in which two leaders, in two processes, each send the other `size` bytes over loopback."""
    swap = partial(_swap, size, rounds)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as leaders:
        return max(leaders.map(swap, range(2), _connected_pair(), _connected_pair()))


def _connected_pair() -> tuple[socket.socket, socket.socket]:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return socket.create_connection(server.getsockname()), server.accept()[0]


def _swap(size: int, rounds: int, leader: int, data: socket.socket, sentinel: socket.socket) -> float:
    # Linux likes to put the two ends of a connection on one core, which leaders of two real nodes never share.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[-leader]])
    data.setblocking(False)
    data.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    transport = SocketTransport({0: Link("The peer", data, sentinel)})
    outgoing, incoming = ([Parcel(0, [np.ones(size, np.uint8).data])] for _ in range(2))
    samples = []
    for _ in range(rounds):
        start = time.perf_counter()
        transport.send(outgoing)
        transport.receive(incoming)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)
