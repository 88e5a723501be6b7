"""The shared memory in which the groups of one node meet.

It has a mailbox for each ordered pair of groups that ever exchanges data, and the two buffers of the node's relay. Each
counter is written by one group only, and just counts up.
"""

import mmap
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ipusim.runtime.exchange.plans import Plans
from ipusim.runtime.exchange.relays import Buffer

# Counters sit on cache lines of their own, since different cores write them.
_LINE = 128
_BUFFERS: tuple[Buffer, ...] = ("outgoing", "incoming")

Pair = tuple[int, int]


@dataclass(frozen=True)
class Capacities:
    """The most bytes that any exchange puts in each mailbox and relay buffer of the node with these `groups`."""

    groups: range
    mailboxes: dict[Pair, int]
    buffers: dict[Buffer, int]

    @staticmethod
    def of(plans: Plans, groups: range) -> "Capacities":
        """`plans` are the node's share."""
        mailboxes: dict[Pair, int] = {}
        buffers = dict.fromkeys(_BUFFERS, 0)
        for plan in set(plans.values()):
            for sender, (receiver, size) in zip(plan.mail.groups.tolist(), plan.mail.rows.tolist(), strict=True):
                mailboxes[sender, receiver] = max(size, mailboxes.get((sender, receiver), 0))
            for relay in plan.relays.values():
                buffers = {name: max(size, relay.used[name]) for name, size in buffers.items()}
        return Capacities(groups, mailboxes, buffers)

    @property
    def total(self) -> int:
        counters = 2 * len(self.mailboxes) + len(self.groups) + 1
        data = sum(map(_whole_lines, [*self.mailboxes.values(), *self.buffers.values()]))
        return counters * _LINE + data


@dataclass(frozen=True)
class Mailbox:
    """Room for one message from one group to another. It is full while `sent` is one ahead of `taken`."""

    sent: np.ndarray
    taken: np.ndarray
    data: np.ndarray


class NodeMemory:
    """One process's view of the shared memory at `path`.

    `packed[g]` counts the exchanges for which group g has filled its part of the outgoing buffer, and `relayed` those
    for which the leader has filled the incoming one. A group packs only after it has unpacked the exchange before. So
    once all have packed, the incoming buffer is free, and once the leader has relayed, the outgoing one is.
    """

    def __init__(self, path: str, capacities: Capacities) -> None:
        with open(path, "r+b") as file:
            self._rest = np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)
        self.groups = capacities.groups
        self.packed = {group: self._counter() for group in capacities.groups}
        self.relayed = self._counter()
        self.buffers = {name: self._take(capacities.buffers[name]) for name in _BUFFERS}
        self.mailboxes = {
            pair: Mailbox(self._counter(), self._counter(), self._take(size))
            for pair, size in sorted(capacities.mailboxes.items())
        }

    def _counter(self) -> np.ndarray:
        return self._take(_LINE).view(np.int64)[:1]

    def _take(self, size: int) -> np.ndarray:
        taken, self._rest = np.split(self._rest, [_whole_lines(size)])
        return taken


@contextmanager
def shared_memory(capacities: Capacities) -> Iterator[str]:
    """Gives a path by which other processes can open new memory within the block. It ends with its last user."""
    if hasattr(os, "memfd_create"):
        # It has no name that a killed process could leave behind, and the size of /dev/shm does not limit it.
        with open(os.memfd_create("ipusim-mailboxes"), "r+b") as file:
            file.truncate(capacities.total)
            yield f"/proc/{os.getpid()}/fd/{file.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(prefix="ipusim-mailboxes-") as named:
            named.truncate(capacities.total)
            yield named.name


def _whole_lines(size: int) -> int:
    return -(-size // _LINE) * _LINE
