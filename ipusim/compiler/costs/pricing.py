"""Applies a machine's prices to work and traffic. All results are whole tile cycles."""

import math
from typing import Any

import numpy as np

from ipusim.compiler.costs.work import PARTS, RESOURCES, matrix_panels
from ipusim.compiler.traffic import FRAGMENTS, LOCAL, RECEIVED, SENT, Traffic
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


def matrix_cycles(m: Any, n: Any, k: Any, dtype: DType, machine: Machine) -> Any:
    """The matrix unit's time for an m by k times a k by n matrix, without the launch. The sizes may be arrays."""
    panels, per_row = matrix_panels(n, k, dtype)
    return panels * (machine.compute.matrix_panel + m * per_row * _price(f"matrix_{dtype}", machine))


def exchange_cycles(traffic: Traffic | None, machine: Machine) -> int:
    """The busiest tile, which sends and receives at once, and then the busiest link between IPUs."""
    if traffic is None:
        return 0
    costs, loads = machine.exchange, traffic.loads
    moving = np.maximum(loads[:, SENT], loads[:, RECEIVED]) / (costs.tile_rate * costs.efficiency)
    busiest = (moving + loads[:, LOCAL] / costs.local_copy_rate + loads[:, FRAGMENTS] * costs.fragment).max()
    between_ipus = link_seconds(traffic.links, machine) * machine.clock
    return math.ceil((busiest + (costs.latency if traffic.bytes else 0) + between_ipus) * _SLACK)


def sync_cycles(traffic: Traffic | None, machine: Machine) -> int:
    """IPUs wait for each other only when they exchange data: then all do, from the lowest to the highest of them."""
    if traffic is None or not len(traffic.links):
        return math.ceil(machine.exchange.sync)
    ipus = 1 + int(np.ptp(traffic.links[:, :2]))
    return math.ceil(machine.exchange.global_sync + machine.exchange.sync_per_ipu * ipus)


def transfer_cycles(size: int, memory: str, machine: Machine) -> int:
    """Moving `size` bytes to or from "host" or "remote" memory."""
    latency, rate = (getattr(machine.exchange, f"{memory}_{name}") for name in ("latency", "rate"))
    return math.ceil((latency + size / rate) * machine.clock * _SLACK)


def _price(resource: str, machine: Machine) -> float:
    """Tile cycles for one operation. A worker issues once in `machine.workers` tile cycles."""
    costs = machine.compute
    if resource in ("matrix_float16", "matrix_float32"):
        return 1 / float(getattr(costs, resource))
    if resource in ("vertex_launch", "worker_launch", "matrix_panel"):
        return float(getattr(costs, resource))
    if costs.native_float64 and resource.startswith("float64"):
        native = {"float64_divide": 2 * costs.divide, "float64_function": costs.library_function}
        return native.get(resource, 1) * machine.workers
    return float(getattr(costs, resource)) * machine.workers
