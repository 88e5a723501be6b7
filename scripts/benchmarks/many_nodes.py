"""An estimate of an iteration's time on many nodes, from its real exchange plans and the measured cost of each part."""

from dataclasses import dataclass

import numpy as np
from measuring import ilu_bicgstab

from ipusim.compiler import compile_graph
from ipusim.compiler.executable import Executable, Jump, Superstep
from ipusim.runtime.exchange.plans import Plan, plan_exchanges
from ipusim.runtime.exchange.relays import Span
from ipusim.runtime.topology import Topology
from ipusim.solvers import Poisson, build_program

GROUPS_PER_NODE = 16
TILES_PER_IPU = 1472
# Each IPU has a cube of the grid with this side, which nearly fills its memory.
SIDE = 180
_VALUE_BYTES = 4


@dataclass(frozen=True)
class Costs:
    """Measured seconds.

    `within` and `across` are whole supersteps in which two groups swap a number, on one node and on two. `mailbox` is
    one hand-over between cores, and `message` one round between leaders. Each further `byte` costs a leader that much,
    and the groups that pack and unpack it `packed_byte`.
    """

    within: float
    across: float
    mailbox: float
    message: float
    byte: float
    packed_byte: float


@dataclass(frozen=True)
class Network:
    """What the wires add to the measured costs. A node sends at `bytes_per_second` in all."""

    name: str
    latency: float
    bytes_per_second: float


class LargeRun:
    """ILU(0) BiCGStab on 3D Poisson, compiled and planned for a block of nodes with one IPU each."""

    def __init__(self, block: tuple[int, int, int]) -> None:
        self.nodes = int(np.prod(block))
        grid = Poisson(*(SIDE * count for count in block))
        program = build_program(grid, config=ilu_bicgstab(100), tiles=self.nodes * TILES_PER_IPU)
        self.executable = compile_graph(program._graph)
        node_of_group = np.repeat(range(self.nodes), GROUPS_PER_NODE)
        self.topology = Topology.even(self.executable.tiles, tuple(node_of_group.tolist()))
        self.steps = _iteration(self.executable)
        plans = plan_exchanges(self.executable, self.topology)
        self._plans = [plans[step] for step in self.steps if step in plans]

    def computing(self, row_seconds: float) -> float:
        return SIDE**3 / GROUPS_PER_NODE * row_seconds

    def exchanging(self, costs: Costs, network: Network) -> float:
        """Nothing overlaps: each exchange begins when the slowest node has ended the one before."""
        return sum(self._within_nodes(plan, costs) + self._between_nodes(plan, costs, network) for plan in self._plans)

    def _within_nodes(self, plan: Plan, costs: Costs) -> float:
        """The superstep's own cost, and the busiest group's mail and packing. A leader waits for each of its groups."""
        superstep = max(costs.within, costs.across - costs.message) if plan.relays else costs.within
        hand_overs = np.bincount(plan.mail.rows[:, 0]).max(initial=0) + GROUPS_PER_NODE * bool(plan.relays)
        lengths = plan.leaving.rows[:, -1]
        packed = np.bincount(plan.leaving.groups, lengths).max(initial=0) * _VALUE_BYTES
        return superstep + hand_overs * costs.mailbox + packed * costs.packed_byte

    def _between_nodes(self, plan: Plan, costs: Costs, network: Network) -> float:
        """Plays the rounds through, with a clock for each node.

        A round costs a node as much as swapping its messages one after the other, whether it sends or receives them.
        What it sends arrives after that and the network's time, and the next round waits for the arrivals.
        """
        clocks = dict.fromkeys(plan.relays, 0.0)
        rounds_left = {node: list(relay.rounds) for node, relay in plan.relays.items()}
        on_the_way: dict[tuple[int, int], list[float]] = {}
        has_sent: set[int] = set()
        while any(rounds_left.values()):
            for node in [node for node, rounds in rounds_left.items() if rounds]:
                now = rounds_left[node][0]
                if node not in has_sent:
                    has_sent.add(node)
                    arrival = clocks[node] + _handling(now.sends, costs) + _wire(now.sends, network)
                    for receiver in now.sends:
                        on_the_way.setdefault((node, receiver), []).append(arrival)
                if all(on_the_way.get((sender, node)) for sender in now.receives):
                    arrivals = [on_the_way[sender, node].pop(0) for sender in now.receives]
                    busy = max(_handling(now.sends, costs), _handling(now.receives, costs))
                    clocks[node] = max([clocks[node] + busy, *arrivals])
                    has_sent.remove(node)
                    del rounds_left[node][0]
        return max(clocks.values(), default=0)


def _size(messages: dict[int, list[Span]]) -> int:
    return sum(span.size for spans in messages.values() for span in spans)


def _handling(messages: dict[int, list[Span]], costs: Costs) -> float:
    return len(messages) * costs.message + _size(messages) * costs.byte


def _wire(messages: dict[int, list[Span]], network: Network) -> float:
    return network.latency + _size(messages) / network.bytes_per_second


def _iteration(executable: Executable) -> list[int]:
    """The supersteps of the loop that ends first, which is the innermost."""
    steps = executable.steps
    end, jump = next((at, step) for at, step in enumerate(steps) if isinstance(step, Jump) and step.target < at)
    return [at for at in range(jump.target, end) if isinstance(steps[at], Superstep)]
