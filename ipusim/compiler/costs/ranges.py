"""How far a modelled time can be trusted, from the kinds of work that it is made of."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ipusim.compiler.costs import pricing
from ipusim.compiler.costs.work import PARTS, RESOURCES
from ipusim.compiler.traffic import Traffic
from ipusim.machine import Machine

# No measurement has more IPUs than this.
MOST_MEASURED_IPUS = 16
# An assumption, since there is no error to derive it from.
UNMEASURED_FACTOR = 2.0


class Kind(NamedTuple):
    """A kind of work: the `charges` that belong to it, and the `factor` by which its cycles may be off either way."""

    charges: tuple[str, ...]
    factor: float = UNMEASURED_FACTOR


# The factors come from the errors of the validation, by `scripts/calibrate.py`.
MEASURED_KINDS = {
    "compiled code": Kind(("issue", "second_issue", "divide"), 1.21),
    "library code": Kind(("library_issue", "vertex_launch", "worker_launch"), 1.3),
    "matrix unit": Kind(("matrix_panel", "matrix_float16", "matrix_float32"), 1.16),
    "exchange": Kind(("latency", "tile_rate", "local_copy_rate", "fragment", "sync"), 1.25),
    "links": Kind(("link_latency", "link_rate", "link_fragment", "global_sync"), 1.75),
}
UNMEASURED_KINDS = {
    "functions": Kind(("sqrt", "exp", "log", "trigonometric", "library_function", "integer_divide")),
    "float64": Kind(tuple(resource for resource in RESOURCES if resource.startswith("float64"))),
    f"links over more than {MOST_MEASURED_IPUS} IPUs": Kind(("far_links",)),
    "gateways": Kind(("gateway",)),
    "host transfers": Kind(("host",)),
    "remote memory": Kind(("remote",)),
}


@dataclass(frozen=True)
class TimeRange:
    """The range in which a real machine's time is expected to lie.

    `unmeasured_share` is the share of the modelled cycles that rests on prices which no measurement covers, and
    `unmeasured` has its parts by kind of work. `charges` has the modelled cycles by what they are charged for.
    """

    low_cycles: int
    high_cycles: int
    low_seconds: float
    high_seconds: float
    unmeasured_share: float
    unmeasured: dict[str, float] = field(hash=False)
    charges: dict[str, float] = field(repr=False, compare=False)

    def summary(self) -> dict[str, Any]:
        """All but the charges, for JSON."""
        return {key: value for key, value in vars(self).items() if key != "charges"}

    def __str__(self) -> str:
        times = f"{self.low_seconds * 1e3:,.4g} to {self.high_seconds * 1e3:,.4g} ms"
        if self.high_seconds >= 1:
            times = f"{self.low_seconds:,.4g} to {self.high_seconds:,.4g} s"
        if not self.unmeasured:
            return f"{times}; all prices are covered by measurements"
        share = f"{self.unmeasured_share:.1%}" if self.unmeasured_share >= 0.001 else "under 0.1%"
        return f"{times}; {share} of the cycles at unmeasured prices ({', '.join(self.unmeasured)})"


NO_TIME = TimeRange(0, 0, 0.0, 0.0, 0.0, {}, {})


def shares_by_kind(charges: Mapping[str, float]) -> dict[str, float]:
    """The share of the cycles that each kind of work has."""
    total = sum(charges.values()) or 1
    kinds = MEASURED_KINDS | UNMEASURED_KINDS
    return {name: sum(charges.get(charge, 0) for charge in kind.charges) / total for name, kind in kinds.items()}


def factors_of(charges: Mapping[str, float]) -> tuple[float, float]:
    """The ends of a range, as multiples of the modelled time: Σ s / f and Σ s f, for kinds of shares s and factors f.

    All kinds are taken to err in one direction, which is the cautious choice.
    """
    shares = shares_by_kind(charges)
    kinds = MEASURED_KINDS | UNMEASURED_KINDS
    low = sum(share / kinds[name].factor for name, share in shares.items())
    high = sum(share * kinds[name].factor for name, share in shares.items())
    return low, high


def range_of(charges: Mapping[str, float], cycles: int, clock: float) -> TimeRange:
    """The range of a run of `cycles`."""
    shares = shares_by_kind(charges)
    low, high = (round(cycles * factor) for factor in factors_of(charges))
    largest_first = sorted(UNMEASURED_KINDS, key=shares.__getitem__, reverse=True)
    # Rounding hides the order in which the charges were added up.
    unmeasured = {name: float(f"{shares[name]:.6g}") for name in largest_first if shares[name]}
    unmeasured_share = min(sum(unmeasured.values(), 0.0), 1.0)
    return TimeRange(low, high, low / clock, high / clock, unmeasured_share, unmeasured, dict(charges))


class Bill:
    """What a run is charged for, gathered step by step. Only the slowest tile of a superstep counts."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._prices = pricing.compute_prices(machine) / PARTS
        self._work = np.zeros(len(RESOURCES))
        self._exchanges: dict[Traffic | None, float] = defaultdict(int)
        self._transfers: dict[str, float] = defaultdict(int)

    def add_compute(self, work: np.ndarray, times: float) -> None:
        """`work` has a row for each tile that could be the slowest."""
        if work.size:
            slowest = (work @ self._prices).argmax()
            self._work += work[slowest] * float(times)

    def add_exchange(self, traffic: Traffic | None, times: float) -> None:
        """An exchange, if any, and the sync that ends its superstep."""
        self._exchanges[traffic] += times

    def add_transfers(self, memory: str, cycles: float) -> None:
        self._transfers[memory] += cycles

    def time_range(self, cycles: int) -> TimeRange:
        """The range of a run with these charges, which come to `cycles` once each step's are rounded."""
        charges = defaultdict(float, zip(RESOURCES, (self._work * self._prices).tolist(), strict=True))
        charges.update(self._transfers)
        for traffic, times in self._exchanges.items():
            is_far = pricing.waiting_ipus(traffic) > MOST_MEASURED_IPUS
            for name, each in pricing.exchange_charges(traffic, self._machine).items():
                is_unmeasured = is_far and name in MEASURED_KINDS["links"].charges
                charges["far_links" if is_unmeasured else name] += each * times
        return range_of({name: amount for name, amount in charges.items() if amount}, cycles, self._machine.clock)
