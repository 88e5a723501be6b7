"""An exchange that gives all tiles the same data, as the end of a reduction does, when it spans several nodes.

Sent directly, it would take a message between every two nodes. Instead each node's leader collects its groups' parts,
the N leaders pass them on in ceil(log2 N) rounds of one message each (Bruck's all-gather), and each leader hands the
whole to its groups.
"""

import numpy as np

from ipusim.ir.layout import offsets_of
from ipusim.ir.program import Exchange
from ipusim.runtime.routes import Pair, Topology


def is_gathering(exchange: Exchange, topology: Topology) -> bool:
    broadcasts = (copy.target.layout.replicated and not copy.source.layout.replicated for copy in exchange.copies)
    return topology.nodes[0] != topology.nodes[-1] and all(broadcasts)


class Gathering:
    """The whole is one buffer with each group's part in turn, starting with this node's and wrapping around.

    For each copy, `packs` has the blocks from this group's data to its part, and `unpacks` those from the whole to the
    target.
    """

    def __init__(self, exchange: Exchange, topology: Topology, group: int) -> None:
        self._nodes, self._node = np.array(topology.nodes), topology.nodes[group]
        self.leader, groups = topology.leader(self._node), len(topology.nodes)
        self.followers = range(self.leader + 1, self.leader + topology.nodes.count(self._node))
        starts = [copy.source.layout.start_of(np.array(topology.edges)) for copy in exchange.copies]
        turns, sizes = [], np.zeros((groups, len(exchange.copies)), np.int64)
        for number, copy in enumerate(exchange.copies):
            turns.append((np.searchsorted(starts[number], copy.blocks.source, side="right") - 1 - self.leader) % groups)
            sizes[:, number] = np.bincount(turns[-1], copy.blocks.length, groups) * copy.source.dtype.itemsize
        sections = offsets_of((-(-sizes // 8) * 8).reshape(-1))
        self._edges = sections[:: len(exchange.copies)]
        self.size = int(sections[-1])
        self.packs, self.unpacks = [], []
        for number, copy in enumerate(exchange.copies):
            order, itemsize = np.argsort(turns[number], kind="stable"), copy.source.dtype.itemsize
            blocks, turn = copy.blocks.select(order), turns[number][order]
            within = offsets_of(blocks.length)[:-1] - offsets_of(sizes[:, number] // itemsize)[turn]
            places = sections[turn * len(exchange.copies) + number] // itemsize + within
            own = [blocks.source - starts[number][group], places - self.part(group).start // itemsize, blocks.length]
            self.packs.append(np.column_stack(own)[turn == group - self.leader])
            self.unpacks.append(np.column_stack([places, blocks.target, blocks.length]))

    def part(self, group: int) -> range:
        """The bytes of the whole that come from one of this node's groups."""
        return range(*self._edges[group - self.leader :][:2])

    def messages(self) -> dict[Pair, int]:
        upward = {(group, self.leader): len(self.part(group)) for group in self.followers if self.part(group)}
        return upward | {(self.leader, group): self.size for group in self.followers}

    def rounds(self) -> list[tuple[int, slice, int, slice]]:
        """For each: a node and the bytes to send it, then a node and the bytes that come from it."""
        count = int(self._nodes[-1]) + 1
        edges = self._edges[offsets_of(np.roll(np.bincount(self._nodes), -self._node))].tolist()
        return [
            (
                (self._node - distance) % count,
                slice(0, edges[min(distance, count - distance)]),
                (self._node + distance) % count,
                slice(edges[distance], edges[min(2 * distance, count)]),
            )
            for distance in (1 << power for power in range((count - 1).bit_length()))
        ]
