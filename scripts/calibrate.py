"""Fits the prices that have no direct source, tests the fit on each family in turn, and derives the ranges' factors.

    ipusim validate --json > rows.json
    python scripts/calibrate.py rows.json

A case's cycles are taken to be linear in each price, so plans stay as they were made at the presets' prices.
"""

import functools
import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import optimize

from ipusim import Machine
from ipusim.compiler.costs.ranges import MEASURED_KINDS, shares_by_kind
from ipusim.validation import is_covered, read_cases

# Errors above this count in proportion, not by their square, so that a few wild cases do not steer the fit.
TYPICAL_ERROR = 0.05
PULL_OF_PRIORS = 0.05
# The share of the measurements that the factors aim to leave outside their ranges.
MISSES = 0.1
# A case that is off by more than this factor lacks a mechanism, and says nothing about a kind of work.
WILD = 2
# A wider range than this, for the typical case, would be of little use.
WIDEST_MEDIAN = 1.49
# No kind is trusted more than a rerun of one program on another machine can be.
LEAST_FACTOR = 1.1

preset = functools.cache(Machine.load)


class Price(NamedTuple):
    """A key of `preset`, which sets these `charges` on these `chips`. Its `prior` owes nothing to the cases."""

    key: str
    preset: str
    chips: tuple[str, ...]
    charges: tuple[str, ...]
    prior: float
    least: float = 0
    most: float = np.inf

    @property
    def value(self) -> float:
        section, name = self.key.split(".")
        return float(getattr(getattr(preset(self.preset), section), name))


MK2 = ("gc200", "bow")
EVERY_CHIP = (*MK2, "gc2")
PRICES = (
    # The priors of these two are PopLibs' estimates: a supervisor's overhead, and a group's with its weights.
    Price("compute.vertex_launch", "gc200", EVERY_CHIP, ("vertex_launch",), 11),
    Price("compute.matrix_panel", "gc200", EVERY_CHIP, ("matrix_panel",), 82),
    Price("compute.second_issue", "gc200", MK2, ("second_issue",), 0.5, most=1),
    # No pipeline takes more than one instruction a cycle.
    Price("compute.issue", "gc2", ("gc2",), ("issue", "second_issue"), 1, least=1),
    Price("exchange.global_sync", "gc2", ("gc2",), ("global_sync",), 600),
    # Jia et al. give this for an idle link.
    Price("exchange.link_latency", "gc2", EVERY_CHIP, ("link_latency",), 0.633e-6, least=0.633e-6),
    Price("exchange.link_fragment", "gc2", EVERY_CHIP, ("link_fragment",), 0),
)


class Cases:
    """The rows of a validation as arrays. Prices are given as multiples of the presets' values."""

    def __init__(self, rows: list[dict]) -> None:
        chips = {case.id: case.hardware().name for case in read_cases() if is_covered(case)}
        self.families = np.array([row["family"] for row in rows])
        self.is_rate = np.array(["/" in row["unit"] for row in rows])
        # The logarithm of measured time over predicted time.
        ratios = np.log([row["measured"] / row["predicted"] for row in rows])
        self.slower = np.where(self.is_rate, -ratios, ratios)
        self.price_shares = np.array([[share(row, price, chips[row["id"]]) for price in PRICES] for row in rows])
        kinds = [shares_by_kind(row["charges"]) for row in rows]
        self.kind_shares = np.array([[each[kind] for kind in MEASURED_KINDS] for each in kinds])
        # A large family has more say than a small one, but not in proportion.
        self.weights = np.array([np.sum(self.families == family) ** -0.5 for family in self.families])

    def misses(self, prices: np.ndarray) -> np.ndarray:
        """`slower`, at other prices."""
        return self.slower - np.log1p(self.price_shares @ (prices - 1))

    def errors(self, misses: np.ndarray) -> np.ndarray:
        """Predicted / measured - 1, in each case's own unit."""
        return np.expm1(np.where(self.is_rate, misses, -misses))


def share(row: dict, price: Price, chip: str) -> float:
    charged = sum(row["charges"].get(name, 0) for name in price.charges)
    return charged / sum(row["charges"].values()) if chip in price.chips else 0


def fit_prices(cases: Cases, used: np.ndarray) -> np.ndarray:
    priors = np.array([price.prior / price.value for price in PRICES])

    def loss(prices: np.ndarray) -> float:
        of_cases = cases.weights * np.hypot(cases.misses(prices), TYPICAL_ERROR)
        return float(of_cases[used].sum() + PULL_OF_PRIORS * np.sum((prices - priors) ** 2))

    limits = [(price.least / price.value, price.most / price.value) for price in PRICES]
    return optimize.minimize(loss, priors, bounds=limits).x


def bounds_of(cases: Cases, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.log(cases.kind_shares @ (1 / factors)), np.log(cases.kind_shares @ factors)


def fit_factors(cases: Cases, misses: np.ndarray) -> np.ndarray:
    """The factors with the least interval score: a range's width, plus 2 / MISSES times any distance outside it."""
    weights = cases.weights * (abs(misses) < np.log(WILD))

    def score(factors: np.ndarray) -> float:
        low, high = bounds_of(cases, factors)
        outside = np.maximum(low - misses, 0) + np.maximum(misses - high, 0)
        return float(weights @ (high - low + 2 / MISSES * outside))

    def room(factors: np.ndarray) -> float:
        low, high = bounds_of(cases, factors)
        return float(np.log(WIDEST_MEDIAN) - np.median(high - low))

    limits = [(LEAST_FACTOR, 3)] * len(MEASURED_KINDS)
    start = np.full(len(limits), 1.2)
    return optimize.minimize(score, start, bounds=limits, constraints={"type": "ineq", "fun": room}).x


def report(cases: Cases) -> None:
    everything = np.ones(len(cases.families), bool)
    print("| Price | Preset | Fit to all cases |\n|---|---:|---:|")
    for price, multiple in zip(PRICES, fit_prices(cases, everything), strict=True):
        print(f"| {price.preset} {price.key} | {price.value:.3g} | {price.value * multiple:.3g} |")

    members = {family: cases.families == family for family in dict.fromkeys(cases.families)}
    held_out = np.zeros(len(everything))
    for inside in members.values():
        held_out[inside] = cases.misses(fit_prices(cases, ~inside))[inside]
    shipped_errors, held_out_errors = abs(cases.errors(cases.slower)), abs(cases.errors(held_out))
    print("\n| Family | Cases | Median error | Worst | Left out of the fit: median | Worst |\n|---|" + "---:|" * 5)
    for family, inside in (members | {"all": everything}).items():
        figures = [of(errors[inside]) for errors in (shipped_errors, held_out_errors) for of in (np.median, np.max)]
        print(f"| {family} | {inside.sum()} | " + " | ".join(f"{figure:.1%}" for figure in figures) + " |")

    factors = fit_factors(cases, held_out).round(2)
    print("\n| Kind of work | Factor in use | Derived |\n|---|---:|---:|")
    for (name, kind), factor in zip(MEASURED_KINDS.items(), factors, strict=True):
        print(f"| {name} | {kind.factor} | {factor} |")
    low, high = bounds_of(cases, factors)
    held = [np.mean((low <= misses) & (misses <= high)) for misses in (cases.slower, held_out)]
    print(f"\nThe derived ranges hold {held[0]:.1%} of the cases, and {held[1]:.1%} with each family left out.")
    print(f"Their median high / low is {np.exp(np.median(high - low)):.2f}.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    report(Cases(json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))))
