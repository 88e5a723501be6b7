"""Which way each block of an exchange goes, on a given topology.

A block that stays within a group is copied in place. One for another group of the same node passes through the mailbox
of that pair. All others, and those that every group needs, pass through the node's relay.

The controller makes the plans once. Their tables are sorted by group, so a node's or a group's share is a slice.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ipusim.compiler.executable import Executable, Superstep
from ipusim.ir.layout import Layout, offsets_of
from ipusim.ir.program import Copy, Exchange
from ipusim.runtime.exchange.relays import Message, Relay, schedule
from ipusim.runtime.topology import Topology

# In place of a group's number: every group. In place of a peer's: the node's relay.
EVERYONE = -1
RELAY = -1
# Messages start at multiples of the widest element's size.
_ALIGNMENT = 8


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of numbers, each for one group or for `EVERYONE`. `groups` says for which, and is ascending."""

    groups: np.ndarray
    rows: np.ndarray

    @staticmethod
    def of(groups: np.ndarray, rows: np.ndarray) -> "Table":
        if np.all(groups[1:] >= groups[:-1]):
            return Table(groups, rows)
        order = np.argsort(groups, kind="stable")
        return Table(groups[order], rows[order])

    def within(self, groups: range) -> "Table":
        common, first, end = np.searchsorted(self.groups, (0, groups.start, groups.stop))
        chosen = np.r_[:common, first:end] if common else slice(first, end)
        return Table(self.groups[chosen], self.rows[chosen])


@dataclass(frozen=True, eq=False)
class Plan:
    """An exchange as work for groups. Positions count elements, from the start of a group's part or of a buffer.

    - `local` has a table for each copy, of (source, target, length).
    - `leaving` has (peer, copy, source, place, length): a block goes to that place of the peer's mailbox or the relay.
    - `arriving` has (peer, copy, place, target, length).
    - `mail` has (receiver, bytes) for each mailbox that a group fills.
    """

    local: tuple[Table, ...]
    leaving: Table
    arriving: Table
    mail: Table
    relays: dict[int, Relay]


# The plan of each superstep that has an exchange, by step number. Steps that move the same blocks share one.
Plans = dict[int, Plan]


def plan_exchanges(executable: Executable, topology: Topology) -> Plans:
    planner = _Planner(topology)
    return {
        number: planner.plan(step.exchange)
        for number, step in enumerate(executable.steps)
        if isinstance(step, Superstep) and step.exchange
    }


def plans_within(plans: Plans, topology: Topology, groups: range) -> Plans:
    """The share of some groups of one node. What the plans shared, their shares do too."""
    node = topology.nodes[groups.start]
    distinct = set(plans.values())
    tables = {table for plan in distinct for table in (*plan.local, plan.leaving, plan.arriving, plan.mail)}
    cut = {table: table.within(groups) for table in tables}
    shares = {
        plan: Plan(
            local=tuple(cut[table] for table in plan.local),
            leaving=cut[plan.leaving],
            arriving=cut[plan.arriving],
            mail=cut[plan.mail],
            relays={node: plan.relays[node]} if node in plan.relays else {},
        )
        for plan in distinct
    }
    return {number: shares[plan] for number, plan in plans.items()}


# A block that leaves its group. `source` counts from the start of the sender's part, and `target` of the receiver's.
_CROSSING = np.dtype(
    [(name, np.int64) for name in ("copy", "itemsize", "sender", "receiver", "source", "target", "length")]
)


