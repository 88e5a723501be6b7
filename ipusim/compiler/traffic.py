"""What an exchange asks of each tile and of the links between IPUs."""

from dataclasses import dataclass

import numpy as np

from ipusim.ir.layout import distinct_rows
from ipusim.ir.program import Copy, Exchange
from ipusim.machine import Machine

SENT, RECEIVED, LOCAL, FRAGMENTS = range(4)


@dataclass(frozen=True, eq=False)
class Traffic:
    """`loads` has the distinct rows of (bytes sent, received, copied in place; fragments), and `tiles` a tile with each.

    `links` has rows of (source IPU, target IPU, bytes). A block that goes to several tiles is sent once, and crosses to
    each IPU once. `bytes` counts what arrives from other tiles.
    """

    loads: np.ndarray
    tiles: np.ndarray
    links: np.ndarray
    bytes: int


class TrafficCounter:
    def __init__(self, machine: Machine, tiles: int) -> None:
        self._machine, self._tiles = machine, tiles
        self._known: dict[tuple[object, ...], Traffic] = {}
        # Exchanges with one plan share their code.
        self.fragments = np.zeros(tiles, np.int64)

    def of(self, exchange: Exchange) -> Traffic:
        key = tuple(
            (c.blocks.key, c.source.layout.extent_key, c.target.layout.extent_key, c.source.dtype.itemsize)
            for c in exchange.copies
        )
        if key not in self._known:
            ipus = self._machine.ipus_for(self._tiles)
            loads, links = np.zeros((4, self._tiles), np.int64), np.zeros((ipus, ipus), np.int64)
            for copy in exchange.copies:
                self._count(copy, loads, links)
            self.fragments += loads[FRAGMENTS]
            np.fill_diagonal(links, 0)
            rows, which = distinct_rows(loads.T)
            pairs = np.column_stack([*np.nonzero(links), links[links > 0]])
            self._known[key] = Traffic(rows, np.unique(which, return_index=True)[1], pairs, int(loads[RECEIVED].sum()))
        return self._known[key]

    def _count(self, copy: Copy, loads: np.ndarray, links: np.ndarray) -> None:
        source, target, blocks = copy.source.layout, copy.target.layout, copy.blocks
        size, per_ipu = blocks.length * copy.source.dtype.itemsize, self._machine.tiles_per_ipu

        def add(column: int, tiles: np.ndarray, amounts: np.ndarray) -> None:
            loads[column] += np.bincount(tiles, amounts, self._tiles).astype(np.int64)
            loads[FRAGMENTS] += np.bincount(tiles, minlength=self._tiles)

        if target.replicated:
            loads[LOCAL if source.replicated else RECEIVED] += size.sum()
            if source.replicated:
                loads[FRAGMENTS] += len(blocks)
                return
            senders = source.tile_at(blocks.source)
            add(SENT, senders, size)
            # The blocks arrive back to back, so a tile sets its write pointer only where they leave a gap.
            loads[FRAGMENTS] += 1 + np.count_nonzero(np.diff(blocks.target) != blocks.length[:-1])
            links += np.bincount(senders // per_ipu, size, len(links)).astype(np.int64)[:, None]
            return
        receivers = target.tile_at(blocks.target)
        senders = receivers if source.replicated else source.tile_at(blocks.source)
        away = senders != receivers
        add(LOCAL, receivers[~away], size[~away])
        add(RECEIVED, receivers[away], size[away])
        order = np.flatnonzero(away)
        order = order[np.argsort(blocks.source[order] * len(links) + receivers[order] // per_ipu, kind="stable")]
        start, size, senders, ipus = blocks.source[order], size[order], senders[order], receivers[order] // per_ipu
        new = (np.diff(start, prepend=-1) != 0) | (np.diff(size, prepend=-1) != 0)
        add(SENT, senders[new], size[new])
        crossing = new | (np.diff(ipus, prepend=-1) != 0)
        np.add.at(links, (senders[crossing] // per_ipu, ipus[crossing]), size[crossing])
