"""How solves end."""

import enum
import math

NORM_ORDERS = {"L1": 1, "L2": 2, "LINF": math.inf}


class Status(enum.IntEnum):
    """A solver's state on the device. Those from CONVERGED on are the reasons for which a solve ends."""

    RUNNING = 0
    RESTART = 1
    CONVERGED = 2
    BREAKDOWN = 3
    ITERATION_LIMIT = 4
    STAGNATED = 5
    DIVERGED = 6
    NON_FINITE_VALUE = 7
    ZERO_PIVOT = 8

    @property
    def reason(self) -> str:
        """The name in lower-case words, as in a result."""
        return self.name.lower().replace("non_", "non-").replace("_", " ")
