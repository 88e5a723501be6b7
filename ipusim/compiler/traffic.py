"""What an exchange asks of each tile and of the links between IPUs."""

from dataclasses import dataclass

import numpy as np

from ipusim.ir.layout import distinct_rows
from ipusim.ir.program import Copy, Exchange
from ipusim.machine import Machine

# The kinds of load on a tile: bytes that it sends, receives and copies in place, and runs of consecutive elements.
SENT, RECEIVED, LOCAL, FRAGMENTS = range(4)

_NO_FLOWS = np.zeros((0, 4), np.int64)


@dataclass(frozen=True, eq=False)
class Traffic:
    """The loads that one exchange puts on tiles and links.

    `loads` has the distinct rows of (SENT, RECEIVED, LOCAL, FRAGMENTS), and `tiles` the first tile with each.
    `links` has rows of (source IPU, target IPU, bytes, fragments). Data that goes to several tiles is sent once, and
    crosses to each IPU once. `bytes` counts what arrives from other tiles.
    """

    loads: np.ndarray
    tiles: np.ndarray
    links: np.ndarray
    bytes: int


class TrafficCounter:
    """The traffic of a program's exchanges. `fragments` adds up each tile's, since they take code memory."""

    def __init__(self, machine: Machine, tiles: int) -> None:
        self._machine = machine
        self._tiles = tiles
        self._known: dict[tuple[object, ...], Traffic] = {}
        self.fragments = np.zeros(tiles, np.int64)

    def of(self, exchange: Exchange) -> Traffic:
        plan = tuple(map(_plan_of, exchange.copies))
        if plan not in self._known:
            counted = ExchangeLoads(exchange, self._machine, self._tiles)
            # Exchanges with one plan share their code, so it counts once.
            self.fragments += counted.loads[FRAGMENTS]
            self._known[plan] = counted.traffic()
        return self._known[plan]


class ExchangeLoads:
    """One exchange in full: `loads[SENT, t]` is the bytes that tile t sends, and so on."""

    def __init__(self, exchange: Exchange, machine: Machine, tiles: int) -> None:
        self._tiles = tiles
        self._tiles_per_ipu = machine.tiles_per_ipu
        self._ipus = machine.ipus_for(tiles)
        self.loads = np.zeros((4, tiles), np.int64)
        # Rows like those of `Traffic.links`, but a pair of IPUs may have many.
        self._flows = [_NO_FLOWS]
        for copy in exchange.copies:
            if copy.target.layout.replicated:
                self._add_broadcast(copy)
            else:
                self._add_tile_to_tile(copy)

    def traffic(self) -> Traffic:
        loads, row_of_tile = distinct_rows(self.loads.T)
        _, first_tiles = np.unique(row_of_tile, return_index=True)
        links = self._summed_by_pair(np.concatenate(self._flows))
        return Traffic(loads, first_tiles, links, bytes=int(self.loads[RECEIVED].sum()))

    def _add_broadcast(self, copy: Copy) -> None:
        """A copy into a replicated variable, of which every tile gets every block."""
        source = copy.source.layout
        blocks = copy.blocks
        itemsize = copy.source.dtype.itemsize
        self.loads[LOCAL if source.replicated else RECEIVED] += blocks.length.sum() * itemsize
        if source.replicated or not len(blocks):
            self.loads[FRAGMENTS] += len(blocks)
            return

        senders = source.tile_at(blocks.source)
        sent = _first_use(blocks.source, blocks.length)
        self._add(SENT, senders, sent, itemsize)
        # The blocks arrive back to back, so a tile sets its write pointer only where they leave a gap.
        gaps = np.count_nonzero(np.diff(blocks.target) != blocks.length[:-1])
        self.loads[FRAGMENTS] += 1 + gaps

        # Add up what each IPU sends as if it all went to IPU 0, and then repeat that row for every other IPU.
        source_ipus = senders // self._tiles_per_ipu
        to_first_ipu = self._summed_by_pair(_flows(source_ipus, np.zeros_like(sent), sent, itemsize))
        flows = np.repeat(to_first_ipu, self._ipus, axis=0)
        flows[:, 1] = np.tile(np.arange(self._ipus), len(to_first_ipu))
        self._flows.append(flows[flows[:, 0] != flows[:, 1]])

    def _add_tile_to_tile(self, copy: Copy) -> None:
        source = copy.source.layout
        blocks = copy.blocks
        itemsize = copy.source.dtype.itemsize
        receivers = copy.target.layout.tile_at(blocks.target)
        senders = receivers if source.replicated else source.tile_at(blocks.source)
        away = senders != receivers
        self._add(LOCAL, receivers[~away], blocks.length[~away], itemsize)

        senders = senders[away]
        receivers = receivers[away]
        starts = blocks.source[away]
        lengths = blocks.length[away]
        self._add(RECEIVED, receivers, lengths, itemsize)
        self._add(SENT, senders, _first_use(starts, lengths), itemsize)

        source_ipus = senders // self._tiles_per_ipu
        target_ipus = receivers // self._tiles_per_ipu
        crossing = source_ipus != target_ipus
        # Runs share a crossing only if they go to one IPU, so each target gets a range of positions of its own.
        # In a source of 100 elements, position 7 becomes 107 on its way to IPU 1, and 207 on its way to IPU 2.
        starts_by_target = starts[crossing] + target_ipus[crossing] * source.size
        sent = _first_use(starts_by_target, lengths[crossing])
        self._flows.append(_flows(source_ipus[crossing], target_ipus[crossing], sent, itemsize))

    def _add(self, kind: int, tiles: np.ndarray, lengths: np.ndarray, itemsize: int) -> None:
        """Charge a run of `lengths[i]` elements to tile `tiles[i]`."""
        elements = np.bincount(tiles, weights=lengths, minlength=self._tiles)
        self.loads[kind] += elements.astype(np.int64) * itemsize
        self.loads[FRAGMENTS] += np.bincount(tiles[lengths > 0], minlength=self._tiles)

    def _summed_by_pair(self, flows: np.ndarray) -> np.ndarray:
        """One row for each pair of IPUs, in ascending order."""
        source_ipus, target_ipus, sizes, fragments = flows.T
        # A pair is a number with two digits: with 4 IPUs, (2, 3) is 2 * 4 + 3.
        pairs, pair_of_flow = np.unique(source_ipus * self._ipus + target_ipus, return_inverse=True)
        totals = [np.bincount(pair_of_flow, column, len(pairs)).astype(np.int64) for column in (sizes, fragments)]
        return np.column_stack([*np.divmod(pairs, self._ipus), *totals])


def _plan_of(copy: Copy) -> tuple[object, ...]:
    """All that a copy's traffic depends on."""
    return copy.blocks.key, copy.source.layout.extent_key, copy.target.layout.extent_key, copy.source.dtype.itemsize


def _flows(source_ipus: np.ndarray, target_ipus: np.ndarray, lengths: np.ndarray, itemsize: int) -> np.ndarray:
    """A row for each run of elements. One that is not empty is one fragment."""
    return np.column_stack([source_ipus, target_ipus, lengths * itemsize, lengths > 0])


def _first_use(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """How much of each run no run that starts before it covers. Any tile can pick up any part of what is sent.

    The runs 0:4, 2:6 and 3:5 give 4, 2 and 0.
    """
    order = np.argsort(starts, kind="stable")
    begins = starts[order]
    ends = begins + lengths[order]
    covered_up_to = np.concatenate([begins[:1], np.maximum.accumulate(ends)[:-1]])
    new = np.empty_like(lengths)
    new[order] = np.maximum(ends - np.maximum(begins, covered_up_to), 0)
    return new
