"""A machine's prices, applied to work and traffic. Results are whole tile cycles unless stated."""

import math
from typing import Literal

import numpy as np

from ipusim.compiler.costs.work import PARTS, RESOURCES, Sizes, matrix_panels
from ipusim.compiler.traffic import FRAGMENTS, LOCAL, RECEIVED, SENT, Traffic
from ipusim.ir.program import HostCall, Transfer
from ipusim.ir.types import DType
from ipusim.machine import Machine
from ipusim.machine.topology import link_seconds

# Keeps a sum that is whole but for rounding, such as 10 * 1.1, from being rounded up.
_SLACK = 1 - 1e-14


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
    costs = machine.exchange
    loads = traffic.loads
    moving = np.maximum(loads[:, SENT], loads[:, RECEIVED]) / (costs.tile_rate * costs.efficiency)
    copying = loads[:, LOCAL] / costs.local_copy_rate
    addressing = loads[:, FRAGMENTS] * costs.fragment
    busiest_tile = (moving + copying + addressing).max()
    latency = costs.latency if traffic.bytes else 0
    busiest_link = link_seconds(traffic.links, machine) * machine.clock
    return math.ceil((busiest_tile + latency + busiest_link) * _SLACK)


def sync_cycles(traffic: Traffic | None, machine: Machine) -> int:
    """The barrier that ends a superstep.

    IPUs wait for each other only when they exchange data: then all do, from the lowest to the highest of them.
    """
    costs = machine.exchange
    if traffic is None or not len(traffic.links):
        return math.ceil(costs.sync)
    linked_ipus = traffic.links[:, :2]
    waiting_ipus = int(linked_ipus.max() - linked_ipus.min()) + 1
    return math.ceil(costs.global_sync + costs.sync_per_ipu * waiting_ipus)


def transferred(step: Transfer | HostCall) -> tuple[int, Literal["host", "remote"]]:
    """The bytes that a step moves, and the memory at whose speed they move."""
    if isinstance(step, HostCall):
        return sum(variable.nbytes for variable in step.values + step.results), "host"
    elements = min(step.source.layout.size, step.target.layout.size)
    touches_host = "host" in (step.source.space, step.target.space)
    return elements * step.source.dtype.itemsize, "host" if touches_host else "remote"


def transfer_cycles(size: int, memory: str, machine: Machine) -> int:
    """The time to move `size` bytes to or from "host" or "remote" memory."""
    costs = machine.exchange
    if memory == "host":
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
