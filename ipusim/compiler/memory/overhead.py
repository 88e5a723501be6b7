"""The bytes of a tile that hold no tensor: code, the arguments of calls, and the stack."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ipusim.compiler.costs.instructions import instruction_count
from ipusim.compiler.executable import Superstep
from ipusim.ir.code import Block, Clear, Workers, walk
from ipusim.ir.program import Compute, Graph, HostCall, Step, Transfer

_INSTRUCTIONS_PER_STEP = 2


@dataclass
class _Code:
    """One kernel's code, and the sets of tiles that run it, by their `id`. None stands for every tile."""

    body: Block
    tile_sets: dict[int, np.ndarray | None] = field(default_factory=dict)


def overhead_bytes(graph: Graph, steps: list[Step], exchange_fragments: np.ndarray) -> np.ndarray:
    """For each tile: control and exchange code, each kernel that it runs, their arguments, and its deepest stack."""
    costs = graph.machine.memory
    computes = [compute for step in steps if isinstance(step, Superstep) for compute in step.computes]
    transfers = sum(isinstance(step, Transfer | HostCall) for step in steps)

    instructions = np.full(graph.tiles, _INSTRUCTIONS_PER_STEP * len(steps))
    local_arrays = np.zeros(graph.tiles, np.int64)
    for code in _distinct_code(computes):
        runs_it = np.zeros(graph.tiles, bool)
        for tiles in code.tile_sets.values():
            runs_it[_index(tiles)] = True
        instructions += runs_it * instruction_count(code.body)
        # One kernel runs at a time, so their arrays take turns on the stack.
        local_arrays = np.maximum(local_arrays, runs_it * _stack_bytes(code.body, graph.machine.workers))

    return (
        costs.reserved
        + costs.control_code
        + costs.transfer_code * transfers
        + costs.exchange_fragment * exchange_fragments
        + costs.instruction * instructions
        + costs.argument * _argument_counts(computes, graph.tiles)
        + costs.stack
        + local_arrays
    )


def _distinct_code(computes: list[Compute]) -> list[_Code]:
    """Kernels with the same statements share their code."""
    by_text: dict[str, _Code] = {}
    # Writing a body out is slow, and a codelet's calls mostly share one kernel object.
    by_kernel: dict[int, _Code] = {}
    for compute in computes:
        kernel = compute.kernel
        if id(kernel) not in by_kernel:
            by_kernel[id(kernel)] = by_text.setdefault(repr(kernel.body), _Code(kernel.body))
        by_kernel[id(kernel)].tile_sets[id(compute.tiles)] = compute.tiles
    return list(by_text.values())


def _argument_counts(computes: list[Compute], tile_count: int) -> np.ndarray:
    """For each tile, the arguments of all the calls that it makes."""
    # Many calls share one array of tiles, which may be long, so each array is visited once.
    tile_sets = {id(compute.tiles): compute.tiles for compute in computes}
    arguments: Counter[int] = Counter()
    for compute in computes:
        arguments[id(compute.tiles)] += len(compute.args)
    counts = np.zeros(tile_count, np.int64)
    for key, tiles in tile_sets.items():
        counts[_index(tiles)] += arguments[key]
    return counts


def _stack_bytes(body: Block, workers: int) -> int:
    """A kernel's local arrays. Each worker has its own of those that are declared in a workers' section."""
    per_worker = sum(_array_bytes(section.body) for section in walk(body) if isinstance(section, Workers))
    shared = _array_bytes(body) - per_worker
    return shared + per_worker * workers


def _array_bytes(body: Block) -> int:
    arrays = (statement.buffer for statement in walk(body) if isinstance(statement, Clear))
    return sum(array.size * array.dtype.itemsize for array in arrays)


def _index(tiles: np.ndarray | None) -> np.ndarray | slice:
    return slice(None) if tiles is None else tiles
