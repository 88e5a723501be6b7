"""A machine's prices, applied to work and traffic. Results are whole tile cycles unless stated."""

import math
from typing import Literal, NamedTuple

import numpy as np

from ipusim.compiler.costs.work import PARTS, RESOURCES, Sizes, matrix_panels
from ipusim.compiler.traffic import FRAGMENTS, LOCAL, RECEIVED, SENT, Traffic
from ipusim.ir.program import HostCall, Transfer, Variable
from ipusim.ir.types import DType
from ipusim.machine import Machine
from ipusim.machine.topology import link_times

# Keeps a sum that is whole but for rounding, such as 10 * 1.1, from being rounded up.
_SLACK = 1 - 1e-14


class Moved(NamedTuple):
    """A transfer: the bytes that each IPU moves, and the memory at whose speed they move."""

    ipu_bytes: np.ndarray
    memory: Literal["host", "remote"]

    @property
    def size(self) -> int:
        return int(self.ipu_bytes.sum())


def compute_prices(machine: Machine) -> np.ndarray:
    """Tile cycles for one operation of each resource."""
    return np.array([_price(resource, machine) for resource in RESOURCES])


def compute_cycles(work: np.ndarray, machine: Machine) -> np.ndarray:
    """The cycles for each row of work."""
    cycles = np.zeros(len(work))
    # Adding in a fixed order keeps the result the same however the rows are batched.
    for amounts, resource in zip(work.T, RESOURCES, strict=True):
        cycles += amounts * _price(resource, machine)
    return np.ceil(cycles * (_SLACK / PARTS)).astype(np.int64)


def matrix_cycles(m: Sizes, n: Sizes, k: Sizes, dtype: DType, machine: Machine) -> float | np.ndarray:
    """The matrix unit's time for an m by k times a k by n matrix, unrounded and without the launch."""
    panels, multiply_adds_per_row = matrix_panels(n, k, dtype)
    streaming = m * multiply_adds_per_row * _price(f"matrix_{dtype}", machine)
    return panels * (machine.compute.matrix_panel + streaming)


def exchange_cycles(traffic: Traffic | None, machine: Machine) -> int:
    """The time of the busiest tile, which sends and receives at once, and then of the busiest link between IPUs."""
    if traffic is None:
        return 0
    return math.ceil(sum(_moving_charges(traffic, machine).values()) * _SLACK)


def sync_cycles(traffic: Traffic | None, machine: Machine) -> int:
    """The barrier that ends a superstep."""
    costs = machine.exchange
    if ipus := waiting_ipus(traffic):
        return math.ceil(costs.global_sync + costs.sync_per_ipu * ipus)
    return math.ceil(costs.sync)


def waiting_ipus(traffic: Traffic | None) -> int:
    """IPUs wait for each other only when they exchange data: then all do, from the lowest to the highest of them."""
    if traffic is None or not len(traffic.links):
        return 0
    linked_ipus = traffic.links[:, :2]
    return int(linked_ipus.max() - linked_ipus.min()) + 1


def exchange_charges(traffic: Traffic | None, machine: Machine) -> dict[str, float]:
    """The unrounded cycles of an exchange and its sync, by what they are charged for."""
    sync = {"global_sync" if waiting_ipus(traffic) else "sync": float(sync_cycles(traffic, machine))}
    if traffic is None:
        return sync
    charges = sync | _moving_charges(traffic, machine)
    if charges["link_rate"]:
        # The flows with no fragments take only the time of their bytes.
        for_bytes = link_times(traffic.links * (1, 1, 1, 0), machine).moving * machine.clock
        charges["link_fragment"] = charges["link_rate"] - for_bytes
        charges["link_rate"] = for_bytes
    return charges


def _moving_charges(traffic: Traffic, machine: Machine) -> dict[str, float]:
    costs = machine.exchange
    loads = traffic.loads
    moving = np.maximum(loads[:, SENT], loads[:, RECEIVED]) / (costs.tile_rate * costs.efficiency)
    copying = loads[:, LOCAL] / costs.local_copy_rate
    addressing = loads[:, FRAGMENTS] * costs.fragment
    busiest = (moving + copying + addressing).argmax()
    links = link_times(traffic.links, machine)
    return {
        "tile_rate": float(moving[busiest]),
        "local_copy_rate": float(copying[busiest]),
        "fragment": float(addressing[busiest]),
        "latency": costs.latency if traffic.bytes else 0.0,
        "link_latency": links.latency * machine.clock,
        "link_rate": links.moving * machine.clock,
        "gateway": links.gateway * machine.clock,
    }


def transferred(step: Transfer | HostCall, machine: Machine, tiles: int) -> Moved:
    """What a step of a program with this many tiles moves."""
    ipus = machine.ipus_for(tiles)
    if isinstance(step, HostCall):
        parts = (_spread(variable.nbytes, variable, machine, ipus) for variable in step.values + step.results)
        return Moved(sum(parts, np.zeros(ipus, np.int64)), "host")
    size = min(step.source.layout.size, step.target.layout.size) * step.source.dtype.itemsize
    near_end = step.source if step.source.space == "tile" else step.target
    touches_host = "host" in (step.source.space, step.target.space)
    return Moved(_spread(size, near_end, machine, ipus), "host" if touches_host else "remote")


def _spread(size: int, variable: Variable, machine: Machine, ipus: int) -> np.ndarray:
    """`size` bytes, shared between the IPUs as a variable is. Memory off the tiles is spread evenly."""
    layout = variable.layout
    edges = np.arange(ipus + 1)
    if variable.space != "tile":
        fractions = edges / ipus
    elif layout.replicated:
        # Every link carries all of it at the same time, which takes as long as if only the first did.
        fractions = np.minimum(edges, 1)
    else:
        fractions = layout.start_of(edges * machine.tiles_per_ipu) / max(layout.size, 1)
    return np.diff(np.rint(fractions * size).astype(np.int64))


def transfer_cycles(moved: Moved, machine: Machine) -> int:
    """The time of the busiest link to host or remote memory. Each serves `transfer_ipus` consecutive IPUs."""
    costs = machine.exchange
    ipus = len(moved.ipu_bytes)
    firsts = np.arange(0, ipus, costs.transfer_ipus or ipus)
    size = int(np.add.reduceat(moved.ipu_bytes, firsts).max())
    if moved.memory == "host":
        seconds = costs.host_latency + size / costs.host_rate
    else:
        seconds = costs.remote_latency + size / costs.remote_rate
    return math.ceil(seconds * machine.clock * _SLACK)


def _price(resource: str, machine: Machine) -> float:
    """Tile cycles for one operation. A worker issues once in `machine.workers` tile cycles."""
    costs = machine.compute
    if resource in ("matrix_float16", "matrix_float32"):
        multiply_adds_per_cycle = float(getattr(costs, resource))
        return 1 / multiply_adds_per_cycle
    if resource in ("vertex_launch", "worker_launch", "matrix_panel"):
        # The whole tile pays these, so the machine gives them in tile cycles.
        return float(getattr(costs, resource))
    if costs.native_float64 and resource.startswith("float64"):
        slow_in_hardware = {"float64_divide": 2 * costs.divide, "float64_function": costs.library_function}
        return slow_in_hardware.get(resource, 1) * machine.workers
    return float(getattr(costs, resource)) * machine.workers
