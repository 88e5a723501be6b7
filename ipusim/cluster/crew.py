"""The controller's handle on tile groups that are Ray actors. Import this only after `startup.connect`."""

import time
from collections.abc import Sequence
from typing import Any

import ray

from ipusim.backends.interface import Cancelled
from ipusim.cluster.plasma import PlasmaShelf, fetch
from ipusim.errors import LostError
from ipusim.runtime.routes import Topology
from ipusim.runtime.store import Shelf

# Ray itself takes over a minute to give up on a node that has fallen silent.
SILENCE_SECONDS = 15
_START_SECONDS = 120
# After a codelet fails, the other groups get as long again and this much, so that what they print before it arrives.
_GRACE_SECONDS = 0.5


class RayCrew:
    """`labels` name each group and its node, for errors."""

    def __init__(self, actors: list[Any], labels: list[str], topology: Topology, executable: Any, backend: str) -> None:
        self.actors, self.labels, self.topology = actors, labels, topology
        self.shelf: Shelf = PlasmaShelf()
        self._executable, self._backend = executable, backend

    def prepare(self) -> None:
        topology, actors = self.topology, list(enumerate(self.actors))
        created = {a.create.remote(self._executable, topology, g, self._backend): g for g, a in actors}
        paths = self._gather(created, _START_SECONDS)
        leaders = [topology.leader(node) for node in range(max(topology.nodes) + 1)]
        peers = [self.actors[g] for g in leaders], [self.labels[g] for g in leaders]
        own = [leaders[node] for node in topology.nodes]
        self._gather(
            {a.prepare.remote(paths[own[g]], self.labels[own[g]], peers if paths[g] else None): g for g, a in actors}
        )

    def call(self, method: str, args: Sequence[tuple[Any, ...]], name: str) -> list[Any]:
        tasks = enumerate(zip(self.actors, args, strict=True))
        return self._gather({actor.call.options(name=name).remote(method, *own): g for g, (actor, own) in tasks})

    def read(self, group: int, variable: int, start: int, stop: int) -> Any:
        # As a task's result, the piece belongs to the controller and outlives the group.
        piece, receipt = self.actors[group].read.remote(variable, start, stop)
        # It must be taken before the next window changes the memory.
        self._gather({receipt: group})
        return piece

    def _gather(self, tasks: dict[Any, int], patience: int = SILENCE_SECONDS) -> list[Any]:
        """`tasks` maps each to its group. Results are taken as they come: the rest may wait for one that failed."""
        results, pending, began, cancel_at = {}, list(tasks), time.monotonic(), None
        pings: dict[int, tuple[Any, int]] = {}
        try:
            while pending:
                done, pending = ray.wait(pending, timeout=1)
                for task in done:
                    results[task] = fetch(task, self.labels[tasks[task]])
                    error = getattr(results[task], "error", None)
                    if error and not isinstance(error, Cancelled) and cancel_at is None:
                        cancel_at = 2 * time.monotonic() - began + _GRACE_SECONDS
                if not done:
                    pings = {tasks[task]: self._ping(tasks[task], pings, patience) for task in pending}
                if cancel_at and time.monotonic() > cancel_at:
                    self._cancel()
        except BaseException:
            self._cancel()
            raise
        return [results[task] for task in tasks]

    def _ping(self, group: int, pings: dict[int, tuple[Any, int]], patience: int) -> tuple[Any, int]:
        """A ping and its age. That counts this loop's seconds, so that a stall here is not blamed on the group."""
        ping, age = pings.get(group, (None, 0))
        if ping is None or ray.wait([ping], timeout=0)[0]:
            return self.actors[group].ping.remote(), 0
        if age + 1 >= patience:
            raise LostError(f"{self.labels[group]} was lost: it has not answered for {patience} s.")
        return ping, age + 1

    def _cancel(self) -> None:
        for actor in self.actors:
            actor.cancel.remote()
