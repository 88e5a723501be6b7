"""Finds room for the tile groups on a Ray cluster. Import this only after `startup.connect`."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import compress

import ray
from ray.util import placement_group, placement_group_table, remove_placement_group
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ipusim.cluster.packing import Room, most_groups, pack
from ipusim.cluster.ray_internals import free_resources_per_node, node_answers
from ipusim.compiler.executable import Executable
from ipusim.errors import RunError
from ipusim.notices import log
from ipusim.options import MAX_GROUPS, RunOptions

BUSY_SECONDS = 20
# What an ended run held takes a moment to show as free.
_SETTLE_SECONDS = 2
_PROBE_SECONDS = 5
_RESERVE_SECONDS = 3
_POLL_SECONDS = 0.1
# Starting a group and exchanging with it costs more than it gains on less data than this.
_BYTES_WORTH_A_GROUP = 1 << 24
# What an autoscaler is asked for with each CPU, if no number of groups was given. Most nodes have more.
_BYTES_PER_ASKED_CPU = 1 << 30
_NODE_ID = "ray.io/node-id"


@dataclass(frozen=True)
class Host:
    """A living node of the Ray cluster. `room` is all that it has, and `object_store` the bytes of its Plasma."""

    id: str
    address: str
    port: int
    room: Room
    object_store: float

    def __str__(self) -> str:
        return f"{self.address} ({self.id[:8]})"


@dataclass(frozen=True)
class Placement:
    """Group g runs on `hosts[nodes[g]]`, in bundle number `bundles[g]` of the `reservation` if there is one."""

    nodes: tuple[int, ...]
    hosts: tuple[Host, ...]
    reservation: PlacementGroup | None = None
    bundles: tuple[int, ...] = ()

    def options(self, group: int) -> dict[str, object]:
        """The Ray options that put a group's actor in its place."""
        if self.reservation is None:
            return {"num_cpus": 0}
        strategy = PlacementGroupSchedulingStrategy(self.reservation, self.bundles[group])
        return {"num_cpus": 1, "scheduling_strategy": strategy}

    def release(self) -> None:
        if self.reservation is not None:
            remove_placement_group(self.reservation)


def place_locally(executable: Executable, groups: int) -> Placement:
    """On a Ray of our own, a run neither waits for CPUs nor keeps another from starting."""
    (host,) = _hosts()
    memory = host.room.memory + host.object_store
    if executable.data_bytes > memory:
        raise RunError(
            f"The tiles' data needs {_size(executable.data_bytes)} of memory, but this machine has {_size(memory)} "
            "free. Run it on a cluster, or use a smaller problem."
        )
    return Placement((0,) * min(groups, executable.tiles), (host,))


def place(executable: Executable, options: RunOptions, recovering: bool) -> Placement:
    """Reserve a CPU and memory for each group. Fewer will do when `recovering`, or if no number was asked for."""
    search = _Search(executable, options["groups"], recovering)
    wait = options["wait"]
    if wait is None and not search.could_ever_fit():
        raise RunError(
            f"{search.shortage()}. Each group takes a CPU and its share of the memory on one node. Add nodes, use "
            "fewer groups or less data, or wait for an autoscaler with --wait SECONDS."
        )
    seconds = BUSY_SECONDS if wait is None else wait
    deadline = time.monotonic() + seconds
    placement = search.take_free_room()
    if placement is None and time.monotonic() < deadline:
        log.info("%s. Waiting for up to %g s.", search.shortage(), seconds)
    while placement is None and time.monotonic() < deadline:
        placement = search.queue(deadline)
        placement = placement and search.widen(placement)
    if placement is None:
        raise RunError(f"{search.shortage()}. Use fewer groups, or queue for longer with --wait SECONDS.")
    return placement


