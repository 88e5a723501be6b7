"""A controller and its tile groups on Ray, as the driver sees them. Import this only after `startup.connect`."""

import uuid
from typing import Any

import ray
from ray.util import remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from ipusim.cluster.actors import Controller, PlasmaShelf, RayCrew, TileGroup, fetch
from ipusim.cluster.placement import cluster_cpus, place
from ipusim.cluster.startup import Connection
from ipusim.compiler.executable import Executable
from ipusim.runtime.routes import Topology


class RayEngine:
    """The driver owns every actor and the placement group, so Ray removes them however the driver ends."""

    def __init__(
        self, connection: Connection, executable: Executable, groups: int | None, backend: str, window: int | None
    ) -> None:
        self.shelf, self.groups = PlasmaShelf(), min(groups or max(cluster_cpus(), 1), executable.tiles)
        self._placement = placement = place(self.groups, executable.data_bytes, connection.started_here)
        self._actors: list[Any] = []
        try:
            topology, run, labels = Topology.even(executable.tiles, placement.nodes), uuid.uuid4().hex[:6], []
            for group, bundle in enumerate(placement.bundles):
                label = _label(topology.tiles(group), executable.machine.tiles_per_ipu)
                labels.append(f"The tile group for {label} on node {placement.node_names[placement.nodes[group]]}")
                strategy = PlacementGroupSchedulingStrategy(placement.group, bundle)
                options = {"name": f"{label} [{run}]", "num_cpus": placement.cpus_each, "scheduling_strategy": strategy}
                self._actors.append(TileGroup.options(**options).remote(label))  # type: ignore[attr-defined]
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
            shared = ray.put(executable)
            crew = RayCrew(list(self._actors), labels, topology, shared, backend)
            self._actors.append(Controller.options(name=f"controller [{run}]", scheduling_strategy=here).remote())  # type: ignore[attr-defined]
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
            remove_placement_group(self._placement.group)


def _label(tiles: range, tiles_per_ipu: int) -> str:
    first, last = tiles[0] // tiles_per_ipu, tiles[-1] // tiles_per_ipu
    return f"IPU {first}{f'-{last}' if last > first else ''} tiles {tiles[0]}-{tiles[-1]}"
