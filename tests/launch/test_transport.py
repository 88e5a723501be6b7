"""The links between leaders, on real sockets of the loopback interface."""

import errno
import os
import socket
import struct
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import numpy as np
import pytest
from harness import examples
from hypothesis import given
from hypothesis import strategies as st

from ipusim.backends.interface import Cancelled
from ipusim.errors import LostError
from ipusim.runtime.exchange import actor_messages, linking
from ipusim.runtime.exchange.actor_messages import Inbox, MessageTransport
from ipusim.runtime.exchange.linking import Endpoint, LinkError, link, listen
from ipusim.runtime.exchange.sockets import SocketTransport
from ipusim.runtime.exchange.transport import Parcel
from ipusim.runtime.members import LocalMember

HERE = "127.0.0.1"
SECRET = b"the secret of this run"
# The sizes of the handshake's three messages.
HELLO, REPLY, PROOF = 21, 48, 32
# Only a test that fails waits for this long.
PATIENCE = 20


class Leaders(ExitStack):
    """Listening leaders, each of which links and waits in a thread. All is closed after the block."""

    def __init__(self, count):
        super().__init__()
        self.threads = self.enter_context(ThreadPoolExecutor(2 * count))
        self.listeners = [self.enter_context(listen(HERE, None)) for _ in range(count)]
        self.ports = [listener.getsockname()[1] for listener in self.listeners]
        self.links = {}

    def link(self, node, peers=None, secret=SECRET, ports=None):
        """Gives the future of that node's transport. `ports` are those that it is told, if they are not the true."""
        peers = peers or set(range(len(self.ports))) - {node}
        endpoints = {peer: Endpoint(HERE, (ports or self.ports)[peer], f"Node {peer}") for peer in peers}

        def transport():
            self.links[node] = link(node, self.listeners[node], endpoints, secret)
            made = SocketTransport(self.links[node])
            self.callback(made.close)
            self.callback(made.cancel)
            return made

        return self.threads.submit(transport)

    def link_all(self):
        return finished([self.link(node) for node in range(len(self.ports))])

    def dial(self, node, content=b""):
        connection = self.enter_context(socket.create_connection((HERE, self.ports[node]), PATIENCE))
        connection.sendall(content)
        return connection

    def wait(self, transport, node, size=8):
        return self.threads.submit(transport.receive, [parcel(node, bytearray(size))])

    def check_swap(self, transports, size=100, cuts=()):
        """Every node sends other bytes to every other. Each parcel lies in several places, divided at the `cuts`."""
        count = len(transports)
        sent = np.frombuffer(np.random.default_rng(size).bytes(count * count * size), np.uint8)
        sent = sent.reshape(count, count, size)
        received = np.zeros_like(sent)

        def swap(node):
            peers = set(range(count)) - {node}
            transports[node].send([parcel(peer, *np.split(sent[node, peer], cuts)) for peer in peers])
            transports[node].receive([parcel(peer, *np.split(received[peer, node], cuts[::2])) for peer in peers])
            transports[node].confirm()

        finished([self.threads.submit(swap, node) for node in range(count)])
        apart = ~np.eye(count, dtype=bool)
        assert np.array_equal(received[apart], sent[apart])


def finished(futures):
    return [future.result(PATIENCE) for future in futures]


def parcel(node, *places):
    return Parcel(node, [memoryview(place) for place in places])


def hello(node=0, purpose=0):
    return struct.pack("<IB16s", node, purpose, os.urandom(16))


def frame(content):
    return struct.pack("<Q", len(content)) + content


def read(connection, size):
    content = b""
    while len(content) < size:
        more = connection.recv(size - len(content))
        assert more
        content += more
    return content


def is_dropped(connection):
    with suppress(ConnectionResetError):
        while connection.recv(4096):
            pass
    return True


