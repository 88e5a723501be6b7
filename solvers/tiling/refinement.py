"""Shortens the borders between parts and evens out their weights, by moving one vertex at a time.

Parts behave like bubbles in a foam. A vertex moves from part a to a neighbouring part b if

    (tie to b - tie to a) / (all its ties) + stiffness * (fill of a - fill of b) + heat * random > 0,

where a tie is the summed strength of its edges into a part, and a part's fill is its weight over its target, taken
halfway through the move. Heat lets a border slide out of a dent, and is lowered from sweep to sweep.
"""

from typing import NamedTuple

import numpy as np

from ipusim.backends.host_loops import compiled

from .graphs import Graph, strength_of

# A vertex whose best move is this much worse than staying is left alone until a neighbour moves.
_SETTLED = 0.1
# An edge between IPUs costs this much more than one between the tiles of an IPU.
_LINK_SURCHARGE = 1.0
_FIRST_HEAT = 0.15
# The first sweep's stiffness grows with a part's size, so that one vertex too many counts the same in any part.
_STIFFNESS_PER_VERTEX = 0.05
_MOST_STIFFNESS = 10
# The last sweep is this much stiffer than the first.
_STIFFENING = 4
# A part is overfull if it is this much above its target, and by more than a vertex.
_TOLERANCE = 0.004
# Only from a part that is this much fuller still may a vertex jump to one that it does not touch.
_CROWDED = 0.03
# What it is worth to leave an overfull part, in each of the sweeps that level.
_PENALTIES = (0.1, 0.25, 0.5, 0.7)


class Sweep(NamedTuple):
    """One pass over the vertices. Entering a part above the fill `full` costs `penalty`, and leaving one earns it."""

    number: int
    heat: float
    stiffness: float
    full: float
    penalty: float


class Parts(NamedTuple):
    """What a block needs to know of each part."""

    fills: np.ndarray
    unit_fills: np.ndarray
    """What one unit of weight adds to the fill."""
    ipus: np.ndarray

    @staticmethod
    def of(weights: np.ndarray, shares: np.ndarray, ipus: np.ndarray) -> "Parts":
        """Empty parts that are to divide `weights` in proportion to `shares`."""
        targets = weights.sum() * shares / shares.sum()
        return Parts(np.zeros(len(shares)), 1 / targets, ipus.astype(np.int32))

    def filled(self, owners: np.ndarray, weights: np.ndarray) -> "Parts":
        return self._replace(fills=np.bincount(owners, weights, len(self.fills)) * self.unit_fills)


def schedule(count: int, vertices_per_part: float) -> list[Sweep]:
    """`count` sweeps that cool and stiffen, and then a few that only level the fullest parts."""
    softest = min(_STIFFNESS_PER_VERTEX * vertices_per_part, _MOST_STIFFNESS)
    full = 1 + max(_TOLERANCE, 1 / vertices_per_part)
    sweeps = []
    for number in range(count):
        heat = _FIRST_HEAT * max(1 - number / (count - 2), 0.01)
        stiffness = softest * (1 + (_STIFFENING - 1) * number / (count - 1))
        sweeps.append(Sweep(number, heat, stiffness, full, 0.0))
    for penalty in _PENALTIES:
        sweeps.append(sweeps[-1]._replace(number=len(sweeps), penalty=penalty))
    return sweeps


def refine(block: Graph, owners: np.ndarray, parts: Parts, sweeps: list[Sweep]) -> np.ndarray:
    """Better parts for the block's vertices, given the part of every vertex in the graph."""
    # Only the stretch that the block reads is copied, or the time of all blocks would be quadratic.
    read = slice(block.neighbours.min(initial=block.first), max(block.neighbours.max(initial=0) + 1, block.span.stop))
    given = owners
    owners = np.empty_like(given)
    owners[read] = given[read]
    fills = parts.fills.copy()
    restless = np.ones(len(block.weights), bool)
    ties = np.zeros(len(fills), np.int64)
    ipu_ties = np.zeros(parts.ipus.max() + 1, np.int64)
    touched = np.empty(len(fills) + 1, np.int32)
    for sweep in sweeps:
        _sweep(*block, owners, fills, parts.unit_fills, parts.ipus, *sweep, restless, ties, ipu_ties, touched)
    return owners[block.span].copy()


