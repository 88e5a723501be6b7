"""Stages as Ray tasks, with their bulk in Plasma. Import this only after `startup.connect`."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ipusim.cluster.failures import diagnose
from ipusim.cluster.pages import let_go_of_plasma
from ipusim.cluster.placement import BUSY_SECONDS
from ipusim.cluster.ray_internals import free_resources_per_node
from ipusim.errors import InputError, LostError, RunError
from ipusim.notices import log
from ipusim.runtime.stages import Brief, Bulk, Held, StageListener, Value_co, Workers

# A call is a pure function, so one whose process or node dies can simply be made again.
RETRIES = 2
_DEATHS = ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError, ray.exceptions.OutOfMemoryError
_POLL_SECONDS = 0.2
_CANCEL_SECONDS = 1
# What an ended run held takes a moment to show as free.
_SETTLE_SECONDS = 2


@dataclass(frozen=True)
class InPlasma(Held[Value_co]):
    reference: Any

    def get(self) -> Value_co:
        with _diagnosed("Data of the set-up"):
            value: Value_co = ray.get(self.reference)
        return value


@dataclass
class Tasks(Workers):
    """`slots` says how many calls may run at once on each node, the nodes in the order of their tiles.

    Tasks reserve no CPU. The slots were free when the set-up began, and the tile groups that reserve them later are
    idle during a stage. A task that needed a CPU of its own would wait for those for ever.
    """

    slots: dict[str, int]
    listener: StageListener | None = field(default=None, repr=False)
    is_driver: bool = True
    in_process = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Tasks, (self.slots, None, False)

    def hold(self, value: Bulk) -> Held[Bulk]:
        with _diagnosed("Data of the set-up"):
            held: Held[Bulk] = InPlasma(ray.put(value))
        if self.is_driver:
            let_go_of_plasma()
        return held

    def free_memory(self) -> int:
        resources = ray.cluster_resources()
        return int(resources.get("memory", 0) + resources.get("object_store_memory", 0))

    def run(
        self, name: str, work: Callable[[int], tuple[Brief, Bulk]], count: int
    ) -> tuple[list[Brief], list[Held[Bulk]]]:
        try:
            held = self.hold(work)
        except TypeError as error:
            raise InputError(
                f"The set-up stage '{name}' cannot be sent to Ray's tasks: {error.__cause__ or error}. Have your "
                'function open its files and locks itself, or use runtime="inline".'
            ) from None
        stage = _Stage(name, held, count, self.slots)
        briefs: dict[int, Brief] = {}
        try:
            while len(briefs) < count:
                briefs |= stage.poll()
                if self.listener:
                    self.listener(name, len(briefs), count)
        finally:
            stage.cancel()
        numbers = range(count)
        return [briefs[number] for number in numbers], [InPlasma(stage.bulks[number]) for number in numbers]


def free_slots(most: int | None, wait: float | None) -> dict[str, int]:
    """The free CPUs of each node, largest first as tile groups are placed, and at most this many in all."""
    seconds = BUSY_SECONDS if wait is None else wait
    started = time.monotonic()
    told = False
    while True:
        free = free_resources_per_node()
        cpus = {node["NodeID"]: int(free.get(node["NodeID"], {}).get("CPU", 0)) for node in _living_nodes()}
        waited = time.monotonic() - started
        if any(cpus.values()):
            break
        if waited >= seconds:
            raise RunError("The set-up needs a CPU, but none is free. Add nodes, or queue with --wait SECONDS.")
        if not told and waited > _SETTLE_SECONDS:
            log.info("The set-up needs a CPU, but none is free. Waiting for up to %g s.", seconds)
            told = True
        time.sleep(_POLL_SECONDS)
    slots = {}
    left = most or sum(cpus.values())
    for node in sorted(cpus, key=lambda node: -cpus[node]):
        slots[node] = min(cpus[node], left)
        left -= slots[node]
    return {node: count for node, count in slots.items() if count}


def own_slots(count: int) -> dict[str, int]:
    """On a Ray of our own, nothing waits for CPUs."""
    return {ray.get_runtime_context().get_node_id(): count}


class _Stage:
    """The tasks of one stage. Each node has a queue of consecutive blocks, in proportion to its slots."""

    def __init__(self, name: str, work: Held[Any], count: int, slots: dict[str, int]) -> None:
        self._name = name
        self._work = work
        self._count = count
        self._free = dict(slots)
        self._queues: dict[str, deque[int]] = {node: deque() for node in slots}
        node_of_slot = [node for node, share in slots.items() for _ in range(share)]
        for number in range(count):
            self._queues[node_of_slot[number * len(node_of_slot) // count]].append(number)
        self._running: dict[Any, tuple[int, str]] = {}
        self._deaths = Counter[int]()
        self.bulks: dict[int, Any] = {}

    def poll(self) -> dict[int, Any]:
        """Send the tasks for which there is room, and give the briefs of those that end within a moment."""
        for node, queue in self._queues.items():
            while queue and self._free[node]:
                self._send(queue.popleft(), node)
        briefs = {}
        for reference in ray.wait(list(self._running), timeout=_POLL_SECONDS)[0]:
            number, node = self._running.pop(reference)
            self._free[node] += 1
            with _diagnosed(f"The set-up task '{self._title(number)}'"):
                try:
                    briefs[number] = ray.get(reference)
                except ray.exceptions.RayError as error:
                    _dismiss(self.bulks[number])
                    if not isinstance(error, _DEATHS):
                        raise
                    self._retry(number, node)
        return briefs

    def _retry(self, number: int, node: str) -> None:
        self._deaths[number] += 1
        if self._deaths[number] > RETRIES:
            raise RunError(
                f"The set-up task '{self._title(number)}' died {self._deaths[number]} times. If memory ran out, use "
                "fewer groups, so that fewer tasks run at once."
            ) from None
        self._queues[node].appendleft(number)

    def cancel(self) -> None:
        if not self._running:
            return
        for reference in self._running:
            ray.cancel(reference, force=True)
        # Some may be failing just now, for the same cause as the first.
        ray.wait(list(self._running), num_returns=len(self._running), timeout=_CANCEL_SECONDS)
        for reference, (number, _) in self._running.items():
            _dismiss(reference)
            _dismiss(self.bulks[number])

    def _send(self, number: int, node: str) -> None:
        place = NodeAffinitySchedulingStrategy(node, soft=True)
        task: Any = _call.options(name=self._title(number), scheduling_strategy=place)
        brief, self.bulks[number] = task.remote(self._work, number)
        self._running[brief] = number, node
        self._free[node] -= 1

    def _title(self, number: int) -> str:
        """Zero-padded, since the dashboard sorts and filters by name."""
        width = len(str(self._count))
        return f"set-up: {self._name} {number + 1:0{width}}/{self._count}"


# If Ray itself could retry a task, it would keep its inputs in Plasma for as long as its results, and so on back.
@ray.remote(num_cpus=0, num_returns=2, max_retries=0)
def _call(work: Held[Callable[[int], tuple[Any, Any]]], number: int) -> Any:
    return work.get()(number)


def _dismiss(reference: Any) -> None:
    """Ray prints the error of a result that nobody has asked for, when that is let go."""
    with suppress(ray.exceptions.RayError):
        ray.get(reference, timeout=0)


def _living_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


@contextmanager
def _diagnosed(what: str) -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "client_exc", None), ImportError):
            raise RunError(
                f"A set-up task cannot import what it needs: {cause}. Install that on every node, or define your "
                'function in the main script, or use runtime="inline".'
            ) from None
        diagnosis = diagnose(error, what)
        raise (RunError(str(diagnosis)) if isinstance(diagnosis, LostError) else diagnosis) from None
