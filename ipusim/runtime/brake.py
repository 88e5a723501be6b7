"""Ends a window early, at the same superstep on every group.

Groups cannot each stop when their time is up: one that went further would wait for ever for the data of one that did
not. So all are first held, and say how far they are. Then all run on to the furthest of those places.
"""

import threading

from ipusim.backends.interface import Cancelled


class Brake:
    """One group's brake. Before it begins a superstep whose number is `limit` or more, the group asks `may_begin`."""

    def __init__(self) -> None:
        self.limit = 0
        self._end = 0
        self._cuts: list[int] = []
        self._held = False
        self._cancelled = False
        self._change = threading.Condition()

    def reset(self) -> None:
        self._cuts = []

    def open(self, first: int, supersteps: int) -> None:
        """A window begins. The order to cut it may have overtaken it.

        An earlier cut that lies ahead counts too, since the groups that began before the order have applied it.
        """
        with self._change:
            self._cuts = [cut for cut in self._cuts if cut > first]
            self._end = min([first + supersteps, *self._cuts])
            self.limit = 0 if self._held else self._end

    def may_begin(self, superstep: int) -> bool:
        with self._change:
            self._change.wait_for(lambda: self._cancelled or not self._held)
            if self._cancelled:
                raise Cancelled
            return superstep < self._end

    def hold(self) -> None:
        with self._change:
            self._held = True
            self.limit = 0

    def release(self, stop: int) -> None:
        with self._change:
            self._held = False
            self._cuts.append(stop)
            self._end = min(self._end, stop)
            self.limit = self._end
            self._change.notify()

    def cancel(self) -> None:
        with self._change:
            self._cancelled = True
            self.limit = 0
            self._change.notify()
