"""The tile group and the controller as Ray actors. Import this only after `startup.connect`."""

import logging
import sys
import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import ray

from ipusim.backends.interface import Cancelled
from ipusim.compiler.executable import Executable
from ipusim.errors import IpusimError, RunError
from ipusim.runtime import controller, group
from ipusim.runtime.routes import Topology
from ipusim.runtime.store import Shelf

# Smaller arrays travel inside the call that mentions them.
_PLASMA_BYTES = 1 << 16


class LostError(RunError):
    """An actor, a node or an object is gone. The run can go on from a checkpoint."""


class PlasmaShelf(Shelf):
    def put(self, array: np.ndarray) -> Any:
        return array if array.nbytes < _PLASMA_BYTES else ray.put(array)

    def get(self, handle: Any) -> np.ndarray:
        return np.asarray(fetch(handle, "Data in Ray's object store") if isinstance(handle, ray.ObjectRef) else handle)


def fetch(reference: Any, what: str) -> Any:
    """The result of a task on `what`, with ipusim's own errors unwrapped."""
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, IpusimError):
            raise error.cause from None
        if isinstance(error.cause, MemoryError):
            raise RunError(f"{what} ran out of host memory. Use more nodes, or a smaller problem.") from None
        raise
    except ray.exceptions.RayError as error:
        raise LostError(f"{what} was lost ({type(error).__name__}).") from None


class _Courier:
    def __init__(self, node: int, leaders: dict[int, Any], cancelled: np.ndarray) -> None:
        self._node, self._leaders, self._cancelled = node, leaders, cancelled
        self._sent, self._received = Counter[int](), Counter[int]()
        self._inbox: dict[tuple[int, int], bytes] = {}
        self._arrival = threading.Condition()

    def send(self, node: int, message: bytes) -> None:
        self._sent[node] += 1
        self._leaders[node].deliver.remote(self._node, self._sent[node], message)

    def deliver(self, node: int, number: int, message: bytes) -> None:
        with self._arrival:
            self._inbox[node, number] = message
            self._arrival.notify()

    def receive(self, node: int) -> bytes:
        self._received[node] += 1
        with self._arrival:
            while (node, self._received[node]) not in self._inbox:
                if self._cancelled[0]:
                    raise Cancelled
                self._arrival.wait(0.1)
            return self._inbox.pop((node, self._received[node]))


# A window occupies the default thread, so mail and cancellation arrive on another.
@ray.remote(concurrency_groups={"mail": 1})
class TileGroup:
    def __init__(self, label: str) -> None:
        self._label = label
        self._group: group.TileGroup | None = None

    def __repr__(self) -> str:
        return getattr(self, "_label", "TileGroup")

    def create(self, executable: Executable, topology: Topology, number: int, backend: str) -> str | None:
        """Gives the path of the node's mailboxes, if this group is its leader."""
        self._group = group.TileGroup(executable, topology, number, backend, False, PlasmaShelf())
        self._node = topology.nodes[number]
        return self._group.share() if topology.leader(self._node) == number else None

    def prepare(self, mailboxes: str, leaders: dict[int, Any] | None) -> None:
        assert self._group
        self._courier = _Courier(self._node, leaders, self._group.backend.cancelled) if leaders else None
        self._group.prepare(mailboxes, self._courier)

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self._group, method)(*args)

    @ray.method(concurrency_group="mail", enable_task_events=False)
    def deliver(self, node: int, number: int, message: bytes) -> None:
        assert self._courier
        self._courier.deliver(node, number, message)

    @ray.method(concurrency_group="mail")
    def cancel(self) -> None:
        if self._group:
            self._group.cancel()


class RayCrew:
    """`labels` name each group and its node, for errors."""

    def __init__(self, actors: list[Any], labels: list[str], topology: Topology, executable: Any, backend: str) -> None:
        self.actors, self.labels, self.topology, self.shelf = actors, labels, topology, PlasmaShelf()
        self._executable, self._backend = executable, backend

    def prepare(self) -> None:
        nodes, actors = self.topology.nodes, list(enumerate(self.actors))
        paths = self._gather([a.create.remote(self._executable, self.topology, g, self._backend) for g, a in actors])
        leaders = {node: self.actors[self.topology.leader(node)] for node in nodes}
        self._gather(
            [a.prepare.remote(paths[self.topology.leader(nodes[g])], leaders if paths[g] else None) for g, a in actors]
        )

    def call(self, method: str, args: Sequence[tuple[Any, ...]], name: str) -> list[Any]:
        tasks = zip(self.actors, args, strict=True)
        return self._gather([actor.call.options(name=name).remote(method, *own) for actor, own in tasks])

    def read(self, group: int, variable: int, start: int, stop: int) -> Any:
        # As a task's result, the piece belongs to the controller and outlives the group.
        piece = self.actors[group].call.options(name="read").remote("read", variable, start, stop)
        # It must be taken before the next window changes the memory.
        ray.wait([piece], fetch_local=False)
        return piece

    def _gather(self, tasks: list[Any]) -> list[Any]:
        """Results are looked at as they come, since the other groups may be waiting for one that has failed."""
        results, pending, numbers = {}, tasks, {task: number for number, task in enumerate(tasks)}
        while pending:
            (done,), pending = ray.wait(pending)
            try:
                results[done] = fetch(done, self.labels[numbers[done]])
            except BaseException:
                self._cancel()
                raise
            if getattr(results[done], "error", None) and not isinstance(results[done].error, Cancelled):
                self._cancel()
        return [results[task] for task in tasks]

    def _cancel(self) -> None:
        for actor in self.actors:
            actor.cancel.remote()


@ray.remote(num_cpus=0)
class Controller:
    def __init__(self) -> None:
        log = logging.getLogger("ipusim")
        log.addHandler(logging.StreamHandler(sys.stdout))
        log.setLevel(logging.INFO)

    def __repr__(self) -> str:
        return "controller"

    def create(self, executable: Executable, crew: RayCrew, window: int | None) -> None:
        self._controller = controller.Controller(executable, crew, window)

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self._controller, method)(*args)
