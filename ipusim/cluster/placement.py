"""Finds room for the tile groups on a Ray cluster. Import this only after `startup.connect`."""

from dataclasses import dataclass
from typing import Any

import ray
from ray.util import placement_group, placement_group_table, remove_placement_group

from ipusim.errors import RunError

_WAIT_SECONDS = 10
_GIB = 1 << 30


@dataclass(frozen=True)
class Placement:
    """Group g runs in bundle `bundles[g]`, on node number `nodes[g]`, which is called `node_names[nodes[g]]`."""

    group: Any
    bundles: tuple[int, ...]
    nodes: tuple[int, ...]
    node_names: tuple[str, ...]
    cpus_each: float


def cluster_cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))


def place(groups: int, memory: int, share_cpus: bool) -> Placement:
    """Reserve a CPU for each group on as few nodes as possible, with neighbouring groups on one node.

    With `share_cpus`, the Ray is our own, and a run neither waits for CPUs nor keeps another from starting.
    """
    total, each = ray.cluster_resources(), memory // groups
    cpus = 0.001 if share_cpus else 1
    bundle = {"CPU": cpus} if share_cpus else {"CPU": cpus, "memory": each}
    need = f"{groups} tile groups need {groups} CPUs and {memory / _GIB:.2f} GiB of memory"
    alive = [node for node in ray.nodes() if node["Alive"]]
    room = sum(
        min(node["Resources"].get(name, 0) // max(size, 1e-3) for name, size in bundle.items()) for node in alive
    )
    if room < groups:
        raise RunError(
            f"{need}, but the cluster's {len(alive)} nodes have {total.get('CPU', 0):g} CPUs and "
            f"{total.get('memory', 0) / _GIB:.2f} GiB. Add nodes, or use fewer groups or a smaller problem."
        )
    reserved = placement_group([bundle] * groups, strategy="PACK")
    try:
        if not reserved.wait(_WAIT_SECONDS):
            free = ray.available_resources()
            raise RunError(
                f"{need}, but other jobs leave only {free.get('CPU', 0):g} CPUs and {free.get('memory', 0) / _GIB:.2f} "
                "GiB free. Use fewer groups, or try again when they have finished."
            )
        homes = placement_group_table(reserved)["bundles_to_node_id"]
    except BaseException:
        remove_placement_group(reserved)
        raise
    order, used = sorted(homes, key=homes.get), sorted(set(homes.values()))
    addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
    names = tuple(f"{addresses[node]} ({node[:8]})" for node in used)
    return Placement(reserved, tuple(order), tuple(used.index(homes[bundle]) for bundle in order), names, cpus)
