"""The messages that the leaders of nodes send each other in one exchange, round by round.

A node has two buffers. Its groups pack all that leaves them into `outgoing`, and unpack from `incoming`. In between,
its leader runs the rounds: in each, it sends all its messages before it waits for any. Data travels in three ways.

- **Directly**, in round 0. This is how halos go.
- **To everyone**, as the result of a reduction does. In round k, node n passes all the parts that it has to node
  n + 2^k, so all N nodes have all parts after ceil(log2 N) rounds (Bruck et al., IEEE TPDS 8(11), 1997).
- **Forwarded**, if a message is small and one of its ends has very many. It moves on by 2^k nodes in round k if bit k
  of its distance is set: from node 1 to node 6, the distance is 101 in binary, so it passes through node 2.

The last two use the same pairs of nodes, so together they add one message to each round.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal, NamedTuple

# Copying a message of this size takes about as long as the system call that would send it on its own.
MAX_FORWARDED_BYTES = 4096

Buffer = Literal["outgoing", "incoming"]


class Span(NamedTuple):
    """A run of bytes in one of a node's buffers."""

    buffer: Buffer
    start: int
    size: int


class Message(NamedTuple):
    """All the bytes that go from one node to one other."""

    sender: int
    receiver: int
    size: int


@dataclass
class Round:
    """For each other node, the spans that are sent to it back to back, and those that come from it."""

    sends: dict[int, list[Span]] = field(default_factory=dict)
    receives: dict[int, list[Span]] = field(default_factory=dict)


@dataclass
class Relay:
    """One node's work in an exchange. `used` gives the bytes that it needs in each buffer.

    What the node gives to everyone is at the start of `outgoing`. It is first copied to `own_part`, since `incoming`
    starts with the parts of all nodes in turn.
    """

    own_part: Span
    used: dict[Buffer, int]
    rounds: list[Round]

    @property
    def peers(self) -> set[int]:
        return {node for each in self.rounds for node in (*each.sends, *each.receives)}

    def reserve(self, buffer: Buffer, size: int) -> Span:
        span = Span(buffer, self.used[buffer], size)
        self.used[buffer] += size
        return span


@dataclass(frozen=True)
class Schedule:
    """The relays of the nodes that take part, and for each message the byte where it is packed and where it arrives."""

    relays: dict[int, Relay]
    departures: list[int]
    arrivals: list[int]


def schedule(messages: Sequence[Message], parts: Sequence[int]) -> Schedule:
    """The rounds for these messages, and for `parts[n]` bytes that go from each node n to everyone."""
    nodes = len(parts)
    round_count = (nodes - 1).bit_length()
    edges = [0, *accumulate(parts)]
    relays = [
        Relay(
            own_part=Span("incoming", edges[node], parts[node]),
            used={"outgoing": parts[node], "incoming": edges[-1]},
            rounds=[Round() for _ in range(round_count)],
        )
        for node in range(nodes)
    ]
    if edges[-1]:
        _pass_to_everyone(relays, edges)

    sent = Counter(message.sender for message in messages)
    received = Counter(message.receiver for message in messages)
    departures = []
    arrivals = []
    for message in messages:
        crowded = max(sent[message.sender], received[message.receiver]) > _most_direct(round_count)
        span = relays[message.sender].reserve("outgoing", message.size)
        departures.append(span.start)
        if crowded and message.size <= MAX_FORWARDED_BYTES:
            arrival = _forward(relays, message, span)
        else:
            arrival = _hop(relays, 0, message.sender, message.receiver, span)
        arrivals.append(arrival.start)

    for relay in relays:
        relay.rounds = [each for each in relay.rounds if each.sends or each.receives]
    busy = {node: relay for node, relay in enumerate(relays) if any(relay.used.values())}
    return Schedule(busy, departures, arrivals)


def _most_direct(round_count: int) -> int:
    """Up to this many messages, a node loses less by handling each than all nodes would by waiting for the rounds."""
    return max(6, round_count + 1)


def _pass_to_everyone(relays: list[Relay], edges: list[int]) -> None:
    nodes = len(relays)
    for sender, relay in enumerate(relays):
        for number, each in enumerate(relay.rounds):
            distance = 1 << number
            receiver = (sender + distance) % nodes
            # The sender has its own part and those just before it. In the last round, the receiver may lack fewer.
            count = min(distance, nodes - distance)
            spans = _parts_ending_with(sender, count, edges)
            if spans:
                each.sends[receiver] = list(spans)
                relays[receiver].rounds[number].receives[sender] = list(spans)


def _parts_ending_with(last: int, count: int, edges: list[int]) -> list[Span]:
    """The parts of `count` nodes up to `last`, which wrap around: of 8 nodes, 3 up to node 1 are 7, 0 and 1."""
    nodes = len(edges) - 1
    first = last + 1 - count
    runs = [(first, last + 1)] if first >= 0 else [(nodes + first, nodes), (0, last + 1)]
    spans = [Span("incoming", edges[start], edges[stop] - edges[start]) for start, stop in runs]
    return [span for span in spans if span.size]


def _forward(relays: list[Relay], message: Message, span: Span) -> Span:
    nodes = len(relays)
    distance = (message.receiver - message.sender) % nodes
    holder = message.sender
    for number in range(distance.bit_length()):
        if distance >> number & 1:
            next_holder = (holder + (1 << number)) % nodes
            span = _hop(relays, number, holder, next_holder, span)
            holder = next_holder
    return span


def _hop(relays: list[Relay], number: int, sender: int, receiver: int, span: Span) -> Span:
    """Add a span to what passes between two nodes in round `number`, and give the place where it arrives."""
    arrival = relays[receiver].reserve("incoming", span.size)
    relays[sender].rounds[number].sends.setdefault(receiver, []).append(span)
    relays[receiver].rounds[number].receives.setdefault(sender, []).append(arrival)
    return arrival
