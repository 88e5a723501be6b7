"""Puts a controller together with its crew: leaders, the links between them, and their groups."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from ipusim.compiler.executable import Executable
from ipusim.options import RunOptions
from ipusim.runtime.controller import Controller
from ipusim.runtime.exchange.linking import Endpoint, LinkError
from ipusim.runtime.exchange.plans import Plans
from ipusim.runtime.group import TileGroup
from ipusim.runtime.leader import Leader
from ipusim.runtime.members import START_SECONDS, Answer, Member, gather
from ipusim.runtime.shares import Share
from ipusim.runtime.store import Store
from ipusim.runtime.team import Team
from ipusim.runtime.topology import Topology


@dataclass(frozen=True)
class Node:
    """The members that will hold one node's leader and its other groups, and the address that other nodes know."""

    address: str
    leader: Member[Leader]
    followers: Sequence[Member[TileGroup]]


@dataclass(frozen=True)
class Site:
    """Empty members for a whole run, the store that they share, and the function that ends them all."""

    topology: Topology
    controller: Member[Controller]
    nodes: Sequence[Node]
    store: Store
    close: Callable[[], None]


def assemble(
    executable: Executable, topology: Topology, nodes: Sequence[Node], options: RunOptions, store: Store
) -> Controller:
    """A controller whose crew is the team of all nodes' leaders, ready to run."""
    whole = Share.whole(executable, topology)
    leaders = [node.leader for node in nodes]
    calls = []
    for number, node in enumerate(nodes):
        share = whole.within(topology.groups_on(number))
        calls.append(node.leader.become(partial(Leader, node.leader.label, share, node.followers, options, store)))
    gather(leaders, calls, START_SECONDS)

    notices = []
    peers = _peers(whole.plans, len(nodes))
    if any(peers) and (problem := _link_directly(nodes, peers)):
        notices.append(
            f"The nodes cannot connect directly: {problem}. The run goes on over Ray messages, which are far slower. "
            "Open some TCP ports between the nodes, and name them with --ports."
        )
        members = [{peer: leaders[peer] for peer in own} for own in peers]
        _on_each(leaders, "use Ray messages", [partial(Leader.use_messages, peers=own) for own in members])

    _on_each(leaders, "prepare", [Leader.prepare] * len(leaders))
    tiles = [topology.tiles(topology.groups_on(number)) for number in range(len(nodes))]
    return Controller(executable, Team(leaders, tiles, executable.variables), options, store, notices)


def _peers(plans: Plans, nodes: int) -> list[set[int]]:
    """For each node, those that it ever sends to or receives from."""
    peers: list[set[int]] = [set() for _ in range(nodes)]
    for plan in set(plans.values()):
        for node, relay in plan.relays.items():
            peers[node] |= relay.peers
    return peers


def _link_directly(nodes: Sequence[Node], peers: Sequence[set[int]]) -> LinkError | None:
    leaders = [node.leader for node in nodes]
    answers = _on_each(leaders, "listen", [partial(Leader.listen, address=node.address) for node in nodes])
    endpoints = [answer for answer in answers if isinstance(answer, Endpoint)]
    if len(endpoints) < len(nodes):
        return next(answer for answer in answers if isinstance(answer, LinkError))

    # The secret is new for each set of actors, and reaches them only through Ray's own calls.
    secret = secrets.token_bytes(32)
    wanted: list[Mapping[int, Endpoint]] = [{peer: endpoints[peer] for peer in own} for own in peers]
    problems = _on_each(leaders, "link", [partial(Leader.link, peers=own, secret=secret) for own in wanted])
    return next(filter(None, problems), None)


def _on_each(
    leaders: Sequence[Member[Leader]], name: str, errands: Sequence[Callable[[Leader], Answer]]
) -> list[Answer]:
    calls = [leader.start(name, errand) for leader, errand in zip(leaders, errands, strict=True)]
    return gather(leaders, calls)
