"""The shared memory in which the groups of one node meet: a mailbox for each ordered pair that ever exchanges data."""

import mmap
import os
import tempfile
from dataclasses import dataclass

import numpy as np

from ipusim.runtime.routes import Pair

# The counters sit on cache lines of their own, since different cores write them.
_LINE = 128


@dataclass(frozen=True)
class Mailbox:
    """It holds a message while `sent` is one ahead of `taken`."""

    sent: np.ndarray
    taken: np.ndarray
    data: np.ndarray


class SharedMemory:
    """Memory that other processes can open by `path` until `forget_path`, and that ends with its last user."""

    def __init__(self, capacities: dict[Pair, int]) -> None:
        if hasattr(os, "memfd_create"):
            self._file = os.memfd_create("ipusim-mailboxes")
            self.path = f"/proc/{os.getpid()}/fd/{self._file}"
        else:
            self._file, self.path = tempfile.mkstemp(prefix="ipusim-mailboxes-")
        os.ftruncate(self._file, sum(map(_extent, capacities.values())) + _LINE)

    def forget_path(self) -> None:
        if not hasattr(os, "memfd_create"):
            os.unlink(self.path)
        os.close(self._file)


def open_mailboxes(path: str, capacities: dict[Pair, int]) -> dict[Pair, Mailbox]:
    with open(path, "r+b") as file:
        memory = np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)
    boxes, start = {}, 0
    for pair, capacity in sorted(capacities.items()):
        sent, taken = (memory[line : line + 8].view(np.int64) for line in (start, start + _LINE))
        boxes[pair] = Mailbox(sent, taken, memory[start + 2 * _LINE : start + _extent(capacity)])
        start += _extent(capacity)
    return boxes


def _extent(capacity: int) -> int:
    return (2 + -(-capacity // _LINE)) * _LINE
