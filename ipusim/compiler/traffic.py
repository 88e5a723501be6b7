"""What an exchange asks of each tile and of the links between IPUs."""

from dataclasses import dataclass

import numpy as np

from ipusim.ir.layout import distinct_rows
from ipusim.ir.program import Copy, Exchange
from ipusim.machine import Machine

SENT, RECEIVED, LOCAL, FRAGMENTS = range(4)


@dataclass(frozen=True, eq=False)
class Traffic:
    """`loads` has the distinct rows of (bytes sent, received, copied in place; fragments), `tiles` a tile with each.

    `links` has rows of (source IPU, target IPU, bytes, fragments). Data that goes to several tiles is sent once, and
    crosses to each IPU once. `bytes` counts what arrives from other tiles.
    """

    loads: np.ndarray
    tiles: np.ndarray
    links: np.ndarray
    bytes: int


class TrafficCounter:
    def __init__(self, machine: Machine, tiles: int) -> None:
        self._per_ipu, self._ipus, self._tiles = machine.tiles_per_ipu, machine.ipus_for(tiles), tiles
        self._known: dict[tuple[object, ...], Traffic] = {}
        # Exchanges with one plan share their code.
        self.fragments = np.zeros(tiles, np.int64)

    def of(self, exchange: Exchange) -> Traffic:
        key = tuple(
            (c.blocks.key, c.source.layout.extent_key, c.target.layout.extent_key, c.source.dtype.itemsize)
            for c in exchange.copies
        )
        if key not in self._known:
            loads = np.zeros((4, self._tiles), np.int64)
            flows = [self._count(copy, loads) for copy in exchange.copies]
            self.fragments += loads[FRAGMENTS]
            rows, which = distinct_rows(loads.T)
            links = self._summed(np.concatenate([np.zeros((0, 4), np.int64), *flows]))
            self._known[key] = Traffic(rows, np.unique(which, return_index=True)[1], links, int(loads[RECEIVED].sum()))
        return self._known[key]

    def _count(self, copy: Copy, loads: np.ndarray) -> np.ndarray:
        """Add a copy to the tiles' loads, and give its flows between IPUs."""
        source, target, blocks, itemsize = (
            copy.source.layout,
            copy.target.layout,
            copy.blocks,
            copy.source.dtype.itemsize,
        )

        def add(column: int, tiles: np.ndarray, lengths: np.ndarray) -> None:
            loads[column] += np.bincount(tiles, lengths, self._tiles).astype(np.int64) * itemsize
            loads[FRAGMENTS] += np.bincount(tiles[lengths > 0], minlength=self._tiles)

        if target.replicated:
            loads[LOCAL if source.replicated else RECEIVED] += blocks.length.sum() * itemsize
            if source.replicated or not len(blocks):
                loads[FRAGMENTS] += len(blocks)
                return np.zeros((0, 4), np.int64)
            senders, sent = source.tile_at(blocks.source), _first_use(blocks.source, blocks.length)
            add(SENT, senders, sent)
            # The blocks arrive back to back, so a tile sets its write pointer only where they leave a gap.
            loads[FRAGMENTS] += 1 + np.count_nonzero(np.diff(blocks.target) != blocks.length[:-1])
            each = self._summed(np.column_stack([senders // self._per_ipu, 0 * sent, sent * itemsize, sent > 0]))
            flows = np.repeat(each, self._ipus, axis=0)
            flows[:, 1] = np.tile(np.arange(self._ipus), len(each))
            return flows[flows[:, 0] != flows[:, 1]]
        receivers = target.tile_at(blocks.target)
        senders = receivers if source.replicated else source.tile_at(blocks.source)
        away = senders != receivers
        add(LOCAL, receivers[~away], blocks.length[~away])
        senders, receivers, start, length = senders[away], receivers[away], blocks.source[away], blocks.length[away]
        add(RECEIVED, receivers, length)
        add(SENT, senders, _first_use(start, length))
        ipus = np.stack([senders, receivers]) // self._per_ipu
        crossing = ipus[0] != ipus[1]
        sent = _first_use(start[crossing] + ipus[1, crossing] * source.size, length[crossing])
        return np.column_stack([*ipus[:, crossing], sent * itemsize, sent > 0])

    def _summed(self, flows: np.ndarray) -> np.ndarray:
        """One row for each pair of IPUs."""
        pairs, which = np.unique(flows[:, 0] * self._ipus + flows[:, 1], return_inverse=True)
        totals = (np.bincount(which, column, len(pairs)).astype(np.int64) for column in flows.T[2:])
        return np.column_stack([*np.divmod(pairs, self._ipus), *totals])


def _first_use(start: np.ndarray, length: np.ndarray) -> np.ndarray:
    """How much of each run no run that starts before it covers. Any tile can pick up any part of what is sent."""
    order = np.argsort(start, kind="stable")
    start, end = start[order], start[order] + length[order]
    covered = np.concatenate([start[:1], np.maximum.accumulate(end)[:-1]])
    new = np.empty_like(length)
    new[order] = np.maximum(end - np.maximum(start, covered), 0)
    return new
