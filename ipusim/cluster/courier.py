"""Carries an exchange between the leaders of nodes, as actor calls. Import this only after `startup.connect`."""

import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import ray

from ipusim.backends.interface import Cancelled
from ipusim.cluster.plasma import fetch

_POLL_SECONDS = 0.2


class RayCourier:
    """`leaders[n]` is the actor that speaks for node n, and `labels[n]` names it.

    Messages are numbered, since calls on a concurrency group may overtake each other.
    """

    def __init__(self, node: int, leaders: Sequence[Any], labels: Sequence[str], cancelled: np.ndarray) -> None:
        self._node, self._leaders, self._labels, self._cancelled = node, leaders, labels, cancelled
        self._sent, self._received = Counter[int](), Counter[int]()
        self._inbox: dict[tuple[int, int], bytes] = {}
        self._arrival = threading.Condition()
        self._unconfirmed: dict[Any, int] = {}

    def send(self, node: int, message: bytes) -> None:
        self._sent[node] += 1
        self._unconfirmed[self._leaders[node].deliver.remote(self._node, self._sent[node], message)] = node

    def deliver(self, node: int, number: int, message: bytes) -> None:
        with self._arrival:
            self._inbox[node, number] = message
            self._arrival.notify()

    def receive(self, node: int) -> bytes:
        self._received[node] += 1
        key = node, self._received[node]
        while True:
            with self._arrival:
                if self._arrival.wait_for(lambda: key in self._inbox, _POLL_SECONDS):
                    return self._inbox.pop(key)
            if self._cancelled[0]:
                raise Cancelled
            self.confirm(wait=False)

    def confirm(self, wait: bool) -> None:
        """Fail if a message did not arrive, because its receiver would wait for ever."""
        calls = list(self._unconfirmed)
        for call in calls if wait else ray.wait(calls, num_returns=len(calls), timeout=0)[0]:
            fetch(call, self._labels[self._unconfirmed.pop(call)])