class _Search:
    """The search for room for one run."""

    def __init__(self, executable: Executable, groups: int | None, recovering: bool) -> None:
        self._executable = executable
        self._memory = executable.data_bytes
        self._asked = groups and min(groups, executable.tiles)
        self._least = self._asked if self._asked and not recovering else 1
        # Ray goes on listing a node for a while after it has fallen silent.
        self._silent = _silent_hosts() if recovering else set()

    def could_ever_fit(self) -> bool:
        return self._wanted() > 0

    def shortage(self) -> str:
        need = f"The run needs {_offer([Room(self._least, self._memory)])}"
        hosts = self._hosts()
        if self.could_ever_fit():
            return f"{need}, but other jobs leave {_offer(_free_rooms(hosts))} free"
        nodes = f"{len(hosts)} node{'s' * (len(hosts) != 1)}"
        return f"{need}, but the cluster has {_offer([host.room for host in hosts])} on {nodes}"

    def take_free_room(self) -> Placement | None:
        """All the groups that are wanted as soon as they fit, or after a moment as many as do."""
        wanted = self._wanted()
        if not wanted:
            return None
        settled_at = time.monotonic() + _SETTLE_SECONDS
        while time.monotonic() < settled_at:
            if placement := self._reserve(wanted, wanted):
                return placement
            time.sleep(_POLL_SECONDS)
        return self._reserve(self._least, wanted)

    def queue(self, deadline: float) -> Placement | None:
        """Ask Ray for room anywhere. It serves such requests as room comes free, and an autoscaler sees them."""
        groups = self._least
        if groups != self._asked:
            for_memory = -(-self._memory // _BYTES_PER_ASKED_CPU)
            groups = min(max(for_memory, 1), self._executable.tiles, MAX_GROUPS)
        request = placement_group([{"CPU": 1, "memory": self._memory // groups}] * groups, strategy="PACK")
        placement = None
        try:
            while placement is None and (left := deadline - time.monotonic()) > 0:
                if request.wait(min(left, 1)):
                    placement = _as_granted(request)
                elif groups > self._least and (wanted := self._wanted()):
                    placement = self._reserve(self._least, wanted)
        finally:
            if placement is None or placement.reservation is not request:
                remove_placement_group(request)
        return placement

    def widen(self, placement: Placement) -> Placement | None:
        """The queue was asked for the fewest groups that will do. Trade them for more, if more room has come free."""
        if len(placement.nodes) >= self._wanted():
            return placement
        with ExitStack() as unless_kept:
            unless_kept.callback(placement.release)
            time.sleep(_SETTLE_SECONDS)
            if not any(room.cpus >= 1 for room in _free_rooms(self._hosts())):
                unless_kept.pop_all()
                return placement
        # Until its own room shows as free, the groups would be spread over more nodes than they need.
        time.sleep(_SETTLE_SECONDS)
        return self.take_free_room()

    def _hosts(self) -> list[Host]:
        return [host for host in _hosts() if host.id not in self._silent]

    def _wanted(self) -> int:
        """The number of groups for the run if it had the cluster to itself, or 0 if it would not fit even then."""
        rooms = [host.room for host in self._hosts()]
        largest_node = max((int(room.cpus) for room in rooms), default=0)
        default = min(max(largest_node, self._memory // _BYTES_WORTH_A_GROUP, 1), self._executable.tiles, MAX_GROUPS)
        return most_groups(rooms, self._memory, self._least, self._asked or default)

    def _reserve(self, least: int, most: int) -> Placement | None:
        """Gives nothing if too little is free, or if another job was quicker."""
        hosts = self._hosts()
        free = _free_rooms(hosts)
        groups = most_groups(free, self._memory, least, most)
        if not groups:
            return None
        each = self._memory // groups
        capacities = [room.groups(each) for room in free]
        runs = pack(groups, capacities, self._executable.tiles, self._executable.machine.tiles_per_ipu)
        chosen = tuple(hosts[node] for node, _ in runs)
        nodes = tuple(number for number, (_, count) in enumerate(runs) for _ in range(count))
        reservation = placement_group(
            [{"CPU": count, "memory": count * each} for _, count in runs],
            bundle_label_selector=[{_NODE_ID: host.id} for host in chosen],
        )
        ready = False
        try:
            ready = reservation.wait(_RESERVE_SECONDS)
        finally:
            if not ready:
                remove_placement_group(reservation)
        return Placement(nodes, chosen, reservation, bundles=nodes) if ready else None


def _as_granted(request: PlacementGroup) -> Placement | None:
    """The placement in which each of a request's bundles has one group, unless a node has died meanwhile."""
    host_of_bundle: dict[int, str] = placement_group_table(request)["bundles_to_node_id"]
    granted = set(host_of_bundle.values())
    hosts = tuple(host for host in _hosts() if host.id in granted)
    if len(hosts) < len(granted):
        return None
    number_of_host = {host.id: number for number, host in enumerate(hosts)}
    in_order = sorted((number_of_host[host], bundle) for bundle, host in host_of_bundle.items())
    nodes, bundles = zip(*in_order, strict=True)
    return Placement(nodes, hosts, request, bundles)


def _hosts() -> list[Host]:
    return [
        Host(
            id=node["NodeID"],
            address=node["NodeManagerAddress"],
            port=node["NodeManagerPort"],
            room=_room(node["Resources"]),
            object_store=node["Resources"].get("object_store_memory", 0),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def _silent_hosts() -> set[str]:
    hosts = _hosts()
    with ThreadPoolExecutor(64) as pool:
        silent = pool.map(lambda host: not node_answers(host.address, host.port, _PROBE_SECONDS), hosts)
        return {host.id for host in compress(hosts, silent)}


def _free_rooms(hosts: Sequence[Host]) -> list[Room]:
    free = free_resources_per_node()
    return [_room(free.get(host.id, {})) for host in hosts]


def _room(resources: Mapping[str, float]) -> Room:
    return Room(resources.get("CPU", 0), resources.get("memory", 0))


def _offer(rooms: Sequence[Room]) -> str:
    cpus = sum(room.cpus for room in rooms)
    memory = sum(room.memory for room in rooms)
    return f"{cpus:g} CPU{'s' * (cpus != 1)} and {_size(memory)} of memory"


def _size(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"
