"""Independent pieces of work as Ray tasks, one CPU each, spread over the nodes."""

import logging
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from ipusim.cluster.startup import connect
from ipusim.errors import InputError, RunError

if TYPE_CHECKING:
    from ray import ObjectRefGenerator

DEFAULT_WAIT_SECONDS = 10
# A task that has been given a CPU looks like a waiting one until its process has started.
_START_SECONDS = 20
_NOTICE_SECONDS = 3

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CarriedFile:
    """A file that travels with a task, since the task's node may not have it."""

    path: Path
    content: bytes

    @classmethod
    def read(cls, path: str | Path) -> Self:
        place = Path(path).expanduser().absolute()
        try:
            return cls(place, place.read_bytes())
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}.") from None

    @contextmanager
    def here(self) -> Iterator[Path]:
        """Gives the original if this node has it, and otherwise a temporary copy of the same name."""
        is_here = False
        with suppress(OSError):
            is_here = self.path.read_bytes() == self.content
        if is_here:
            yield self.path
            return
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, self.path.name)
            copy.write_bytes(self.content)
            yield copy


def each_in_parallel(
    function: Callable[[Shared, Item], Outcome],
    shared: Shared,
    items: Sequence[Item],
    names: Sequence[str],
    address: str | None = None,
    at_once: int | None = None,
    wait: float | None = None,
) -> Iterator[tuple[int, Outcome | RunError]]:
    """Yields each item's number with `function(shared, item)`, as they finish; or with a `RunError` if it was lost.

    Once no task has had a CPU for `wait` seconds, the items that are left count as lost. If none ever had one, that
    error is raised instead. Until then the tasks stay in Ray's queue, where an autoscaler sees them.
    """
    patience = DEFAULT_WAIT_SECONDS if wait is None else wait
    connection = connect(address)
    try:
        batch = _Batch(function, shared, items, names, at_once or len(items))
        try:
            yield from _outcomes(batch, patience)
        finally:
            batch.cancel()
    finally:
        connection.release()


class _Batch(Generic[Shared, Item, Outcome]):
    """The tasks for a list of items. Each is a stream of two messages: that it has started, and its outcome."""

    def __init__(
        self,
        function: Callable[[Shared, Item], Outcome],
        shared: Shared,
        items: Sequence[Item],
        names: Sequence[str],
        at_once: int,
    ) -> None:
        import ray

        # Defined here, and given its arguments by reference, it can announce itself before anything slow is imported.
        def announced(references: list[Any]) -> Iterator[object]:
            yield None
            (work, common), item = ray.get(references)
            yield work(common, item)

        self._task = ray.remote(num_cpus=1, max_retries=0, scheduling_strategy="SPREAD")(announced)
        self._common = ray.put((function, shared))
        self._items = items
        self._names = names
        self._at_once = at_once
        self._unsent = deque(range(len(items)))
        self._sent: dict[ObjectRefGenerator, int] = {}
        self.started: set[int] = set()

    @property
    def unfinished(self) -> list[int]:
        return [*self._sent.values(), *self._unsent]

    @property
    def is_running(self) -> bool:
        return not self.started.isdisjoint(self._sent.values())

    def poll(self, seconds: float) -> Iterator[tuple[int, Outcome | RunError]]:
        """Send the tasks for which there is room, wait for a message, and yield the outcome in it, if any."""
        import ray

        while self._unsent and len(self._sent) < self._at_once:
            number = self._unsent.popleft()
            references = [self._common, ray.put(self._items[number])]
            self._sent[self._task.options(name=self._names[number]).remote(references)] = number
        ready: list[Any] = ray.wait(list(self._sent), timeout=seconds)[0]
        for stream in ready:
            number = self._sent[stream]
            is_outcome = number in self.started
            self.started.add(number)
            try:
                message = ray.get(next(stream))
            except ray.exceptions.RayTaskError:
                raise
            except ray.exceptions.RayError as error:
                is_outcome = True
                kind = type(error).__name__
                message = RunError(f"Its process was lost ({kind}). If memory ran out, run fewer at once.")
            if is_outcome:
                del self._sent[stream]
                yield number, message

    def cancel(self) -> None:
        import ray

        for stream in self._sent:
            ray.cancel(stream, force=True)


def _outcomes(batch: _Batch[Shared, Item, Outcome], patience: float) -> Iterator[tuple[int, Outcome | RunError]]:
    """Follow a batch to its end. Ray itself would keep tasks that get no CPU in its queue for ever."""
    import ray

    idle_since = time.monotonic()
    told = False
    while batch.unfinished:
        was_running = batch.is_running
        yield from batch.poll(0.5)
        if was_running or batch.is_running:
            idle_since = time.monotonic()
            continue
        idle = time.monotonic() - idle_since
        cpus = ray.cluster_resources().get("CPU", 0)
        shortage = f"None of the cluster's {cpus:g} CPUs is free" if cpus else "The cluster has no node with a CPU"
        if idle > patience + (_START_SECONDS if cpus else 0):
            error = RunError(f"{shortage}. Add nodes, try again later, or queue for longer with --wait SECONDS.")
            if not batch.started:
                raise error
            yield from ((number, error) for number in batch.unfinished)
            return
        if not told and patience > DEFAULT_WAIT_SECONDS and idle > (_START_SECONDS if cpus else _NOTICE_SECONDS):
            _log.warning(f"{shortage}. Waiting for up to {patience:g} s.")
            told = True
