"""The real controller of a large run, with leaders that only pretend to compute."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ipusim.compiler.costs.work import RESOURCES
from ipusim.compiler.executable import Executable, Position
from ipusim.options import RunOptions, settle
from ipusim.runtime.controller import Controller
from ipusim.runtime.crew import Report, Window, WorkTable, compact_trace
from ipusim.runtime.members import START_SECONDS, Member, gather
from ipusim.runtime.store import LocalStore
from ipusim.runtime.team import Team
from ipusim.runtime.topology import Topology

# A process for each leader would not fit on a small machine, so each actor takes the calls of many.
ACTORS = 8
_WARM_UP_WINDOWS = 6
_WINDOWS = 7


@dataclass(frozen=True)
class WindowCosts:
    """Median seconds: the controller's to issue a window, the leaders' with nothing to do, and a window's length."""

    issuing: float
    idle: float
    length: float


class StandIn:
    """Several leaders with `tiles` tiles each, which repeat the `steps` of an iteration that takes `seconds`."""

    def __init__(self, steps: list[int], tiles: int, seconds: float) -> None:
        self._steps = steps
        self._tiles = tiles
        self._seconds = seconds
        self._slept_in: Window | None = None

    def restart(self) -> None:
        pass

    def run(self, window: Window) -> Report:
        seconds = window.supersteps * self._seconds / len(self._steps)
        if window != self._slept_in:  # Real leaders would all work at once.
            self._slept_in = window
            time.sleep(seconds)
        first = window.position.superstep
        end = first + window.supersteps
        report = Report(replace(window.position, superstep=end), seconds=seconds)
        report.trace = compact_trace(np.arange(first, end) % len(self._steps))
        if first == 0:
            work = np.ones((1, len(RESOURCES)), np.int64)
            which = np.zeros(self._tiles, np.uint8)
            report.tables = {number: WorkTable(step, work, which) for number, step in enumerate(self._steps)}
        return report

    def hold(self) -> int:
        return 0

    def release(self, stop: int) -> None:
        pass


class _Timed:
    """A member that notes when each window was handed to Ray."""

    def __init__(self, member: Member[StandIn], issued: list[float]) -> None:
        self._member = member
        self._issued = issued

    def __getattr__(self, name: str) -> Any:
        return getattr(self._member, name)

    def start(self, name: str, errand: Callable[[StandIn], Report]) -> Future[Report]:
        call = self._member.start(name, errand)
        self._issued.append(time.perf_counter())
        return call


def window_costs(executable: Executable, topology: Topology, steps: list[int], seconds: float) -> WindowCosts:
    """For a run whose iterations consist of these `steps` and take `seconds`. This process is the controller."""
    import ray

    from ipusim.cluster.actors import RayMember, TileGroup

    tiles = [topology.tiles(topology.groups_on(node)) for node in range(topology.node_count)]
    actors = [TileGroup.options(num_cpus=0).remote(f"stand-in {number}") for number in range(ACTORS)]
    holders = [RayMember(actor, "A stand-in") for actor in actors]
    make = partial(StandIn, steps, len(tiles[0]), seconds)
    gather(holders, [holder.become(make) for holder in holders], START_SECONDS)

    issued: list[float] = []
    leaders = [_Timed(RayMember(actors[node % ACTORS], f"Node {node}"), issued) for node in range(len(tiles))]
    controller = Controller(
        executable, Team(leaders, tiles, executable.variables), settle(RunOptions, {}), LocalStore()
    )
    controller.begin({}, Position(steps[0]), None)
    samples = []
    superstep = 0
    while len(samples) < _WARM_UP_WINDOWS + _WINDOWS:
        issued.clear()
        began = time.perf_counter()
        progress = controller.advance()
        working = (progress.position.superstep - superstep) * seconds / len(steps)
        superstep = progress.position.superstep
        if len(issued) == len(leaders):  # The first windows are so short that there are several in one advance.
            samples.append((issued[-1] - began, progress.seconds - working, progress.seconds))
    for actor in actors:
        ray.kill(actor)
    return WindowCosts(*map(statistics.median, zip(*samples[_WARM_UP_WINDOWS:], strict=True)))
