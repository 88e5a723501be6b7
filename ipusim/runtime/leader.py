"""A node's leader: it passes the controller's orders on to the node's groups, and links the node to the others."""

import socket
from collections.abc import Mapping, Sequence
from functools import partial

from ipusim.backends.interface import Cancelled
from ipusim.errors import LostError
from ipusim.options import RunOptions
from ipusim.runtime.crew import Report, Window
from ipusim.runtime.exchange import linking
from ipusim.runtime.exchange.actions import Neighbourhood
from ipusim.runtime.exchange.actor_messages import Addressee, Inbox, MessageTransport
from ipusim.runtime.exchange.linking import Endpoint, LinkError
from ipusim.runtime.exchange.mailboxes import Capacities, NodeMemory, shared_memory
from ipusim.runtime.exchange.sockets import SocketTransport
from ipusim.runtime.exchange.transport import Transport
from ipusim.runtime.group import TileGroup
from ipusim.runtime.members import START_SECONDS, LocalMember, Member, gather
from ipusim.runtime.shares import Share
from ipusim.runtime.store import Store
from ipusim.runtime.team import Team
from ipusim.runtime.topology import alone


class Leader(Team):
    """The team of a node's groups. The first of them lives in the leader's own process, and `followers` hold the rest.

    On several nodes, the controller calls `listen` and `link`, and if any link fails `use_messages`. It then calls
    `prepare`, after which the leader is a `Crew`.
    """

    def __init__(
        self, label: str, share: Share, followers: Sequence[Member[TileGroup]], options: RunOptions, store: Store
    ) -> None:
        self._groups: list[Member[TileGroup]] = [LocalMember(label), *followers]
        tiles = [share.topology.tiles(alone(group)) for group in share.groups]
        super().__init__(self._groups, tiles, share.executable().variables)
        self._label = label
        self._node_share = share
        self._node = share.topology.nodes[share.groups.start]
        self._options = options
        self._store = store
        self._listener: socket.socket | None = None
        self._transport: Transport | None = None
        self.inbox = Inbox()

    def listen(self, address: str) -> Endpoint | LinkError:
        try:
            self._listener = linking.listen(address, self._options["ports"])
        except LinkError as problem:
            return problem
        return Endpoint(address, self._listener.getsockname()[1], self._label)

    def link(self, peers: Mapping[int, Endpoint], secret: bytes) -> LinkError | None:
        assert self._listener
        try:
            self._transport = SocketTransport(linking.link(self._node, self._listener, peers, secret))
        except LinkError as problem:
            return problem
        return None

    def use_messages(self, peers: Mapping[int, Member[Addressee]]) -> None:
        self.disconnect()
        self._transport = MessageTransport(self._node, self.inbox, peers)

    def disconnect(self) -> None:
        if self._listener:
            self._listener.close()
        if self._transport:
            self._transport.close()

    def prepare(self) -> None:
        """Make the node's shared memory, and all its groups at once."""
        share = self._node_share
        capacities = Capacities.of(share.plans, share.groups)
        own, *followers = self._groups
        with shared_memory(capacities) as path:
            make = partial(_make_group, self._label, path, capacities, self._options, self._store)
            calls = [
                follower.become(partial(make, share.within(alone(group)), None))
                for group, follower in zip(share.groups[1:], followers, strict=True)
            ]
            own.become(partial(make, share.within(alone(share.groups[0])), self._transport))
            gather(followers, calls, START_SECONDS)

    def run(self, window: Window) -> Report:
        report = super().run(window)
        if self._transport and not report.error:
            try:
                self._transport.confirm()
            except Cancelled as cancellation:
                # Raised, it would hide the failure on another node that it follows.
                report.error = cancellation
        return report

    def cancel(self) -> None:
        super().cancel()
        if self._transport:
            self._transport.cancel()


def _make_group(
    leader: str,
    path: str,
    capacities: Capacities,
    options: RunOptions,
    store: Store,
    share: Share,
    transport: Transport | None,
) -> TileGroup:
    try:
        memory = NodeMemory(path, capacities)
    except FileNotFoundError:
        raise LostError(f"{leader} was lost: its shared memory is gone.") from None
    return TileGroup(share.assignment(), options, store, Neighbourhood(memory, transport))
