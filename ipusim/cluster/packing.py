"""Decides how many tile groups go on each node. It knows nothing of Ray."""

from collections.abc import Sequence
from dataclasses import dataclass

from ipusim.runtime.topology import Topology


@dataclass(frozen=True)
class Room:
    """What a node has, or has free."""

    cpus: float
    memory: float

    def groups(self, memory_each: int) -> int:
        return int(min(self.cpus, self.memory // max(memory_each, 1)))


def most_groups(rooms: Sequence[Room], memory: int, least: int, most: int) -> int:
    """The largest number of groups from `least` to `most` that fit, with `memory` shared out among them; or 0."""
    cpus = sum(int(room.cpus) for room in rooms)
    for count in range(min(most, cpus), least - 1, -1):
        if sum(room.groups(memory // count) for room in rooms) >= count:
            return count
    return 0


def pack(groups: int, capacities: Sequence[int], tiles: int, tiles_per_ipu: int) -> list[tuple[int, int]]:
    """(node, number of groups) for consecutive runs of groups, or nothing if they do not fit.

    The largest nodes are filled first. A node is left part empty if that keeps an IPU whole and the rest still fits.
    """
    edges = Topology.even(tiles, (0,) * groups).edges

    def ends_an_ipu(group: int) -> bool:
        return group == groups or edges[group] % tiles_per_ipu == 0

    runs = []
    placed = 0
    spare = sum(capacities) - groups
    for node in sorted(range(len(capacities)), key=lambda node: -capacities[node]):
        if spare < 0 or placed == groups:
            break
        most = min(capacities[node], groups - placed)
        fewest = max(most - spare, 1)
        count = next((count for count in range(most, fewest - 1, -1) if ends_an_ipu(placed + count)), most)
        runs.append((node, count))
        placed += count
        spare -= most - count
    return runs
