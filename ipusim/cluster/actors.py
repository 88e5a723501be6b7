"""The tile group and the controller as Ray actors. Import this only after `startup.connect`."""

import logging
from typing import Any

import numpy as np
import ray

from ipusim.cluster.courier import RayCourier
from ipusim.cluster.crew import RayCrew
from ipusim.cluster.plasma import PlasmaShelf
from ipusim.compiler.executable import Executable
from ipusim.errors import LostError
from ipusim.runtime import controller, group
from ipusim.runtime.routes import Topology


# A window occupies the default thread, so mail, pings and cancellation arrive on another.
@ray.remote(concurrency_groups={"mail": 1})  # type: ignore[call-overload]
class TileGroup:
    def __init__(self, label: str) -> None:
        self._label = label
        self._group: group.TileGroup | None = None
        self._courier: RayCourier | None = None

    def __repr__(self) -> str:
        return getattr(self, "_label", "TileGroup")

    def create(self, executable: Executable, topology: Topology, number: int, backend: str) -> str | None:
        """Gives the path of the node's mailboxes, if this group is its leader."""
        self._group = group.TileGroup(executable, topology, number, backend, False, PlasmaShelf())
        self._node = topology.nodes[number]
        return self._group.share() if topology.leader(self._node) == number else None

    def prepare(self, mailboxes: str, leader: str, peers: tuple[list[Any], list[str]] | None) -> None:
        """`leader` names the group that made the mailboxes. It alone gets all nodes' leaders and labels as `peers`."""
        assert self._group
        self._courier = RayCourier(self._node, *peers, self._group.backend.cancelled) if peers else None
        try:
            self._group.prepare(mailboxes, self._courier)
        except FileNotFoundError as error:
            if error.filename != mailboxes:
                raise
            raise LostError(f"{leader} was lost: its shared memory is gone.") from None

    def call(self, method: str, *args: Any) -> Any:
        result = getattr(self._group, method)(*args)
        if self._courier:
            self._courier.confirm(wait=True)
        return result

    @ray.method(num_returns=2)
    def read(self, variable: int, start: int, stop: int) -> tuple[np.ndarray, None]:
        """The second result tells the caller that the first is there, without bringing it."""
        assert self._group
        return self._group.read(variable, start, stop), None

    @ray.method(concurrency_group="mail", enable_task_events=False)
    def deliver(self, node: int, number: int, message: bytes) -> None:
        assert self._courier
        self._courier.deliver(node, number, message)

    @ray.method(concurrency_group="mail", enable_task_events=False)
    def ping(self) -> None:
        pass

    @ray.method(concurrency_group="mail")
    def cancel(self) -> None:
        if self._group:
            self._group.cancel()


@ray.remote(num_cpus=0)
class Controller:
    def __init__(self) -> None:
        log = logging.getLogger("ipusim")
        log.addHandler(logging.StreamHandler())  # The dashboard opens on standard error.
        log.setLevel(logging.INFO)
        log.propagate = False

    def __repr__(self) -> str:
        return "controller"

    def create(self, executable: Executable, crew: RayCrew, window: int | None) -> None:
        self._controller = controller.Controller(executable, crew, window)

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self._controller, method)(*args)
