"""Decides how many tile groups go on each node. It knows nothing of Ray."""

from collections.abc import Sequence
from dataclasses import dataclass

from ipusim.runtime.routes import Topology


@dataclass(frozen=True)
class Room:
    """What a node has, or has free."""

    cpus: float
    memory: float

    def groups(self, memory_each: int) -> int:
        return int(min(self.cpus, self.memory // max(memory_each, 1)))


def pack(groups: int, capacities: Sequence[int], tiles: int, tiles_per_ipu: int) -> list[tuple[int, int]]:
    """(node, number of groups) for consecutive runs of groups, or nothing if they do not fit.

    The largest nodes are filled first. A node is left part empty if that keeps an IPU whole and the rest still fits.
    """
    edges = Topology.even(tiles, (0,) * groups).edges
    runs, placed, spare = [], 0, sum(capacities) - groups
    for node in sorted(range(len(capacities)), key=lambda node: -capacities[node]):
        if spare < 0 or placed == groups:
            break
        most = min(capacities[node], groups - placed)
        counts = range(most, max(most - spare, 1) - 1, -1)
        count = next((n for n in counts if placed + n == groups or edges[placed + n] % tiles_per_ipu == 0), most)
        runs.append((node, count))
        placed, spare = placed + count, spare - (most - count)
    return runs
