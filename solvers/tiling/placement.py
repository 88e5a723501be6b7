"""Which IPU gets which part of a problem, so that neighbours in the problem are neighbours in the machine.

Plans are made for the links of a GC200 pod, whatever the machine's own are. Every preset is such a ladder. So a change
of prices never moves a row: a solve keeps its iterates, and a repriced record equals a fresh run.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ipusim.backends.host_loops import compiled
from ipusim.machine import Machine
from ipusim.machine.topology import link_seconds, route_costs

from .refinement import random_fraction

_VALUE_BYTES = 4
# The blocks in which a box stores a face across its first, second and third axis.
_FACE_BLOCKS = (1, 3, 9)
# Bricks with more surface than this, over the least, are not worth pricing.
_MOST_SURFACE = 4
# The search needs a table of all pairs. More IPUs than this keep the order in which bisection made their parts.
_MOST_SEARCHED_IPUS = 1024
_MOST_SWAPS = 1_000_000
_SEARCHES = 6
# Only the proportions of a graph's traffic are known. Its largest flow is priced as this many bytes.
_LARGEST_FLOW = 100_000


def choose_bricks(cells: np.ndarray, boxes: np.ndarray, ipus: int) -> tuple[list[int], tuple[int, int, int]]:
    """How to give each IPU a brick of a grid with these `cells` and `boxes` along its axes, for the fastest exchange.

    The result is an order of the axes, and the number of bricks along each in that order. IPUs count through the
    bricks with the last axis running fastest.
    """
    choices = list(itertools.product(map(list, itertools.permutations(range(3))), factorisations(ipus)))
    # A brick that is thinner than a box would be a scattering of boxes.
    whole = [(axes, bricks) for axes, bricks in choices if (bricks <= boxes[axes]).all()]
    choices = whole or choices
    surfaces = np.array([((np.array(bricks) - 1) / cells[axes]).sum() for axes, bricks in choices])
    compact = [choices[i] for i in np.argsort(surfaces, kind="stable") if surfaces[i] <= _MOST_SURFACE * surfaces.min()]
    seconds = [link_seconds(_brick_flows(cells[axes], boxes[axes], bricks), _pod()) for axes, bricks in compact]
    return compact[np.argmin(seconds)]


def ipu_places(edges: sparse.csr_array, parts: np.ndarray, tiles: int, tiles_per_ipu: int) -> np.ndarray:
    """The IPU for each part of a graph, such that the edges between parts load the links little."""
    ipus = -(-tiles // tiles_per_ipu)
    if not 2 < ipus <= _MOST_SEARCHED_IPUS:
        return np.arange(ipus)
    sources = np.repeat(parts, np.diff(edges.indptr))
    traffic = np.bincount(sources * ipus + parts[edges.indices], edges.data, ipus * ipus).reshape(ipus, ipus)
    np.fill_diagonal(traffic, 0)
    if not traffic.any():
        return np.arange(ipus)
    full_ipus = tiles // tiles_per_ipu
    return _best_places(sparse.csr_array(traffic / traffic.max()), full_ipus)


def factorisations(number: int) -> Iterator[tuple[int, int, int]]:
    """Every three factors whose product is `number`."""
    divisors = [d for d in range(number, 0, -1) if number % d == 0]
    for first, second in itertools.product(divisors, repeat=2):
        if number % (first * second) == 0:
            yield first, second, number // (first * second)


@functools.cache
def _pod() -> Machine:
    return Machine.load("gc200")


def _brick_flows(cells: np.ndarray, boxes: np.ndarray, bricks: tuple[int, int, int]) -> np.ndarray:
    """Rows of (source IPU, target IPU, bytes, fragments) for one product."""
    ipus = np.arange(np.prod(bricks)).reshape(bricks)
    flows = []
    for axis in range(3):
        layers = np.moveaxis(ipus, axis, 0)
        lower, upper = layers[:-1].ravel(), layers[1:].ravel()
        face_bytes = _VALUE_BYTES * np.delete(cells / bricks, axis).prod()
        fragments = _FACE_BLOCKS[axis] * np.delete(boxes / bricks, axis).prod()
        load = np.full((len(lower), 2), np.ceil([face_bytes, fragments]), np.int64)
        flows += [np.column_stack([lower, upper, load]), np.column_stack([upper, lower, load])]
    return np.concatenate(flows)


def _best_places(traffic: sparse.csr_array, movable: int) -> np.ndarray:
    """The IPU of each part. Only the first `movable` parts are of one size, and can swap.

    The time of an exchange is that of its busiest link, which few swaps change. So searches shorten the routes of all
    traffic instead, some with long routes counting extra, and the result with the fastest exchange is taken.
    """
    ipus = traffic.shape[0]
    routes = route_costs(_pod(), ipus)
    routes /= routes[0, 2]
    candidates = [np.arange(ipus)]
    for search in range(_SEARCHES):
        places = np.arange(ipus)
        costs = routes * (1 + 0.25 * (search % 3) * routes)
        swaps = min(100 * ipus * ipus, _MOST_SWAPS)
        heat = 2 * traffic.sum() / ipus
        _anneal(traffic.indptr, traffic.indices, traffic.data, costs.ravel(), places, movable, swaps, heat, search)
        candidates.append(places)
    pairs = traffic.tocoo()
    sizes = np.ceil(pairs.data * _LARGEST_FLOW).astype(np.int64)

    def seconds(places: np.ndarray) -> float:
        return link_seconds(np.column_stack([places[pairs.row], places[pairs.col], sizes, 0 * sizes]), _pod())

    return min(candidates, key=seconds)


@compiled
def _anneal(
    starts: np.ndarray, partners: np.ndarray, amounts: np.ndarray, costs: np.ndarray, places: np.ndarray,
    movable: int, swaps: int, heat: float, seed: int,
) -> None:  # fmt: skip
    """Tries random swaps, and keeps those that add less to the cost than an allowance, which falls to nothing."""
    for swap in range(swaps):
        one = int(movable * random_fraction(swap, 3 * seed))
        other = int(movable * random_fraction(swap, 3 * seed + 1))
        change = _change(starts, partners, amounts, costs, places, one, other)
        change += _change(starts, partners, amounts, costs, places, other, one)
        left = 1 - swap / swaps
        if change < heat * left * left * random_fraction(swap, 3 * seed + 2):
            place = places[one]
            places[one] = places[other]
            places[other] = place


@compiled
def _change(
    starts: np.ndarray, partners: np.ndarray, amounts: np.ndarray, costs: np.ndarray, places: np.ndarray,
    part: int, other: int,
) -> float:  # fmt: skip
    """What the traffic of `part` would cost more from the place of `other`."""
    old = places[part] * len(places)
    new = places[other] * len(places)
    change = 0.0
    for flow in range(starts[part], starts[part + 1]):
        if partners[flow] != other:
            target = places[partners[flow]]
            change += amounts[flow] * (costs[new + target] - costs[old + target])
    return change
