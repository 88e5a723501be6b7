"""An exchange as one group's actions: send, copy locally, receive."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ipusim.backends.interface import Action, Backend
from ipusim.ir.layout import offsets_of
from ipusim.ir.program import Exchange, Variable
from ipusim.runtime.gathering import Gathering, is_gathering
from ipusim.runtime.mailboxes import Mailbox
from ipusim.runtime.routes import Pair, Router


class Courier(Protocol):
    """Carries messages between the leaders of nodes, in order."""

    def send(self, node: int, message: bytes) -> None: ...

    def receive(self, node: int) -> bytes: ...


@dataclass(frozen=True)
class ExchangeActions:
    """`relay`, if any, runs between the two lists."""

    outward: list[Action]
    relay: Callable[[], None] | None
    inward: list[Action]


def messages_of(exchange: Exchange, router: Router) -> dict[Pair, int]:
    """The bytes that pass through each of the node's mailboxes."""
    if is_gathering(exchange, router.topology):
        return Gathering(exchange, router.topology, router.group).messages()
    return router.messages(exchange)


class Exchanger:
    """Outside a gathering, a group sends all its messages before it waits for any, so no cycle of waits can form."""

    def __init__(
        self, backend: Backend, router: Router, boxes: dict[Pair, Mailbox], data: Callable[[Variable], np.ndarray]
    ) -> None:
        self.backend, self.router, self.boxes, self.data = backend, router, boxes, data
        self._wholes: dict[int, np.ndarray] = {}

    def actions(self, exchange: Exchange, courier: Courier | None) -> ExchangeActions:
        if is_gathering(exchange, self.router.topology):
            return self._gathering(exchange, courier)
        backend, me, messages = self.backend, self.router.group, self.router.messages(exchange)
        outward = [action for pair in messages if pair[0] == me for action in self._message(exchange, pair)]
        inward = [
            backend.copy(self.data(copy.source), self.data(copy.target), self.router.route(copy).local, copy)
            for copy in exchange.copies
        ]
        inward += [action for pair in messages if pair[1] == me for action in self._message(exchange, pair)]
        return ExchangeActions(outward, self._relay(messages, courier) if courier else None, inward)

    def _message(self, exchange: Exchange, pair: Pair) -> list[Action]:
        backend, box, sending = self.backend, self.boxes[pair], pair[0] == self.router.group
        actions, start = [], 0
        for copy in exchange.copies:
            if size := self.router.section(copy, pair):
                route, section = self.router.route(copy), box.data[start : start + size].view(copy.source.dtype.storage)
                if sending:
                    actions.append(backend.copy(self.data(copy.source), section, route.sends[pair[1]], copy))
                else:
                    actions.append(backend.copy(section, self.data(copy.target), route.receives[pair[0]], copy))
                start += size
        return self._sending(box, actions) if sending else self._taking(box, actions)

    def _gathering(self, exchange: Exchange, courier: Courier | None) -> ExchangeActions:
        backend, me = self.backend, self.router.group
        plan = Gathering(exchange, self.router.topology, me)

        def pack(part: np.ndarray) -> list[Action]:
            pairs = zip(exchange.copies, plan.packs, strict=True)
            return [backend.copy(self.data(c.source), part.view(c.source.dtype.storage), rows, c) for c, rows in pairs]

        def unpack(whole: np.ndarray) -> list[Action]:
            pairs = zip(exchange.copies, plan.unpacks, strict=True)
            return [backend.copy(whole.view(c.source.dtype.storage), self.data(c.target), rows, c) for c, rows in pairs]

        def move(source: np.ndarray, target: np.ndarray, start: int, size: int) -> list[Action]:
            return [backend.copy(source, target, np.array([[0, start, size]], np.int64), exchange.copies[0])]

        if courier is None:
            up, down = self.boxes.get((me, plan.leader)), self.boxes[plan.leader, me]
            outward = self._sending(up, pack(up.data)) if up and plan.part(me) else []
            return ExchangeActions(outward, None, self._taking(down, unpack(down.data)))
        # Steps take turns, so those of one size can share a buffer.
        whole = self._wholes.setdefault(plan.size, np.zeros(plan.size, np.uint8))
        outward, inward, rounds = pack(whole), [], plan.rounds()
        for group in plan.followers:
            if part := plan.part(group):
                up = self.boxes[group, me]
                outward += self._taking(up, move(up.data, whole, part.start, len(part)))
            inward += self._sending(self.boxes[me, group], move(whole, self.boxes[me, group].data, 0, plan.size))

        def relay() -> None:
            for receiver, sent, sender, received in rounds:
                if sent.stop:
                    courier.send(receiver, whole[sent].tobytes())
                if received.start < received.stop:
                    whole[received] = np.frombuffer(courier.receive(sender), np.uint8)

        return ExchangeActions(outward, relay, inward + unpack(whole))

    def _sending(self, box: Mailbox, writes: list[Action]) -> list[Action]:
        return [self.backend.wait(box.taken, box.sent, 0), *writes, self.backend.post(box.sent)]

    def _taking(self, box: Mailbox, reads: list[Action]) -> list[Action]:
        return [self.backend.wait(box.sent, box.taken, 1), *reads, self.backend.post(box.taken)]

    def _relay(self, messages: dict[Pair, int], courier: Courier) -> Callable[[], None] | None:
        """A node's leader stands in for all groups on other nodes, and sends each such node one message."""
        backend, nodes = self.backend, self.router.topology.nodes
        here, parcels = nodes[self.router.group], defaultdict(list)
        for (sender, receiver), size in messages.items():
            if nodes[sender] != nodes[receiver]:
                leaving = nodes[sender] == here
                parcels[not leaving, nodes[receiver if leaving else sender]].append(
                    (self.boxes[sender, receiver], size)
                )
        legs = []
        for (arriving, node), parcel in sorted(parcels.items(), key=lambda item: item[0]):
            waits = [
                backend.wait(b.taken, b.sent, 0) if arriving else backend.wait(b.sent, b.taken, 1) for b, _ in parcel
            ]
            posts = [backend.post(box.sent if arriving else box.taken) for box, _ in parcel]
            parts = [box.data[:size] for box, size in parcel]
            edges = offsets_of(np.array([size for _, size in parcel]))[1:-1]
            legs.append((arriving, node, backend.chain(waits), parts, edges, backend.chain(posts)))

        def relay() -> None:
            for arriving, node, wait, parts, edges, post in legs:
                wait()
                if arriving:
                    message = np.frombuffer(courier.receive(node), np.uint8)
                    for part, content in zip(parts, np.split(message, edges), strict=True):
                        part[:] = content
                else:
                    courier.send(node, b"".join(part.data for part in parts))
                post()

        return relay if legs else None
