"""The slow path between leaders, for nodes that cannot connect directly: each parcel is a call on an actor."""

import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Protocol

from ipusim.backends.interface import Cancelled
from ipusim.errors import LostError
from ipusim.runtime.exchange.transport import Parcel
from ipusim.runtime.members import SILENCE_SECONDS, Member

_POLL_SECONDS = 0.1
# A call also gets a second for each this many bytes, so that a large one on a slow network is not taken for a loss.
_SLOWEST_BYTES_PER_SECOND = 1e6


class Inbox:
    """The parcels that have reached a leader. They are numbered for each sender, since calls may overtake others."""

    def __init__(self) -> None:
        self._parcels: dict[tuple[int, int], bytes] = {}
        self._arrival = threading.Condition()

    def put(self, sender: int, number: int, content: bytes) -> None:
        with self._arrival:
            self._parcels[sender, number] = content
            self._arrival.notify()

    def take(self, sender: int, number: int, seconds: float) -> bytes | None:
        with self._arrival:
            self._arrival.wait_for(lambda: (sender, number) in self._parcels, seconds)
            return self._parcels.pop((sender, number), None)


class Addressee(Protocol):
    inbox: Inbox


class MessageTransport:
    """A `Transport` from `node` through the members that hold the other leaders, by their nodes' numbers."""

    def __init__(self, node: int, inbox: Inbox, peers: Mapping[int, Member[Addressee]]) -> None:
        self._node = node
        self._inbox = inbox
        self._peers = peers
        self._sent = Counter[int]()
        self._received = Counter[int]()
        # For each call that has not returned, its receiver and the time by which it should.
        self._unconfirmed: dict[Future[None], tuple[int, float]] = {}
        self._cancelled = False

    def send(self, parcels: Sequence[Parcel]) -> None:
        for parcel in parcels:
            self._sent[parcel.node] += 1
            call = self._deliver(parcel.node, self._sent[parcel.node], b"".join(parcel.views))
            allowed = SILENCE_SECONDS + parcel.size / _SLOWEST_BYTES_PER_SECOND
            self._unconfirmed[call] = parcel.node, time.monotonic() + allowed

    def receive(self, parcels: Sequence[Parcel]) -> None:
        for parcel in parcels:
            self._received[parcel.node] += 1
            while (content := self._inbox.take(parcel.node, self._received[parcel.node], _POLL_SECONDS)) is None:
                self._check()
            rest = memoryview(content)
            for view in parcel.views:
                view[:] = rest[: len(view)]
                rest = rest[len(view) :]

    def confirm(self) -> None:
        self._check()
        while self._unconfirmed:
            time.sleep(1e-3)
            self._check()

    def cancel(self) -> None:
        self._cancelled = True

    def close(self) -> None:
        """Nothing is held."""

    def _deliver(self, receiver: int, number: int, content: bytes) -> Future[None]:
        sender = self._node
        return self._peers[receiver].signal(lambda leader: leader.inbox.put(sender, number, content))

    def _check(self) -> None:
        """Fail if a parcel did not arrive, because its receiver would wait for ever."""
        if self._cancelled:
            raise Cancelled
        for call, (receiver, deadline) in list(self._unconfirmed.items()):
            if call.done():
                del self._unconfirmed[call]
                call.result()
            elif time.monotonic() > deadline:
                raise LostError(f"{self._peers[receiver].label} was lost: messages from other nodes do not reach it.")
