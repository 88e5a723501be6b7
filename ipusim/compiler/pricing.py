"""Applies a machine's prices to work and traffic. All results are whole tile cycles."""

import math

import numpy as np

from ipusim.compiler.traffic import FRAGMENTS, LOCAL, RECEIVED, SENT, Traffic
from ipusim.compiler.work import PARTS, RESOURCES
from ipusim.machine import Machine


def compute_cycles(work: np.ndarray, machine: Machine) -> np.ndarray:
    """The cycles for each row of work. A worker issues once in `machine.workers` tile cycles."""
    cycles = np.zeros(len(work))
    # Adding in a fixed order keeps the result the same however the rows are batched.
    for amounts, resource in zip(work.T, RESOURCES, strict=True):
        price = 1 if resource == "issue" else getattr(machine.compute, resource)
        if resource.startswith("matrix"):
            cycles += amounts / price
        else:
            cycles += amounts * (price if resource.endswith("launch") else price * machine.workers)
    return np.ceil(cycles / PARTS).astype(np.int64)


def exchange_cycles(traffic: Traffic | None, machine: Machine) -> int:
    """The busiest tile or the busiest IPU's links, whichever takes longer."""
    if traffic is None:
        return 0
    costs, loads = machine.exchange, traffic.loads
    moving = np.maximum(loads[:, SENT], loads[:, RECEIVED]) / costs.tile_rate + loads[:, LOCAL] / costs.local_copy_rate
    cycles = (moving + loads[:, FRAGMENTS] * costs.fragment).max() + (costs.latency if traffic.bytes else 0)
    if len(traffic.links):
        busiest = max(np.bincount(traffic.links[:, end], traffic.links[:, 2]).max() for end in (0, 1))
        cycles = max(cycles, (costs.link_latency + busiest / costs.link_rate) * machine.clock)
    return math.ceil(cycles)


def sync_cycles(traffic: Traffic | None, machine: Machine) -> int:
    """IPUs wait for each other only when they exchange data."""
    return math.ceil(machine.exchange.global_sync if traffic and len(traffic.links) else machine.exchange.sync)


def transfer_cycles(size: int, memory: str, machine: Machine) -> int:
    """Moving `size` bytes to or from "host" or "remote" memory."""
    rate = machine.exchange.host_rate if memory == "host" else machine.exchange.remote_rate
    return math.ceil((machine.exchange.host_latency + size / rate) * machine.clock)
