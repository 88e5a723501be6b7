"""Connects the leaders that exchange data, and makes each prove that it belongs to the run.

Every leader listens, and dials those of its peers that have higher numbers. The handshake has three messages of fixed
sizes, and the run's secret is in none of them:

    dialler  -> listener    the dialler's node, which of a link's two connections this is, and a random challenge
    listener -> dialler     its own challenge, and an HMAC of all that so far
    dialler  -> listener    another HMAC of the same

Each connection is handled on its own and under a time limit, so a stray one holds nothing up. A leader stops listening
as soon as all its peers are there.
"""

import asyncio
import hmac
import secrets
import socket
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from ipusim.runtime.exchange.sockets import Link

LINK_SECONDS = 10
_CHALLENGE_BYTES = 16
_PROOF_BYTES = 32
_HELLO = struct.Struct(f"<IB{_CHALLENGE_BYTES}s")
_DATA, _SENTINEL = _PURPOSES = range(2)
# Beyond this many unproven connections, the oldest is dropped, so that strays cannot use up the process's files.
_MAX_STRANGERS = 256
# A cut path shows after 3 s of silence and 4 probes at intervals of 3 s: as soon as a silent group does.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 3, "TCP_KEEPALIVE": 3, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 4}


class LinkError(Exception):
    """Some leaders cannot reach each other directly. The run can do without."""


@dataclass(frozen=True)
class Endpoint:
    """Where a leader listens, and what it is called in errors."""

    address: str
    port: int
    label: str


def listen(address: str, ports: tuple[int, int] | None) -> socket.socket:
    """A socket that listens on this address alone, at the first free one of the `ports`, or at any."""
    first, last = ports or (0, 0)
    problem = ""
    for port in range(first, last + 1):
        try:
            family = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0][0]
            return socket.create_server((address, port), family=family, backlog=socket.SOMAXCONN)
        except OSError as error:
            problem = str(error.strerror).partition(" (")[0]
    where = f"any of the ports {first}-{last}" if ports else "any port"
    raise LinkError(f"{address} cannot listen on {where}: {problem}")


def link(node: int, listener: socket.socket, peers: Mapping[int, Endpoint], secret: bytes) -> dict[int, Link]:
    """The links from `node` to all its `peers`. The listener is closed afterwards."""
    with listener:
        return asyncio.run(_Linker(node, listener, peers, secret).link_all())


class _Linker:
    def __init__(self, node: int, listener: socket.socket, peers: Mapping[int, Endpoint], secret: bytes) -> None:
        self._node = node
        self._listener = listener
        self._peers = peers
        self._secret = secret
        self._proven: dict[tuple[int, int], socket.socket] = {}
        self._problems: dict[int, str] = {}
        self._complete = asyncio.Event()

    async def link_all(self) -> dict[int, Link]:
        tasks = [asyncio.create_task(self._accept_all())]
        for peer in self._peers:
            if peer > self._node:
                tasks += [asyncio.create_task(self._dial(peer, purpose)) for purpose in _PURPOSES]
        if self._peers:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._complete.wait(), LINK_SECONDS)
        for task in tasks:
            task.cancel()
        self._check_complete()
        return {
            peer: Link(endpoint.label, self._proven[peer, _DATA], self._proven[peer, _SENTINEL])
            for peer, endpoint in self._peers.items()
        }

    def _check_complete(self) -> None:
        missing = [peer for peer in self._peers for purpose in _PURPOSES if (peer, purpose) not in self._proven]
        if not missing:
            return
        for connection in self._proven.values():
            connection.close()
        # A peer that this node dialled says more, above all one that gave an error.
        peer = max(self._problems or missing)
        here, port = self._listener.getsockname()[:2]
        there = self._peers[peer]
        problem = self._problems.get(peer, f"no answer in {LINK_SECONDS} s")
        if peer > self._node:
            raise LinkError(f"{here} cannot reach {there.address} at port {there.port}: {problem}")
        raise LinkError(f"{there.address} cannot reach {here} at port {port}: {problem}")

    async def _accept_all(self) -> None:
        self._listener.setblocking(False)
        strangers: list[asyncio.Task[None]] = []
        while True:
            with suppress(ConnectionError):
                connection, _ = await asyncio.get_running_loop().sock_accept(self._listener)
                strangers = [task for task in strangers if not task.done()]
                if len(strangers) >= _MAX_STRANGERS + len(_PURPOSES) * len(self._peers):
                    strangers.pop(0).cancel()
                strangers.append(asyncio.create_task(self._answer(connection)))
            # Accepting gives no other task a turn for as long as more connections are queued.
            await asyncio.sleep(0)

    async def _answer(self, connection: socket.socket) -> None:
        try:
            hello = await _read(connection, _HELLO.size)
            peer, purpose, _ = _HELLO.unpack(hello)
            if peer not in self._peers or peer > self._node or purpose not in _PURPOSES:
                return
            challenge = secrets.token_bytes(_CHALLENGE_BYTES)
            await _write(connection, challenge + self._proof(b"listener", self._node, hello, challenge))
            proof = await _read(connection, _PROOF_BYTES)
            if hmac.compare_digest(proof, self._proof(b"dialler", self._node, hello, challenge)):
                self._keep(peer, purpose, connection)
        except OSError:
            pass  # A stray connection may end in any way.
        finally:
            self._close_unless_kept(connection)

    async def _dial(self, peer: int, purpose: int) -> None:
        endpoint = self._peers[peer]
        connection = socket.socket(self._listener.family)
        connection.setblocking(False)
        try:
            await asyncio.get_running_loop().sock_connect(connection, (endpoint.address, endpoint.port))
            hello = _HELLO.pack(self._node, purpose, secrets.token_bytes(_CHALLENGE_BYTES))
            await _write(connection, hello)
            challenge = await _read(connection, _CHALLENGE_BYTES)
            proof = await _read(connection, _PROOF_BYTES)
            if not hmac.compare_digest(proof, self._proof(b"listener", peer, hello, challenge)):
                raise ConnectionError("what answers there is not part of this run")
            await _write(connection, self._proof(b"dialler", peer, hello, challenge))
            self._keep(peer, purpose, connection)
        except OSError as error:
            # The other links are still made: their peers would otherwise report a fault that is not theirs.
            self._problems[peer] = "connection refused" if isinstance(error, ConnectionRefusedError) else str(error)
        finally:
            self._close_unless_kept(connection)

    def _proof(self, role: bytes, listening_node: int, hello: bytes, challenge: bytes) -> bytes:
        """The role and both nodes are in it, so that it proves nothing on any other connection."""
        return hmac.digest(self._secret, role + listening_node.to_bytes(4) + hello + challenge, "sha256")

    def _keep(self, peer: int, purpose: int, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # On the data connection, the probes keep a firewall from forgetting it while the run is paused.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE.items():
            if hasattr(socket, name):  # Linux and macOS name the first differently.
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        self._proven.setdefault((peer, purpose), connection)
        if len(self._proven) == len(_PURPOSES) * len(self._peers):
            self._complete.set()

    def _close_unless_kept(self, connection: socket.socket) -> None:
        if connection not in self._proven.values():
            connection.close()


async def _read(connection: socket.socket, size: int) -> bytes:
    """Exactly `size` bytes, so that none of the frames that follow the handshake is taken."""
    content = b""
    while len(content) < size:
        more = await asyncio.get_running_loop().sock_recv(connection, size - len(content))
        if not more:
            raise ConnectionError("the connection was closed")
        content += more
    return content


async def _write(connection: socket.socket, content: bytes) -> None:
    await asyncio.get_running_loop().sock_sendall(connection, content)
