"""An exchange as one group's actions: send, copy locally, receive."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ipusim.backends.interface import Action, Backend
from ipusim.ir.layout import offsets_of
from ipusim.ir.program import Exchange, Variable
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


class Exchanger:
    """Every group sends all its messages before it waits for any, so no cycle of waits can form."""

    def __init__(
        self, backend: Backend, router: Router, boxes: dict[Pair, Mailbox], data: Callable[[Variable], np.ndarray]
    ) -> None:
        self.backend, self.router, self.boxes, self.data = backend, router, boxes, data

    def actions(self, exchange: Exchange, courier: Courier | None) -> ExchangeActions:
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
        actions, start = [backend.wait(box.taken, box.sent, 0) if sending else backend.wait(box.sent, box.taken, 1)], 0
        for copy in exchange.copies:
            if size := self.router.section(copy, pair):
                route, section = self.router.route(copy), box.data[start : start + size].view(copy.source.dtype.storage)
                if sending:
                    actions.append(backend.copy(self.data(copy.source), section, route.sends[pair[1]], copy))
                else:
                    actions.append(backend.copy(section, self.data(copy.target), route.receives[pair[0]], copy))
                start += size
        return [*actions, backend.post(box.sent if sending else box.taken)]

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
