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
        self._cut = 0
        self._held = False
        self._cancelled = False
        self._change = threading.Condition()

    def reset(self) -> None:
        self._cut = 0

    def open(self, first: int, supersteps: int) -> None:
        """A window begins. The order to cut it may have overtaken it."""
        with self._change:
            self._end = first + supersteps
            if self._cut > first:
                self._end = min(self._end, self._cut)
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
            self._cut = stop
            self._end = min(self._end, stop)
            self.limit = self._end
            self._change.notify()

    def cancel(self) -> None:
        with self._change:
            self._cancelled = True
            self.limit = 0
            self._change.notify()
