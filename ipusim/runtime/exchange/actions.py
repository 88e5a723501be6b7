"""One group's share of an exchange, as actions for its backend.

A group sends all that it has before it waits for anything, so no cycle of waits can form. It makes its own copies while
the others' data is on the way.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from ipusim.backends.interface import Action, Backend
from ipusim.ir.program import Exchange, Variable
from ipusim.runtime.exchange.mailboxes import NodeMemory
from ipusim.runtime.exchange.plans import RELAY, Plan, Table
from ipusim.runtime.exchange.relays import Relay, Span
from ipusim.runtime.exchange.transport import Parcel, Transport


@dataclass(frozen=True)
class TransportCall:
    """Work that a backend cannot chain with its own actions, because it is Python."""

    call: Callable[[], None]


Work = Action | TransportCall
# For each peer, and then for each copy's number, the blocks as `Backend.copy` takes them.
_BlocksByPeer = dict[int, dict[int, np.ndarray]]


def chain(backend: Backend, work: Sequence[Work]) -> Callable[[], None]:
    """A function that does all the work, with one call into the backend for each run of its actions."""
    calls: list[Callable[[], None]] = []
    for _, run in groupby(work, key=lambda each: isinstance(each, TransportCall)):
        alike = list(run)
        actions = [each for each in alike if not isinstance(each, TransportCall)]
        calls += [backend.chain(actions)] if actions else []
        calls += [each.call for each in alike if isinstance(each, TransportCall)]
    if len(calls) == 1:
        return calls[0]

    def call_all() -> None:
        for call in calls:
            call()

    return call_all


@dataclass(frozen=True)
class Neighbourhood:
    """A group's ways to other groups: its node's memory, and for a leader among several nodes the transport."""

    memory: NodeMemory
    transport: Transport | None = None


class Exchanger:
    """The maker of one group's exchange work. `data` gives the group's part of a variable."""

    def __init__(
        self, backend: Backend, group: int, data: Callable[[Variable], np.ndarray], neighbourhood: Neighbourhood | None
    ) -> None:
        self._backend = backend
        self._group = group
        self._data = data
        self._neighbourhood = neighbourhood
        self._by_peer: dict[Table, _BlocksByPeer] = {}

    def work(self, exchange: Exchange, plan: Plan) -> list[Work]:
        """`plan` is this group's share."""
        local: list[Work] = [
            self._backend.copy(self._data(copy.source), self._data(copy.target), table.rows, copy)
            for copy, table in zip(exchange.copies, plan.local, strict=True)
            if len(table.rows)
        ]
        if self._neighbourhood is None:
            return local
        memory = self._neighbourhood.memory
        leaving = self._blocks_by_peer(plan.leaving)
        arriving = self._blocks_by_peer(plan.arriving)
        mail_out = self._send_mail(exchange, leaving, memory)
        mail_in = self._take_mail(exchange, arriving, memory)
        if not plan.relays:
            return [*mail_out, *local, *mail_in]

        (relay,) = plan.relays.values()
        packed = memory.packed[self._group]
        pack = [*self._pack(exchange, leaving.get(RELAY, {}), memory.buffers["outgoing"]), self._backend.post(packed)]
        unpack = self._unpack(exchange, arriving.get(RELAY, {}), memory.buffers["incoming"])
        if self._group != memory.groups.start:
            await_relay = self._backend.wait(memory.relayed, packed, 0)
            return [*pack, *mail_out, *local, *mail_in, await_relay, *unpack]

        collect = self._collect(exchange, relay, memory)
        first_sends, rest = self._rounds(relay, self._neighbourhood)
        announce = self._backend.post(memory.relayed)
        return [*pack, *mail_out, *collect, *first_sends, *local, *rest, announce, *mail_in, *unpack]

    def _send_mail(self, exchange: Exchange, leaving: _BlocksByPeer, memory: NodeMemory) -> list[Action]:
        actions = []
        for peer in sorted(leaving.keys() - {RELAY}):
            box = memory.mailboxes[self._group, peer]
            await_empty = self._backend.wait(box.taken, box.sent, 0)
            actions += [await_empty, *self._pack(exchange, leaving[peer], box.data), self._backend.post(box.sent)]
        return actions

    def _take_mail(self, exchange: Exchange, arriving: _BlocksByPeer, memory: NodeMemory) -> list[Action]:
        actions = []
        for peer in sorted(arriving.keys() - {RELAY}):
            box = memory.mailboxes[peer, self._group]
            await_full = self._backend.wait(box.sent, box.taken, 1)
            actions += [await_full, *self._unpack(exchange, arriving[peer], box.data), self._backend.post(box.taken)]
        return actions

    def _collect(self, exchange: Exchange, relay: Relay, memory: NodeMemory) -> list[Action]:
        """As the leader, wait until the node's groups have packed, and put their part among those of all nodes."""
        actions = [self._backend.wait(memory.packed[group], memory.relayed, 1) for group in memory.groups[1:]]
        if relay.own_part.size:
            block = np.array([[0, relay.own_part.start, relay.own_part.size]], np.int64)
            buffers = memory.buffers
            actions.append(self._backend.copy(buffers["outgoing"], buffers["incoming"], block, exchange.copies[0]))
        return actions

    def _rounds(self, relay: Relay, neighbourhood: Neighbourhood) -> tuple[list[Work], list[Work]]:
        """As the leader, the sends that wait for nothing, and then all the rest."""
        transport = neighbourhood.transport
        calls: list[Work] = []
        for each in relay.rounds:
            assert transport is not None
            calls.append(TransportCall(partial(transport.send, _parcels(each.sends, neighbourhood.memory))))
            calls.append(TransportCall(partial(transport.receive, _parcels(each.receives, neighbourhood.memory))))
        return calls[:1], calls[1:]

    def _pack(self, exchange: Exchange, blocks: dict[int, np.ndarray], buffer: np.ndarray) -> list[Action]:
        actions = []
        for number, rows in blocks.items():
            copy = exchange.copies[number]
            source = self._data(copy.source)
            actions.append(self._backend.copy(source, buffer.view(source.dtype), rows, copy))
        return actions

    def _unpack(self, exchange: Exchange, blocks: dict[int, np.ndarray], buffer: np.ndarray) -> list[Action]:
        actions = []
        for number, rows in blocks.items():
            copy = exchange.copies[number]
            target = self._data(copy.target)
            actions.append(self._backend.copy(buffer.view(target.dtype), target, rows, copy))
        return actions

    def _blocks_by_peer(self, table: Table) -> _BlocksByPeer:
        """Kept, because many steps share a plan, and a backend shares its own tables only for the very same array."""
        if table not in self._by_peer:
            rows = table.rows[np.lexsort((table.rows[:, 1], table.rows[:, 0]))]
            keys, starts = np.unique(rows[:, :2], axis=0, return_index=True)
            by_peer: _BlocksByPeer = {}
            for (peer, copy), blocks in zip(keys.tolist(), np.split(rows[:, 2:], starts[1:]), strict=False):
                by_peer.setdefault(peer, {})[copy] = np.ascontiguousarray(blocks)
            self._by_peer[table] = by_peer
        return self._by_peer[table]


def _parcels(spans_by_node: dict[int, list[Span]], memory: NodeMemory) -> list[Parcel]:
    def view(span: Span) -> memoryview:
        return memory.buffers[span.buffer][span.start : span.start + span.size].data

    return [Parcel(node, [view(span) for span in spans]) for node, spans in spans_by_node.items()]
