"""The direct path between leaders: a TCP connection for each pair that exchanges data, polled without blocking.

A frame is its length in 8 bytes, and then that many raw bytes. They are read straight into the places that the plan
names, so a frame can never be larger than planned, and nothing in it is parsed.
"""

import os
import select
import socket
import struct
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ipusim.backends.interface import Cancelled
from ipusim.errors import LostError
from ipusim.runtime.exchange.transport import Parcel

_HEADER = struct.Struct("<Q")
# Waking a sleeping process takes several times as long as a message does, so a short wait keeps the core.
_SPIN_SECONDS = 2e-3
_POLL_MILLISECONDS = 100
# The most buffers that one system call accepts, on Linux and on macOS.
_MAX_VIEWS = 1024


@dataclass(frozen=True)
class Link:
    """Two connections to the leader that `label` names.

    Nothing is ever sent on the `sentinel`, so the kernel's keep-alive probes soon show if the path is cut. They would
    not on `data`, since they stop while anything is unacknowledged. A time limit would not do either: a peer may
    rightly compute for any time before it reads.
    """

    label: str
    data: socket.socket
    sentinel: socket.socket

    def lost(self, cause: str) -> LostError:
        return LostError(f"{self.label} was lost: {cause}.")

    def close(self) -> None:
        self.data.close()
        self.sentinel.close()


class _Frame:
    """A parcel that is on its way out or in, and the part of it that is still to be moved."""

    __slots__ = ("_header", "_left", "_size", "_views", "incoming", "link")

    def __init__(self, link: Link, parcel: Parcel, incoming: bool) -> None:
        self.link = link
        self.incoming = incoming
        self._size = parcel.size
        self._header = bytearray(_HEADER.size) if incoming else _HEADER.pack(parcel.size)
        self._views = [memoryview(self._header), *parcel.views]
        self._left = _HEADER.size + parcel.size

    def advance(self) -> bool:
        """Move as much as the kernel takes or has now. Returns whether that was all."""
        try:
            if self.incoming:
                moved = self.link.data.recvmsg_into(self._views[:_MAX_VIEWS])[0]
            else:
                moved = self.link.data.sendmsg(self._views[:_MAX_VIEWS])
        except BlockingIOError:
            return False
        except OSError as error:
            raise self.link.lost(f"the connection to it failed ({error.strerror})") from None
        if not moved:
            raise self.link.lost("it closed its connection, so its process has died")
        self._left -= moved
        if self._left <= self._size and _HEADER.unpack(self._header)[0] != self._size:
            raise self.link.lost("a message from it does not have the planned length")
        if self._left:
            self._drop(moved)
        return not self._left

    def _drop(self, count: int) -> None:
        whole = 0
        while count >= len(self._views[whole]):
            count -= len(self._views[whole])
            whole += 1
        self._views = [self._views[whole][count:], *self._views[whole + 1 :]]


class SocketTransport:
    """A `Transport` over the `links` to other nodes, by their numbers."""

    def __init__(self, links: Mapping[int, Link]) -> None:
        self._links = links
        self._unsent: list[_Frame] = []
        self._cancelled = False

    def send(self, parcels: Sequence[Parcel]) -> None:
        for parcel in parcels:
            frame = _Frame(self._links[parcel.node], parcel, incoming=False)
            if not frame.advance():
                self._unsent.append(frame)

    def receive(self, parcels: Sequence[Parcel]) -> None:
        # Sends go on meanwhile: two peers that each waited to finish a large one would never read.
        frames = self._unsent + [_Frame(self._links[parcel.node], parcel, incoming=True) for parcel in parcels]
        self._unsent = []
        spin_until = time.perf_counter() + _SPIN_SECONDS
        while frames := [frame for frame in frames if not frame.advance()]:
            if time.perf_counter() < spin_until:
                os.sched_yield()
            else:
                self._sleep(frames)

    def confirm(self) -> None:
        """Nothing to do: if a frame cannot arrive, its receiver's sentinel fails."""

    def cancel(self) -> None:
        self._cancelled = True

    def close(self) -> None:
        for link in self._links.values():
            link.close()

    def _sleep(self, frames: list[_Frame]) -> None:
        """Wait until one of the frames can go on, but not for long."""
        if self._cancelled:
            raise Cancelled
        wanted: dict[int, int] = {}
        for frame in frames:
            event = select.POLLIN if frame.incoming else select.POLLOUT
            wanted[frame.link.data.fileno()] = wanted.get(frame.link.data.fileno(), 0) | event
        sentinels = {frame.link.sentinel.fileno(): frame.link for frame in frames}
        poll = select.poll()
        for descriptor, events in (wanted | dict.fromkeys(sentinels, select.POLLIN)).items():
            poll.register(descriptor, events)
        for descriptor, _ in poll.poll(_POLL_MILLISECONDS):
            if descriptor in sentinels:
                raise sentinels[descriptor].lost("its process has died, or the network between the nodes is cut")