def is_refused(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == errno.ECONNREFUSED


@pytest.fixture
def pair():
    with Leaders(2) as leaders:
        yield leaders


@pytest.fixture
def short_linking(monkeypatch):
    monkeypatch.setattr(linking, "LINK_SECONDS", 0.5)


STRAYS = {
    "silent": b"",
    "half a hello": hello()[:9],
    "no proof": hello(),
    "web browser": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "unknown node": hello(node=77) + bytes(PROOF),
    "unknown purpose": hello(purpose=2) + bytes(PROOF),
    "wrong proof": hello() + bytes(PROOF) + frame(bytes(100)),
    "wrong proof for the sentinel": hello(purpose=1) + bytes(PROOF) + frame(bytes(100)),
}


@pytest.mark.parametrize("content", STRAYS.values(), ids=STRAYS)
def test_a_stray_connection_disturbs_nothing_and_is_dropped(pair, content):
    strays = [pair.dial(node, content) for node in (0, 1)]
    pair.dial(1, content).close()
    pair.check_swap(pair.link_all())
    assert all(map(is_dropped, strays))


def test_more_silent_connections_than_are_kept_disturb_nothing(pair, monkeypatch):
    monkeypatch.setattr(linking, "_MAX_STRANGERS", 4)
    strays = [pair.dial(1) for _ in range(30)]
    waiting = pair.link(1)
    assert is_dropped(strays[0]) and not waiting.done()
    pair.check_swap(finished([pair.link(0), waiting]))


def test_a_listeners_own_proof_does_not_pass_for_the_diallers(pair):
    waiting = pair.link(1)
    stray = pair.dial(1, hello())
    stray.sendall(read(stray, REPLY)[-PROOF:] + frame(bytes(100)))
    assert is_dropped(stray)
    pair.check_swap(finished([pair.link(0), waiting]))


def test_a_replayed_handshake_is_refused(pair):
    """A tap between two leaders notes what the dialler says on each connection. The secret is in none of it."""
    with Leaders(2) as earlier, socket.create_server((HERE, 0)) as tap:
        linked = [earlier.link(0, ports={1: tap.getsockname()[1]}), earlier.link(1)]
        heard = []
        for _ in range(2):
            dialler = earlier.enter_context(tap.accept()[0])
            greeting = read(dialler, HELLO)
            listener = earlier.dial(1, greeting)
            reply = read(listener, REPLY)
            dialler.sendall(reply)
            proof = read(dialler, PROOF)
            listener.sendall(proof)
            assert SECRET not in greeting + reply + proof
            heard.append(greeting + proof)
        finished(linked)

    waiting = pair.link(1)
    assert all(is_dropped(pair.dial(1, handshake + frame(bytes(100)))) for handshake in heard)
    pair.check_swap(finished([pair.link(0), waiting]))


def test_a_leader_of_another_run_is_not_let_in(pair, short_linking):
    with Leaders(2) as other:
        intruder = other.link(0, secret=b"another secret", ports=pair.ports)
        waiting = pair.link(1)
        with pytest.raises(LinkError, match=f"at port {pair.ports[1]}: what answers there is not part of this run"):
            intruder.result(PATIENCE)
    with pytest.raises(LinkError, match="no answer"):
        waiting.result(PATIENCE)


def test_the_link_that_failed_is_the_one_that_is_named(short_linking):
    with Leaders(3) as leaders, socket.socket() as deaf:
        deaf.bind((HERE, 0))
        closed_port = deaf.getsockname()[1]
        first = leaders.link(0, ports={1: closed_port, 2: leaders.ports[2]})
        last = leaders.link(2, peers=[0])
        with pytest.raises(LinkError, match=f"at port {closed_port}: connection refused"):
            first.result(PATIENCE)
        last.result(PATIENCE)


def test_a_leader_listens_on_its_address_alone_and_only_until_it_is_linked(pair):
    assert pair.listeners[0].getsockname()[0] == HERE
    pair.link_all()
    assert all(is_refused(HERE, port) for port in pair.ports)


def test_ports_are_taken_from_the_range():
    with listen(HERE, None) as taken:
        first = taken.getsockname()[1]
        last = min(first + 50, 65535)
        with listen(HERE, (first, last)) as listener:
            assert first < listener.getsockname()[1] <= last
        with pytest.raises(LinkError, match=f"any of the ports {first}-{first}: Address already in use"):
            listen(HERE, (first, first))


def test_one_port_serves_runs_in_turn(pair):
    transports = pair.link_all()
    with listen(HERE, (pair.ports[1], pair.ports[1])):
        pair.check_swap(transports)


def test_an_idle_link_is_probed_on_both_its_connections(pair):
    """A firewall forgets a connection that stays silent, and then drops its packets without a word."""
    pair.link_all()
    for each in (pair.links[0][1], pair.links[1][0]):
        for connection in (each.data, each.sentinel):
            assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


@pytest.mark.parametrize("size", [0, 7, 9, 1 << 16])
def test_a_frame_of_the_wrong_length_is_refused_and_overruns_nothing(pair, size):
    sender, receiver = pair.link_all()
    memory = bytearray(24)
    sender.send([parcel(1, b"\xff" * size)])
    with pytest.raises(LostError, match="Node 0 was lost: .* planned length"):
        receiver.receive([parcel(0, memoryview(memory)[8:16])])
    assert not any(memory[:8] + memory[16:])


def test_swaps_far_larger_than_the_kernels_buffers_do_not_deadlock():
    with Leaders(3) as leaders:
        transports = leaders.link_all()
        leaders.check_swap(transports, size=8 << 20, cuts=range(0, 8 << 20, 3001))
        leaders.check_swap(transports)


@examples(20)
@given(st.integers(0, 300_000), st.lists(st.integers(0, 300_000), max_size=6).map(sorted))
def test_parcels_arrive_whole_however_they_are_divided(size, cuts):
    with Leaders(2) as leaders:
        leaders.check_swap(leaders.link_all(), size, cuts)


@pytest.mark.parametrize("last_words", [b"", frame(bytes(8))[:3], frame(bytes(8))[:-1]], ids=len)
def test_a_dead_peer_ends_a_wait(pair, last_words):
    dying, survivor = pair.link_all()
    waiting = pair.wait(survivor, 0)
    pair.links[0][1].data.sendall(last_words)
    time.sleep(0.02)
    dying.close()
    with pytest.raises(LostError, match="Node 0 was lost"):
        waiting.result(PATIENCE)


def test_a_failed_sentinel_ends_a_send_that_nobody_reads(pair):
    _, survivor = pair.link_all()
    survivor.send([parcel(0, bytes(32 << 20))])
    waiting = pair.threads.submit(survivor.receive, [])
    pair.links[0][1].sentinel.close()
    with pytest.raises(LostError, match="Node 0 was lost: .* network between the nodes is cut"):
        waiting.result(PATIENCE)


def by_messages(count):
    members = {node: LocalMember(f"Node {node}") for node in range(count)}
    inboxes = [Inbox() for _ in members]
    for member, inbox in zip(members.values(), inboxes, strict=True):
        member.become(lambda inbox=inbox: SimpleNamespace(inbox=inbox))
    return [MessageTransport(node, inboxes[node], members) for node in members]


@pytest.mark.parametrize("path", ["sockets", "messages"])
def test_cancelling_ends_a_wait_and_all_later_ones(pair, path):
    transports = pair.link_all() if path == "sockets" else by_messages(2)
    pair.check_swap(transports, cuts=[10, 10, 70])
    waiting = pair.wait(transports[1], 0)
    time.sleep(0.02)
    assert not waiting.done()
    transports[1].cancel()
    for wait in (waiting, pair.wait(transports[1], 0)):
        with pytest.raises(Cancelled):
            wait.result(PATIENCE)


def test_a_message_that_never_arrives_is_a_loss(monkeypatch):
    monkeypatch.setattr(actor_messages, "SILENCE_SECONDS", 0.05)
    unreachable = SimpleNamespace(label="Node 1", signal=lambda errand: Future())
    transport = MessageTransport(0, Inbox(), {1: unreachable})
    transport.send([parcel(1, bytes(8))])
    with pytest.raises(LostError, match="Node 1 was lost: messages from other nodes do not reach it"):
        transport.confirm()