def refine_whole(graph: Graph, owners: np.ndarray, shares: np.ndarray, sweeps: int) -> np.ndarray:
    """Better parts for a graph of clusters. They are too coarse to be levelled, which is left to the rows."""
    parts = Parts.of(graph.weights, shares, np.zeros(len(shares))).filled(owners, graph.weights)
    cooling = schedule(sweeps, len(owners) / len(shares))[:sweeps]
    return refine(graph, owners.astype(np.int32), parts, cooling).astype(np.int64)


@compiled
def random_fraction(item: int, seed: int) -> float:
    """A number from 0 to 1 that depends on these two alone."""
    mixed = (item * 1103515245 + seed * 1013904223) & 0x7FFFFFFF
    mixed = ((mixed ^ mixed >> 15) * 1664525077) & 0x7FFFFFFF
    mixed = ((mixed ^ mixed >> 13) * 1103515245) & 0x7FFFFFFF
    return (mixed >> 11) * (1 / (1 << 20))


@compiled
def _sweep(
    first: int, starts: np.ndarray, neighbours: np.ndarray, strengths: np.ndarray, weights: np.ndarray,
    owners: np.ndarray, fills: np.ndarray, unit_fills: np.ndarray, ipus: np.ndarray,
    number: int, heat: float, stiffness: float, full: float, penalty: float,
    restless: np.ndarray, ties: np.ndarray, ipu_ties: np.ndarray, touched: np.ndarray,
) -> None:  # fmt: skip
    rows = len(weights)
    spare = 0
    for step in range(rows):
        row = rows - 1 - step if number & 1 else step
        vertex = first + row
        own = owners[vertex]
        overfull = fills[own] > full and penalty > 0
        if not restless[row] and not overfull:
            continue
        restless[row] = False
        differences = 0
        for edge in range(starts[row], starts[row + 1]):
            differences |= owners[neighbours[edge]] ^ own
        if differences == 0 and not overfull:
            continue

        count = 0
        total = 0
        for edge in range(starts[row], starts[row + 1]):
            part = owners[neighbours[edge]]
            strength = strength_of(strengths, edge) * (neighbours[edge] != vertex)
            tie = ties[part]
            touched[count] = part
            count += (tie == 0) & (strength > 0)
            ties[part] = tie + strength
            total += strength
        if overfull and (total == 0 or fills[own] > full + _CROWDED):
            spare = spare if fills[spare] < 1 else (spare + 1) % len(fills)
            touched[count] = spare
            count += ties[spare] == 0
        if len(ipu_ties) > 1:
            for place in range(count):
                ipu_ties[ipus[touched[place]]] += ties[touched[place]]

        half = 0.5 * weights[row]
        own_fill = fills[own] - half * unit_fills[own]
        scale = 1 / max(total, 1)
        best = own
        best_score = -1e9
        for place in range(count):
            part = touched[place]
            gain = ties[part] - ties[own] + _LINK_SURCHARGE * (ipu_ties[ipus[part]] - ipu_ties[ipus[own]])
            score = gain * scale + stiffness * (own_fill - fills[part] - half * unit_fills[part])
            score += penalty * (overfull - (fills[part] + weights[row] * unit_fills[part] > full))
            if part != own and score > best_score:
                best = part
                best_score = score
        for place in range(count):
            ties[touched[place]] = 0
            ipu_ties[ipus[touched[place]]] = 0

        restless[row] = best_score + heat > -_SETTLED
        if best_score + heat * random_fraction(vertex, number) > 0:
            owners[vertex] = best
            fills[own] -= weights[row] * unit_fills[own]
            fills[best] += weights[row] * unit_fills[best]
            for edge in range(starts[row], starts[row + 1]):
                if 0 <= neighbours[edge] - first < rows:
                    restless[neighbours[edge] - first] = True
