"""Finds room for the tile groups on a Ray cluster. Import this only after `startup.connect`."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress
from typing import Any

import ray
from ray.util import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ipusim.cluster.packing import Room, pack
from ipusim.cluster.ray_internals import free_resources_per_node, node_answers
from ipusim.compiler.executable import Executable
from ipusim.errors import RunError

BUSY_SECONDS = 20
# What an ended run held takes a moment to show as free.
_SETTLE_SECONDS = 2
_PROBE_SECONDS = 5
# A superstep across nodes costs about as much as a pass over this much data, so less is not spread by default.
_BYTES_WORTH_A_GROUP = 1 << 24
_NODE_ID = "ray.io/node-id"


@dataclass(frozen=True)
class Placement:
    """Group g runs on node number `nodes[g]`, which is called `node_names[nodes[g]]`."""

    nodes: tuple[int, ...]
    node_names: tuple[str, ...]
    reservation: Any = None

    def options(self, group: int) -> dict[str, Any]:
        """The Ray options that put a group's actor in its place."""
        if self.reservation is None:
            return {"num_cpus": 0}
        strategy = PlacementGroupSchedulingStrategy(self.reservation, self.nodes[group])
        return {"num_cpus": 1, "scheduling_strategy": strategy}

    def release(self) -> None:
        if self.reservation is not None:
            remove_placement_group(self.reservation)


def place_locally(executable: Executable, groups: int) -> Placement:
    """On a Ray of our own, a run neither waits for CPUs nor keeps another from starting."""
    (node,) = ray.nodes()
    memory = node["Resources"]["memory"] + node["Resources"]["object_store_memory"]
    if executable.data_bytes > memory:
        raise RunError(
            f"The tiles' data needs {_size(executable.data_bytes)} of memory, but this machine has {_size(memory)} "
            "free. Run it on a cluster, or use a smaller problem."
        )
    return Placement((0,) * min(groups, executable.tiles), (_name(node),))


def place(executable: Executable, groups: int | None, recovering: bool) -> Placement:
    """Reserve a CPU and memory for each group. Fewer will do when `recovering`, or if no number was asked for."""
    nodes = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
    if recovering:
        with ThreadPoolExecutor(64) as pool:
            nodes = dict(compress(nodes.items(), pool.map(_answers, nodes.values())))
    whole, memory = [_room(node["Resources"]) for node in nodes.values()], executable.data_bytes
    largest_node = max((int(room.cpus) for room in whole), default=0)
    wanted = min(groups or max(largest_node, memory // _BYTES_WORTH_A_GROUP, 1), executable.tiles)
    least = wanted if groups and not recovering else 1
    need = f"The run needs {_offer([Room(least, memory)])}"
    if not (wanted := _most_groups(whole, memory, least, wanted)):
        raise RunError(
            f"{need}, but the cluster has {_offer(whole)} on {len(nodes)} node{'s' * (len(nodes) != 1)}. Each "
            "group takes a CPU and its share of the memory on one node. Add nodes, or use fewer groups or less data."
        )
    began, told = time.monotonic(), False
    while True:
        available, waited = free_resources_per_node(), time.monotonic() - began
        free = [_room(available.get(key, {})) for key in nodes]
        count = _most_groups(free, memory, wanted if waited < _SETTLE_SECONDS else least, wanted)
        if count and (placement := _reserve(executable, count, list(nodes.values()), free)):
            return placement
        shortage = f"{need}, but other jobs leave {_offer(free)} free"
        if waited > BUSY_SECONDS:
            raise RunError(f"{shortage}. Use fewer groups, or try again when they have finished.")
        if waited > _SETTLE_SECONDS and not count and not told:
            print(f"{shortage}. Waiting for up to {BUSY_SECONDS} s.", file=sys.stderr)
            told = True
        time.sleep(0.1)


def _reserve(executable: Executable, groups: int, nodes: list[Any], free: list[Room]) -> Placement | None:
    """Gives nothing if another job was quicker."""
    each = executable.data_bytes // groups
    runs = pack(groups, [room.groups(each) for room in free], executable.tiles, executable.machine.tiles_per_ipu)
    placement = Placement(
        tuple(number for number, (_, count) in enumerate(runs) for _ in range(count)),
        tuple(_name(nodes[node]) for node, _ in runs),
        placement_group(
            [{"CPU": count, "memory": count * each} for _, count in runs],
            bundle_label_selector=[{_NODE_ID: nodes[node]["NodeID"]} for node, _ in runs],
        ),
    )
    ready = False
    try:
        ready = placement.reservation.wait(3)
    finally:
        if not ready:
            placement.release()
    return placement if ready else None


def _answers(node: dict[str, Any]) -> bool:
    return node_answers(node["NodeManagerAddress"], node["NodeManagerPort"], _PROBE_SECONDS)


def _most_groups(rooms: list[Room], memory: int, least: int, most: int) -> int:
    counts = range(min(most, sum(int(room.cpus) for room in rooms)), least - 1, -1)
    return next((count for count in counts if sum(room.groups(memory // count) for room in rooms) >= count), 0)


def _room(resources: dict[str, float]) -> Room:
    return Room(resources.get("CPU", 0), resources.get("memory", 0))


def _name(node: dict[str, Any]) -> str:
    return f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})"


def _offer(rooms: list[Room]) -> str:
    cpus = sum(room.cpus for room in rooms)
    return f"{cpus:g} CPU{'s' * (cpus != 1)} and {_size(sum(room.memory for room in rooms))} of memory"


def _size(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"
