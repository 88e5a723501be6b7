"""A controller and its tile groups on Ray, as the driver sees them. Import this only after `startup.connect`."""

import uuid
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ipusim.cluster.actors import Controller, TileGroup
from ipusim.cluster.crew import RayCrew
from ipusim.cluster.placement import Placement
from ipusim.cluster.plasma import PlasmaShelf, fetch
from ipusim.compiler.executable import Executable
from ipusim.runtime.routes import Topology


class RayEngine:
    """The driver owns every actor and the placement group, so Ray removes them however the driver ends."""

    def __init__(self, placement: Placement, executable: Executable, backend: str, window: int | None) -> None:
        self.shelf, self.groups, self._placement = PlasmaShelf(), len(placement.nodes), placement
        self._actors: list[Any] = []
        self._run = uuid.uuid4().hex[:6]
        try:
            topology, labels = _topology(executable, placement.nodes), []
            for group, node in enumerate(placement.nodes):
                label = _label(topology.tiles(group), executable.machine.tiles_per_ipu)
                labels.append(f"The tile group for {label} on node {placement.node_names[node]}")
                self._start(TileGroup, label, placement.options(group), label)
            shared = ray.put(executable)
            crew = RayCrew(list(self._actors), labels, topology, shared, backend)
            # It watches the groups, so it must not be on a node that can vanish without the driver.
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
            self._start(Controller, "controller", {"scheduling_strategy": here})
            fetch(self._actors[-1].create.remote(shared, crew, window), "The controller")
        except BaseException:
            self.close()
            raise

    def call(self, method: str, *args: Any) -> Any:
        """Call a method of the controller."""
        return fetch(self._actors[-1].call.options(name=method).remote(method, *args), "The controller")

    def close(self) -> None:
        if ray.is_initialized():
            for actor in self._actors:
                ray.kill(actor)
            self._placement.release()

    def _start(self, kind: Any, label: str, options: dict[str, Any], *args: Any) -> None:
        # Names must be unique, and a process may have several sessions.
        self._actors.append(kind.options(name=f"{label} [{self._run}]", **options).remote(*args))


def _topology(executable: Executable, nodes: tuple[int, ...]) -> Topology:
    """Equal ranges keep IPUs whole. Within one IPU on one node, the groups share out the data instead."""
    if len(set(nodes)) > 1 or executable.tiles > executable.machine.tiles_per_ipu:
        return Topology.even(executable.tiles, nodes)
    return Topology.balanced(executable.memory.peak - executable.memory.overhead + 1, len(nodes))


def _label(tiles: range, tiles_per_ipu: int) -> str:
    first, last = tiles[0] // tiles_per_ipu, tiles[-1] // tiles_per_ipu
    return f"IPU {first}{f'-{last}' if last > first else ''} tiles {tiles[0]}-{tiles[-1]}"
