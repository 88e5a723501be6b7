"""Which blocks of an exchange stay inside a tile group, and which go to or come from another."""

from dataclasses import dataclass

import numpy as np

from ipusim.ir.layout import offsets_of
from ipusim.ir.program import Copy, Exchange

Pair = tuple[int, int]


@dataclass(frozen=True)
class Topology:
    """Group g has tiles `edges[g]` to `edges[g + 1] - 1`, and lives on host node `nodes[g]`."""

    edges: tuple[int, ...]
    nodes: tuple[int, ...]

    @staticmethod
    def even(tiles: int, nodes: tuple[int, ...]) -> "Topology":
        return Topology(tuple(tiles * group // len(nodes) for group in range(len(nodes) + 1)), nodes)

    @staticmethod
    def balanced(loads: np.ndarray, groups: int) -> "Topology":
        """Groups on one node, with about equal sums of their tiles' `loads`, and at least one tile each."""
        totals, numbers = offsets_of(loads), np.arange(groups + 1)
        edges = np.searchsorted(totals, totals[-1] * numbers / groups)
        edges = np.maximum.accumulate(np.clip(edges - numbers, 0, len(loads) - groups)) + numbers
        return Topology((*edges[:-1].tolist(), len(loads)), (0,) * groups)

    def tiles(self, group: int) -> range:
        return range(self.edges[group], self.edges[group + 1])

    def leader(self, node: int) -> int:
        """The group that speaks for a node."""
        return self.nodes.index(node)


@dataclass(frozen=True)
class Route:
    """One group's share of a copy, as tables of (source, target, length). A message packs its blocks back to back.

    `elements` has the size of each message that starts or ends on the group's node.
    """

    local: np.ndarray
    sends: dict[int, np.ndarray]
    receives: dict[int, np.ndarray]
    elements: dict[Pair, int]


class Router:
    def __init__(self, topology: Topology, group: int) -> None:
        self.topology, self.group = topology, group
        self._routes: dict[tuple[str, ...], Route] = {}

    def route(self, copy: Copy) -> Route:
        key = copy.blocks.key, copy.source.layout.extent_key, copy.target.layout.extent_key
        if key not in self._routes:
            self._routes[key] = self._plan(copy)
        return self._routes[key]

    def section(self, copy: Copy, pair: Pair) -> int:
        """The bytes that a copy takes in a message."""
        return -(-self.route(copy).elements.get(pair, 0) * copy.source.dtype.itemsize // 8) * 8

    def messages(self, exchange: Exchange) -> dict[Pair, int]:
        pairs = {pair for copy in exchange.copies for pair in self.route(copy).elements}
        return {pair: sum(self.section(copy, pair) for copy in exchange.copies) for pair in sorted(pairs)}

    def _plan(self, copy: Copy) -> Route:
        me, nodes, blocks = self.group, np.array(self.topology.nodes), copy.blocks
        ends = []
        for layout, positions in ((copy.source.layout, blocks.source), (copy.target.layout, blocks.target)):
            if layout.replicated:
                ends.append((np.full(len(blocks), me), positions))
            else:
                starts = layout.start_of(np.array(self.topology.edges))
                ends.append((np.searchsorted(starts, positions, side="right") - 1, positions - starts[me]))
        (senders, sources), (receivers, targets) = ends
        senders = receivers if copy.source.layout.replicated else senders
        table = np.column_stack([sources, targets, blocks.length])
        route = Route(table[(senders == me) & (receivers == me)], {}, {}, {})
        broadcast = copy.target.layout.replicated and not copy.source.layout.replicated
        near = (nodes[senders] == nodes[me]) | (nodes[receivers] == nodes[me])
        crossing = np.flatnonzero(broadcast | ((senders != receivers) & near))
        codes = senders[crossing] * len(nodes) + receivers[crossing]
        order = np.argsort(codes, kind="stable")
        distinct, firsts = np.unique(codes[order], return_index=True)
        for code, chosen in zip(distinct.tolist(), np.split(crossing[order], firsts[1:]), strict=False):
            (sender, target), rows = divmod(code, len(nodes)), table[chosen]
            packed = offsets_of(rows[:, 2])
            for receiver in range(len(nodes)) if broadcast else (target,):
                if receiver != sender and nodes[me] in (nodes[sender], nodes[receiver]):
                    route.elements[sender, receiver] = int(packed[-1])
                    if sender == me:
                        route.sends[receiver] = np.column_stack([rows[:, 0], packed[:-1], rows[:, 2]])
                    if receiver == me:
                        route.receives[sender] = np.column_stack([packed[:-1], rows[:, 1], rows[:, 2]])
        return route
