"""What a node's leader asks of whatever carries bytes to other nodes."""

from collections.abc import Sequence
from typing import Protocol


class Parcel:
    """One message to or from `node`, whose bytes lie in several places. Both ends know its `size` from their plans."""

    def __init__(self, node: int, views: Sequence[memoryview]) -> None:
        self.node = node
        self.views = views
        self.size = sum(len(view) for view in views)


class Transport(Protocol):
    """A leader's links to other leaders. Parcels between two nodes arrive in the order in which they were sent.

    A wait ends with `LostError` if the peer or the link to it is gone, and with `Cancelled` after `cancel`.
    """

    def send(self, parcels: Sequence[Parcel]) -> None:
        """Start to send, without waiting. The bytes must stay as they are until the next `receive` returns."""

    def receive(self, parcels: Sequence[Parcel]) -> None:
        """Wait until these parcels are filled."""

    def confirm(self) -> None:
        """At the end of a window, fail if something that was sent cannot arrive."""

    def cancel(self) -> None:
        """End all waits, now and later. Another thread may call this."""

    def close(self) -> None: ...
