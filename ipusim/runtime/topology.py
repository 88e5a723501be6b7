"""Which tiles each group owns, and which node each group lives on."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass

import numpy as np

from ipusim.ir.layout import offsets_of


@dataclass(frozen=True)
class Topology:
    """Group g has tiles `edges[g]` to `edges[g + 1] - 1`, and lives on host node `nodes[g]`.

    Nodes are numbered from 0, and each has a run of consecutive groups. The first of them is the node's leader.
    """

    edges: tuple[int, ...]
    nodes: tuple[int, ...]

    @staticmethod
    def even(tiles: int, nodes: tuple[int, ...]) -> "Topology":
        """Groups with equal numbers of tiles."""
        edges = tuple(tiles * group // len(nodes) for group in range(len(nodes) + 1))
        return Topology(edges, nodes)

    @staticmethod
    def balanced(loads: np.ndarray, groups: int) -> "Topology":
        """Groups on one node, with about equal sums of their tiles' `loads`, and at least one tile each."""
        totals = offsets_of(loads)
        numbers = np.arange(groups + 1)
        ideal = np.searchsorted(totals, totals[-1] * numbers / groups)
        # Edges rise by at least one exactly if, less their own numbers, they never fall.
        slack = np.clip(ideal - numbers, 0, len(loads) - groups)
        edges = np.maximum.accumulate(slack) + numbers
        return Topology((*edges[:-1].tolist(), len(loads)), (0,) * groups)

    @property
    def groups(self) -> range:
        return range(len(self.nodes))

    @property
    def node_count(self) -> int:
        return self.nodes[-1] + 1

    def groups_on(self, node: int) -> range:
        return range(bisect_left(self.nodes, node), bisect_right(self.nodes, node))

    def tiles(self, groups: range) -> range:
        """The tiles of a run of groups."""
        return range(self.edges[groups.start], self.edges[groups.stop])


def alone(group: int) -> range:
    """The run of groups that has only this one."""
    return range(group, group + 1)