class _Planner:
    def __init__(self, topology: Topology) -> None:
        self._edges = np.array(topology.edges)
        self._nodes = np.array(topology.nodes)
        self._node_count = topology.node_count
        self._sorted_copies: dict[Hashable, tuple[Table, np.ndarray]] = {}
        self._plans: dict[Hashable, Plan] = {}

    def plan(self, exchange: Exchange) -> Plan:
        key = tuple((_key(copy), copy.source.dtype.itemsize) for copy in exchange.copies)
        if key not in self._plans:
            self._plans[key] = self._new_plan(exchange)
        return self._plans[key]

    def _new_plan(self, exchange: Exchange) -> Plan:
        local = []
        crossings = [np.zeros(0, _CROSSING)]
        for number, copy in enumerate(exchange.copies):
            if _key(copy) not in self._sorted_copies:
                self._sorted_copies[_key(copy)] = self._sort_out(copy)
            staying, crossing = self._sorted_copies[_key(copy)]
            local.append(staying)
            crossings.append(crossing.copy())
            crossings[-1]["copy"] = number
            crossings[-1]["itemsize"] = copy.source.dtype.itemsize
        blocks = np.concatenate(crossings)
        if not len(blocks):
            nothing = Table(np.zeros(0, np.int64), np.zeros((0, 5), np.int64))
            return Plan(tuple(local), nothing, nothing, nothing, {})

        same_node = self._nodes[blocks["sender"]] == self._nodes[blocks["receiver"]]
        mailed = same_node & (blocks["receiver"] != EVERYONE)
        # The byte at which each block is packed, and that from which it is unpacked.
        departures = np.zeros(len(blocks), np.int64)
        arrivals = np.zeros(len(blocks), np.int64)
        departures[mailed], mail = self._mail(blocks[mailed])
        arrivals[mailed] = departures[mailed]
        departures[~mailed], arrivals[~mailed], relays = self._relay(blocks[~mailed])

        packed_at = departures // blocks["itemsize"]
        unpacked_from = arrivals // blocks["itemsize"]
        to_peer = np.where(mailed, blocks["receiver"], RELAY)
        from_peer = np.where(mailed, blocks["sender"], RELAY)
        leaving = np.column_stack([to_peer, blocks["copy"], blocks["source"], packed_at, blocks["length"]])
        arriving = np.column_stack([from_peer, blocks["copy"], unpacked_from, blocks["target"], blocks["length"]])
        return Plan(
            local=tuple(local),
            leaving=Table.of(blocks["sender"].copy(), leaving),
            arriving=Table.of(blocks["receiver"].copy(), arriving),
            mail=mail,
            relays=relays,
        )

    def _sort_out(self, copy: Copy) -> tuple[Table, np.ndarray]:
        """A copy's blocks that stay within their groups, and those that do not."""
        senders, sources = self._locate(copy.source.layout, copy.blocks.source)
        receivers, targets = self._locate(copy.target.layout, copy.blocks.target)
        # Every group has a replicated source itself.
        stays = (senders == receivers) | (senders == EVERYONE)
        rows = np.column_stack([sources, targets, copy.blocks.length])
        if stays.all():
            return Table.of(receivers, rows), np.zeros(0, _CROSSING)
        crossing = np.zeros(np.count_nonzero(~stays), _CROSSING)
        crossing["sender"] = senders[~stays]
        crossing["receiver"] = receivers[~stays]
        crossing["source"], crossing["target"], crossing["length"] = rows[~stays].T
        return Table.of(receivers[stays], rows[stays]), crossing

    def _locate(self, layout: Layout, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The group that holds each position, and the position within that group's part."""
        if layout.replicated or len(self._nodes) == 1:
            return np.full(len(positions), EVERYONE, np.int16), positions
        starts = layout.start_of(self._edges)
        groups = np.searchsorted(starts, positions, side="right") - 1
        return groups.astype(np.int16), positions - starts[groups]

    def _mail(self, blocks: np.ndarray) -> tuple[np.ndarray, Table]:
        """Each block's byte in its mailbox, and the table of those mailboxes."""
        groups = len(self._nodes)
        packing = _pack(blocks, blocks["sender"] * groups + blocks["receiver"])
        senders, receivers = np.divmod(packing.channels, groups)
        return packing.places, Table(senders, np.column_stack([receivers, packing.sizes]))

    def _relay(self, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[int, Relay]]:
        """Each block's byte in its sender's outgoing buffer and in its receiver's incoming one, and the relays."""
        nodes = self._node_count
        senders = self._nodes[blocks["sender"]]
        # No node sends a message to itself, so that channel can stand for its part of what goes to everyone.
        receivers = np.where(blocks["receiver"] == EVERYONE, senders, self._nodes[blocks["receiver"]])
        packing = _pack(blocks, senders * nodes + receivers)
        origins, destinations = np.divmod(packing.channels, nodes)
        is_part = origins == destinations

        parts = np.zeros(nodes, np.int64)
        parts[origins[is_part]] = packing.sizes[is_part]
        messages = np.column_stack([origins, destinations, packing.sizes])[~is_part]
        timetable = schedule([Message(*row) for row in messages.tolist()], parts.tolist())

        departures = np.zeros(len(origins), np.int64)
        departures[~is_part] = timetable.departures
        arrivals = offsets_of(parts)[origins]
        arrivals[~is_part] = timetable.arrivals
        return departures[packing.which] + packing.places, arrivals[packing.which] + packing.places, timetable.relays


@dataclass(frozen=True)
class _Packing:
    """Blocks laid back to back in messages. Block i is at byte `places[i]` of message `which[i]`."""

    channels: np.ndarray
    sizes: np.ndarray
    which: np.ndarray
    places: np.ndarray


def _pack(blocks: np.ndarray, channel_of_block: np.ndarray) -> _Packing:
    """A message for each distinct channel."""
    channels, which = np.unique(channel_of_block, return_inverse=True)
    block_bytes = blocks["length"] * blocks["itemsize"]
    # With the widest elements first, all are aligned. Each sender's are together, so few cache lines have two writers.
    order = np.lexsort((blocks["sender"], -blocks["itemsize"], which))
    offsets = offsets_of(block_bytes[order])
    message_offsets = offsets[np.searchsorted(which[order], np.arange(len(channels) + 1))]
    places = np.empty(len(blocks), np.int64)
    places[order] = offsets[:-1] - message_offsets[which[order]]
    sizes = -(-np.diff(message_offsets) // _ALIGNMENT) * _ALIGNMENT
    return _Packing(channels, sizes, which, places)


def _key(copy: Copy) -> Hashable:
    return copy.blocks.key, copy.source.layout.extent_key, copy.target.layout.extent_key
