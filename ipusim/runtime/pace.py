"""How many supersteps go into a window."""

from collections import deque

_FIRST_WINDOW = 32
# A window grows by at most this factor at a time, since a few quick supersteps say little about those that follow.
_MAX_GROWTH = 8
# A window lasts at least this many times as long as issuing it and collecting its reports does, but not over the limit.
_OVERHEAD_RATIO = 40
_MAX_SECONDS = 10.0
# One that takes this many times as long as was aimed at is cut short.
_OVERRUN = 2


class Pace:
    """The size of the next window, in `supersteps`. It aims at `least_seconds`, unless that size is `fixed`.

    Short windows keep progress, checkpoints and Ctrl-C prompt. Long ones make the cost of issuing them small.
    """

    def __init__(self, least_seconds: float, fixed: int | None) -> None:
        self._least_seconds = least_seconds
        self._fixed = fixed
        self.supersteps = fixed or _FIRST_WINDOW
        self._overheads: deque[float] = deque(maxlen=4)

    @property
    def seconds(self) -> float:
        """The time that a window should take."""
        # The least of the latest few, so that one hiccup changes nothing.
        overhead = min(self._overheads, default=0)
        return max(self._least_seconds, min(_OVERHEAD_RATIO * overhead, _MAX_SECONDS))

    @property
    def time_limit(self) -> float | None:
        return None if self._fixed else _OVERRUN * self.seconds

    def learn(self, supersteps: int, working: float, elapsed: float) -> None:
        """A window of this many supersteps took `elapsed` seconds, of which the groups were `working` for some."""
        if self._fixed or not supersteps:
            return
        self._overheads.append(elapsed - working)
        fitting = supersteps * self.seconds / max(working, 1e-9)
        # A window that a transfer or a callback ended early is no reason to shrink.
        most = max(_MAX_GROWTH * supersteps, self.supersteps)
        self.supersteps = max(1, int(min(fitting, most)))
