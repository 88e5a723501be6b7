"""Splits many small groups of vertices into their parts, by halving each again and again.

One half grows from a seed, always by the vertex that has the largest share of its ties in it. Each try starts from a
vertex that the try before did not reach, and the try that cuts least is kept. Borders are refined between halvings.
"""

import numpy as np

from ipusim.backends.host_loops import compiled
from ipusim.ir.layout import offsets_of

from .graphs import Graph, strength_of
from .refinement import refine_whole

_TRIES = 2
_SWEEPS = 5
_TAKEN = -1.0


def bisect_groups(graph: Graph, groups: np.ndarray, first_parts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The part of each vertex. Group g is to make the parts from `first_parts[g]` up to the next group's first."""
    vertices = len(graph.weights)
    share_starts = offsets_of(shares)
    # No vertex may count for more than a part, or it would leave others with nothing.
    graph = graph._replace(weights=np.minimum(graph.weights, max(graph.weights.sum() // len(shares), 1)))
    # Until a range of parts is halved, all its vertices are in the first of them.
    parts = first_parts[groups]
    bounds = first_parts
    places = np.empty(vertices, np.int64)
    while np.diff(bounds).max() > 1:
        middles = (bounds[:-1] + bounds[1:]) // 2
        fractions = (share_starts[middles] - share_starts[bounds[:-1]]) / np.diff(share_starts[bounds])
        members = np.argsort(parts, kind="stable")
        places[members] = np.arange(vertices)
        ranges = np.searchsorted(parts[members], bounds)
        totals, ties, appeals = np.empty((3, vertices))
        in_first = np.zeros(vertices, bool)
        _halve(*graph[1:], members, places, ranges, fractions, totals, ties, appeals, in_first)
        parts[members[~in_first]] = np.repeat(middles, np.diff(ranges))[~in_first]
        bounds = np.union1d(bounds, middles)
        if len(bounds) <= len(shares):
            halves = np.searchsorted(bounds, parts)
            parts = bounds[refine_whole(graph, halves, np.diff(share_starts[bounds]), _SWEEPS)]
    return parts


@compiled
def _halve(
    starts: np.ndarray, neighbours: np.ndarray, strengths: np.ndarray, weights: np.ndarray,
    members: np.ndarray, places: np.ndarray, ranges: np.ndarray, fractions: np.ndarray,
    totals: np.ndarray, ties: np.ndarray, appeals: np.ndarray, in_first: np.ndarray,
) -> None:  # fmt: skip
    """Marks about `fractions[r]` of the weight in each range of `members`. The last four arrays are in their order."""
    for number in range(len(fractions)):
        low = ranges[number]
        high = ranges[number + 1]
        if fractions[number] == 0 or low == high:
            continue
        weight = 0
        for place in range(low, high):
            vertex = members[place]
            weight += weights[vertex]
            totals[place] = 0
            for edge in range(starts[vertex], starts[vertex + 1]):
                totals[place] += strength_of(strengths, edge) * (low <= places[neighbours[edge]] < high)

        least_cut = 1e300
        seed = low
        for _ in range(_TRIES):
            for place in range(low, high):
                ties[place] = 0
                appeals[place] = 0
            missing = fractions[number] * weight
            cut = 0.0
            best = seed
            while 2 * missing > weights[members[best]]:
                vertex = members[best]
                missing -= weights[vertex]
                cut += totals[best] - 2 * ties[best]
                appeals[best] = _TAKEN
                for edge in range(starts[vertex], starts[vertex + 1]):
                    other = places[neighbours[edge]]
                    if low <= other < high and appeals[other] != _TAKEN:
                        ties[other] += strength_of(strengths, edge)
                        appeals[other] = ties[other] / max(totals[other], 1)
                greatest = _TAKEN
                for place in range(low, high):
                    best = place if appeals[place] > greatest else best
                    greatest = max(greatest, appeals[place])
            if cut < least_cut:
                least_cut = cut
                for place in range(low, high):
                    in_first[place] = appeals[place] == _TAKEN
            seed = _least_appealing(appeals, low, high, seed)


@compiled
def _least_appealing(appeals: np.ndarray, low: int, high: int, seed: int) -> int:
    """Of equals, the first from a third of the range past `seed`, so that tries do not repeat each other."""
    found = seed
    least = 2.0
    for step in range(high - low):
        place = low + (seed - low + (high - low) // 3 + step) % (high - low)
        if 0 <= appeals[place] < least:
            found = place
            least = appeals[place]
    return found
