"""Starts the actors of a run. Import this only after `startup.connect`."""

import time
import uuid
from contextlib import ExitStack
from typing import cast

import ray
from ray.actor import ActorClass, ActorHandle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ipusim.cluster.actors import Controller, RayMember, TileGroup
from ipusim.cluster.placement import Placement
from ipusim.cluster.plasma import PlasmaStore
from ipusim.compiler.executable import Executable
from ipusim.runtime.assembly import Node, Site
from ipusim.runtime.topology import Topology, alone

# Actors report their tasks to the dashboard once a second. Those not reported yet would show as failed, or not at all.
_REPORTING_SECONDS = 1.5


def start_actors(placement: Placement, executable: Executable, watched: bool) -> Site:
    """The driver owns every actor and the placement group, so Ray removes them however the driver ends.

    If the run is `watched` in the dashboard, its actors get the time to report their last tasks.
    """
    topology = _topology(executable, placement.nodes)
    # Names must be unique, and a process may have several sessions.
    run = uuid.uuid4().hex[:6]
    actors: list[ActorHandle] = []

    def start(kind: type, name: str, **options: object) -> ActorHandle:
        # Ray's decorator has put an actor class in the place of the class.
        configured = cast(ActorClass, kind).options(name=f"{name} [{run}]", **options)
        actor = cast(ActorHandle, configured.remote(name))
        actors.append(actor)
        return actor

    def close() -> None:
        if ray.is_initialized():
            time.sleep(_REPORTING_SECONDS if watched else 0)
            for actor in actors:
                ray.kill(actor)
            placement.release()

    with ExitStack() as on_failure:
        on_failure.callback(close)
        nodes = []
        for number, host in enumerate(placement.hosts):
            members: list[RayMember] = []
            for group in topology.groups_on(number):
                name = _name(topology.tiles(alone(group)), executable.machine.tiles_per_ipu)
                actor = start(TileGroup, name, **placement.options(group))
                members.append(RayMember(actor, f"The tile group for {name} on node {host}"))
            nodes.append(Node(host.address, members[0], members[1:]))

        # The controller watches the groups, so it must not be on a node that can vanish without the driver.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        controller = start(Controller, "controller", scheduling_strategy=here)
        on_failure.pop_all()
    return Site(topology, RayMember(controller, "The controller"), nodes, PlasmaStore(), close)


def _topology(executable: Executable, nodes: tuple[int, ...]) -> Topology:
    """Equal ranges keep IPUs whole. Within one IPU on one node, the groups share out the data instead."""
    if len(set(nodes)) > 1 or executable.tiles > executable.machine.tiles_per_ipu:
        return Topology.even(executable.tiles, nodes)
    data_bytes = executable.memory.peak - executable.memory.overhead
    return Topology.balanced(data_bytes + 1, len(nodes))


def _name(tiles: range, tiles_per_ipu: int) -> str:
    first = tiles[0] // tiles_per_ipu
    last = tiles[-1] // tiles_per_ipu
    ipus = f"{first}-{last}" if last > first else f"{first}"
    return f"IPU {ipus} tiles {tiles[0]}-{tiles[-1]}"
