"""How tiles are shared out among groups and nodes changes no result, and messages between nodes stay few."""

import pickle
import socket
from collections import Counter

import numpy as np
import pytest
from busy import TILES, assert_same_result, busy_program, printed
from harness import examples
from hypothesis import example, given
from hypothesis import strategies as st
from threaded import threaded_nodes

import ipusim as ipu
from ipusim.compiler import compile_graph
from ipusim.runtime.exchange.plans import plan_exchanges
from ipusim.runtime.exchange.relays import Message, schedule
from ipusim.runtime.shares import Share
from ipusim.runtime.topology import Topology, alone
from ipusim.solvers import Poisson, build_program


def check_busy_program(groups_per_node, **options):
    """Gives the notices."""
    one, spread = busy_program(3), busy_program(3)
    with printed() as expected_lines:
        expected = ipu.run(one.program, one.inputs)
    with printed() as lines, threaded_nodes(groups_per_node):
        assert_same_result(ipu.run(spread.program, spread.inputs, **options), expected)
    notices = [line for line in lines if line.startswith("Warning")]
    assert [line for line in lines if line not in notices] == expected_lines
    return notices


@examples(5)
@given(st.lists(st.integers(1, 4), min_size=1, max_size=7).filter(lambda counts: sum(counts) <= TILES))
@example([1] * 11)
@example([3, 1, 4, 2, 2])
@example([5])
def test_every_topology_gives_the_same_run(groups_per_node):
    assert check_busy_program(groups_per_node) == []


def test_nodes_that_cannot_connect_go_on_with_messages_and_say_so():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        (notice,) = check_busy_program([2, 1, 2], ports=(port, port))
    assert f"cannot listen on any of the ports {port}-{port}" in notice and "Ray messages" in notice


@examples(6)
@given(st.integers(0, 1000), st.sampled_from([[1] * 12, [2] * 6, [1, 3, 1, 1, 2, 1, 1, 1, 1]]))
def test_a_shuffle_of_mixed_types_beside_a_broadcast_arrives(seed, groups_per_node):
    """Every node has a small message for every other, so most are forwarded."""
    rng = np.random.default_rng(seed)
    arrays = [rng.integers(0, 100, 300).astype(kind) for kind in (np.uint8, np.float64, np.int16, np.float32)]
    with ipu.Program(12) as program:
        owners = ipu.by_owner(rng.integers(0, 12, 300))
        tensors = [ipu.tensor(array) for array in arrays]
        moved = [tensor.remap(ipu.replicated() if number == 2 else owners) for number, tensor in enumerate(tensors)]
        for number, tensor in enumerate(moved):
            ipu.output(str(number), tensor)
    with threaded_nodes(groups_per_node):
        result = ipu.run(program)
    for number, array in enumerate(arrays):
        np.testing.assert_array_equal(result[str(number)], array)


def most_messages(build, nodes, ipus, groups_per_node=2):
    """The most messages that any node sends or receives in one exchange."""
    with ipu.Program(ipus, ipu.Machine.load(tiles_per_ipu=1)) as program:
        ipu.output("y", build(ipu.tensor(np.arange(4 * ipus, dtype=np.float32))))
    topology = Topology.even(ipus, tuple(np.repeat(range(nodes), groups_per_node).tolist()))
    plans = plan_exchanges(compile_graph(program._graph), topology)
    relays = [relay for plan in plans.values() for relay in plan.relays.values()]
    sent = [sum(len(each.sends) for each in relay.rounds) for relay in relays]
    received = [sum(len(each.receives) for each in relay.rounds) for relay in relays]
    return max(sent + received)


def test_messages_go_by_neighbouring_nodes_and_not_by_groups():
    assert most_messages(lambda x: x[:-2] + x[2:] + x[1:-1], 8, 16) <= 2


@pytest.mark.parametrize(
    ("build", "extra"),
    [
        (lambda x: x - x.sum(), 0),
        (lambda x: x - x[37], 0),
        (lambda x: x.remap(ipu.replicated()), 0),
        (lambda x: x.remap(ipu.by_owner(np.zeros(512, int))), 0),
        (lambda x: x[1:] + x[:-1] + x[300], 1),
    ],
    ids=["sum", "broadcast", "all-gather", "gather", "halo beside a broadcast"],
)
def test_collectives_take_log_n_messages(build, extra):
    assert most_messages(build, 32, 128, 4) <= 5 + extra


@examples(30)
@given(st.data())
def test_any_schedule_delivers_every_byte(data):
    nodes = data.draw(st.integers(1, 20))
    rng = np.random.default_rng(data.draw(st.integers(0, 1000)))
    parts = (rng.integers(0, 3, nodes) * data.draw(st.sampled_from([0, 8]))).tolist()
    density = data.draw(st.sampled_from([0, 0.2, 1]))
    pairs = [(a, b) for a in range(nodes) for b in range(nodes) if a != b and rng.random() < density]
    messages = [Message(a, b, int(rng.choice([8, 24, 5000]))) for a, b in pairs]
    timetable = schedule(messages, parts)
    relays = timetable.relays
    buffers = {node: {name: rng.integers(0, 256, size) for name, size in relays[node].used.items()} for node in relays}

    def view(node, span):
        return buffers[node][span.buffer][span.start : span.start + span.size]

    for node, relay in relays.items():
        view(node, relay.own_part)[:] = buffers[node]["outgoing"][: parts[node]]
    # Each node runs its rounds in order, and can end one only when all its messages have been sent.
    queues, done, sent = {pair: [] for pair in np.ndindex(nodes, nodes)}, Counter(), set()
    while any(done[node] < len(relay.rounds) for node, relay in relays.items()):
        before = done.total(), len(sent)
        for node, relay in relays.items():
            for each in relay.rounds[done[node] :][:1]:
                if (node, done[node]) not in sent:
                    sent.add((node, done[node]))
                    for peer, spans in each.sends.items():
                        queues[node, peer].append([view(node, span).copy() for span in spans])
                if all(queues[peer, node] for peer in each.receives):
                    for peer, spans in each.receives.items():
                        for span, content in zip(spans, queues[peer, node].pop(0), strict=True):
                            view(node, span)[:] = content
                    done[node] += 1
        assert (done.total(), len(sent)) != before, "deadlock"

    for message, start, end in zip(messages, timetable.departures, timetable.arrivals, strict=True):
        expected = buffers[message.sender]["outgoing"][start:][: message.size]
        np.testing.assert_array_equal(buffers[message.receiver]["incoming"][end:][: message.size], expected)
    if any(parts):
        whole = np.concatenate([buffers[node]["outgoing"][: parts[node]] for node in range(nodes)])
        for node in range(nodes):
            np.testing.assert_array_equal(buffers[node]["incoming"][: len(whole)], whole)


def test_a_groups_share_does_not_grow_with_the_rest_of_the_machine():
    def bytes_for_first_group(ipus):
        program = build_program(Poisson(32, 32, 23 * ipus), config="mpir", tiles=1472 * ipus)
        topology = Topology.even(program.tiles, tuple(range(ipus)))
        return len(pickle.dumps(Share.whole(compile_graph(program._graph), topology).within(alone(0))))

    assert bytes_for_first_group(16) < 1.5 * bytes_for_first_group(2)
