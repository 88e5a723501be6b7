"""The places where the parts of a run live, and how one part waits for others without ever hanging.

A member holds one object: the controller, a leader or a tile group. Others send it errands, which are functions of
that object. On Ray a member is an actor. In process it is a thread, so the same code runs in both.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Generic, Protocol, TypeVar

from ipusim.errors import LostError

# Ray itself takes over a minute to give up on a node that has fallen silent.
SILENCE_SECONDS = 15
# A new process has to load Python and ipusim first, perhaps from a slow shared disk.
START_SECONDS = 120
_TICK_SECONDS = 1.0

Held = TypeVar("Held")
Held_co = TypeVar("Held_co", covariant=True)
Answer = TypeVar("Answer")


class Member(Protocol[Held_co]):
    """A place that holds an object. `label` names it in errors. Each call's `name` is what the dashboard shows.

    A call on a member that has died fails with `LostError`.
    """

    @property
    def label(self) -> str: ...

    def become(self, make: Callable[[], object]) -> Future[None]:
        """Make the object there."""

    def ask(self, name: str, errand: Callable[[Held_co], Answer]) -> Future[Answer]:
        """Run an errand that waits for no other member, after those before it. In process, the caller runs it."""

    def start(self, name: str, errand: Callable[[Held_co], Answer]) -> Future[Answer]:
        """Like `ask`, but the caller always goes on meanwhile."""

    def signal(self, errand: Callable[[Held_co], Answer]) -> Future[Answer]:
        """Run a short errand at once, beside whatever is running."""

    def ping(self) -> Future[None]:
        """Answer at once, even before there is an object."""


class LocalMember(Generic[Held]):
    """A member in this process."""

    _held: Held

    def __init__(self, label: str) -> None:
        self.label = label
        # Python handles Ctrl-C only in a main thread that is not inside native code, so long errands run in another.
        # They are kept by process, since a forked child has none of its parent's threads.
        self._threads: defaultdict[int, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(1, "ipusim tiles"))

    def become(self, make: Callable[[], object]) -> Future[None]:
        return _now(lambda: setattr(self, "_held", make()))

    def ask(self, name: str, errand: Callable[[Held], Answer]) -> Future[Answer]:
        return _now(lambda: errand(self._held))

    def start(self, name: str, errand: Callable[[Held], Answer]) -> Future[Answer]:
        return self._threads[os.getpid()].submit(errand, self._held)

    def signal(self, errand: Callable[[Held], Answer]) -> Future[Answer]:
        return _now(lambda: errand(self._held))

    def ping(self) -> Future[None]:
        return _now(lambda: None)

    def close(self) -> None:
        """Wait for what was started, which must have been told to stop."""
        self._threads[os.getpid()].shutdown()


def _now(errand: Callable[[], Answer]) -> Future[Answer]:
    future: Future[Answer] = Future()
    future.set_result(errand())
    return future


def gather(
    members: Sequence[Member[object]], calls: Sequence[Future[Answer]], patience: int = SILENCE_SECONDS
) -> list[Answer]:
    """The answers to a call on each member. The first failure is raised at once, since the rest may wait for it."""
    for _ in watch(members, calls, patience):
        pass
    return [call.result() for call in calls]


def watch(
    members: Sequence[Member[object]],
    calls: Sequence[Future[Answer]],
    patience: int = SILENCE_SECONDS,
    alarm: float | None = None,
) -> Iterator[list[Answer]]:
    """Yields the new answers whenever some come, and no answers each second and at the time `alarm`.

    Members that are still busy are pinged. One that leaves a ping unanswered for `patience` seconds is lost.
    """
    pending = dict(zip(calls, members, strict=True))
    # `concurrent.futures.wait` would go through all the calls again for each answer.
    ended: SimpleQueue[Future[Answer]] = SimpleQueue()
    for call in calls:
        call.add_done_callback(ended.put)
    pulses = _Pulses(patience)
    tick = time.monotonic() + _TICK_SECONDS
    while pending:
        wake = tick if alarm is None else min(tick, alarm)
        done = _take_all(ended, max(wake - time.monotonic(), 0))
        if wake == alarm and not done:
            alarm = None
        for call in done:
            del pending[call]
        yield [call.result() for call in done]
        if time.monotonic() >= tick:
            pulses.take(list(pending.values()))
            tick = time.monotonic() + _TICK_SECONDS


def _take_all(ended: SimpleQueue[Future[Answer]], seconds: float) -> list[Future[Answer]]:
    """All that is in the queue, after waiting for at most this long for the first."""
    taken = []
    with suppress(Empty):
        taken.append(ended.get(timeout=seconds))
    while not ended.empty():
        taken.append(ended.get())
    return taken


class _Pulses:
    """Pings and their ages. An age counts ticks, not time, so that a stall of the watcher is not blamed on others."""

    def __init__(self, patience: int) -> None:
        self._patience = patience
        self._pings: dict[Member[object], tuple[Future[None], int]] = {}

    def take(self, members: Sequence[Member[object]]) -> None:
        for member in members:
            ping, age = self._pings.get(member, (None, 0))
            if ping is None or (ping.done() and ping.exception() is None):
                self._pings[member] = member.ping(), 0
            elif age + 1 < self._patience:
                # A ping that has failed, as on a refused connection, is no sign of life, and is sent again.
                self._pings[member] = member.ping() if ping.done() else ping, age + 1
            else:
                raise LostError(f"{member.label} was lost: it has not answered for {self._patience} s.")
