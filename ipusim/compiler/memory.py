"""Tile memory: who shares storage with whom, how full each tile gets, and whether the program fits."""

from collections import defaultdict

import numpy as np

from ipusim.compiler.costs.work import instruction_count
from ipusim.compiler.executable import Executable, MemoryUse, Superstep
from ipusim.compiler.traffic import TrafficCounter
from ipusim.errors import DoesNotFitError
from ipusim.ir.code import Clear, Kernel, Workers, walk
from ipusim.ir.layout import distinct_rows
from ipusim.ir.program import Graph, HostCall, Step, Transfer, Variable

ALIGNMENT = 8
_TILES_AT_ONCE = 1 << 15
_STEP_INSTRUCTIONS = 2


def bytes_on(variable: Variable, tiles: range) -> np.ndarray:
    """Tensors of more than one word start on a 64-bit boundary, as vector loads need."""
    layout = variable.layout
    edges = layout.start_of(np.arange(tiles.start, tiles.stop + 1))
    size = (np.full(len(tiles), layout.size) if layout.replicated else np.diff(edges)) * variable.dtype.itemsize
    return np.where(size <= 4, -(-size // 4) * 4, -(-size // ALIGNMENT) * ALIGNMENT)


def assign_slots(variables: list[Variable], live: list[int]) -> dict[Variable, int]:
    """First fit: variables with the same bytes on every tile share a slot if their lives never overlap."""
    table = _table(list(set(live)), len(variables))
    lives = np.packbits(table, axis=0).T
    slots: dict[Variable, int] = {}
    taken: list[int] = []
    candidates: dict[tuple[str, int], list[int]] = defaultdict(list)
    for variable in variables:
        life = int.from_bytes(lives[variable.id].tobytes())
        if life and variable.space == "tile":
            alike = candidates[_size_key(variable)]
            slot = next((slot for slot in alike if not taken[slot] & life), len(taken))
            if slot == len(taken):
                alike.append(slot)
                taken.append(0)
            slots[variable], taken[slot] = slot, taken[slot] | life
    return slots


def measure_memory(graph: Graph, steps: list[Step], live: list[int], traffic: TrafficCounter) -> MemoryUse:
    overhead = _overhead(graph, steps) + traffic.fragments * graph.machine.memory.exchange_fragment
    table, kinds = _table(live, len(graph.variables)), defaultdict(list)
    for variable in np.flatnonzero(table.any(axis=0)):
        if graph.variables[variable].space == "tile":
            kinds[_size_key(graph.variables[variable])].append(variable)
    if not kinds:
        return MemoryUse(overhead, overhead, np.full(len(steps), overhead.max()))
    moments, moment_of = distinct_rows(np.column_stack([table[:, ids].sum(axis=1) for ids in kinds.values()]))
    peak, fullest = np.empty(graph.tiles, np.int64), np.zeros(len(moments), np.int64)
    for start in range(0, graph.tiles, _TILES_AT_ONCE):
        tiles = range(start, min(start + _TILES_AT_ONCE, graph.tiles))
        columns = [bytes_on(graph.variables[ids[0]], tiles) for ids in kinds.values()]
        classes, class_of = distinct_rows(np.column_stack([*columns, overhead[start : tiles.stop]]))
        used = moments @ classes[:, :-1].T + classes[:, -1]
        peak[start : tiles.stop], fullest = used.max(axis=0)[class_of], np.maximum(fullest, used.max(axis=1))
    return MemoryUse(overhead, peak, fullest[moment_of])


def check_fit(executable: Executable) -> None:
    machine, memory = executable.machine, executable.memory
    remote = [variable for variable in executable.variables if variable.space == "remote"]
    needed = sum(variable.layout.size * variable.dtype.itemsize for variable in remote)
    if needed > (capacity := machine.remote_bytes * (machine.ipus or 1)):
        largest = max(remote, key=lambda variable: variable.layout.size * variable.dtype.itemsize)
        raise DoesNotFitError(
            f"The remote tensors need {needed:,} bytes, {needed - capacity:,} more than the machine's {capacity:,}. "
            f"The largest is '{largest.name}' ({largest.where}). Use more IPUs, or keep some data in host tensors."
        )
    step = int(memory.fullest.argmax())
    if memory.fullest[step] <= machine.tile_bytes:
        return
    live = executable.live_at(step)
    tile = int(sum((bytes_on(v, range(executable.tiles)) for v in live), memory.overhead).argmax())
    sizes = sorted(((int(bytes_on(v, range(tile, tile + 1))[0]), v) for v in live), key=lambda pair: -pair[0])
    lines = [f"  {size:>11,}  {v.name} ({v.dtype}, {v.where})" for size, v in sizes[:6] if size]
    raise DoesNotFitError(
        f"The program does not fit: tile {tile} needs {memory.peak[tile]:,} bytes, "
        f"{memory.peak[tile] - machine.tile_bytes:,} more than its {machine.tile_bytes:,}, at "
        f"{executable.steps[step].where}. {np.count_nonzero(memory.peak > machine.tile_bytes):,} of "
        f"{executable.tiles:,} tiles are over. Its largest tensors, in bytes:\n" + "\n".join(lines) + "\n"
        f"  {memory.overhead[tile]:>11,}  code and stack\nUse more tiles, a more even mapping or narrower types."
    )


def _size_key(variable: Variable) -> tuple[str, int]:
    return variable.layout.extent_key, variable.dtype.itemsize


def _table(live: list[int], variables: int) -> np.ndarray:
    width = variables // 8 + 1
    packed = np.frombuffer(b"".join(mask.to_bytes(width, "little") for mask in live), np.uint8)
    return np.unpackbits(packed.reshape(-1, width), axis=1, count=variables, bitorder="little")


def _overhead(graph: Graph, steps: list[Step]) -> np.ndarray:
    """A tile holds control code, its deepest stack, each kernel that it runs, and the arguments of each call."""
    costs = graph.machine.memory
    kernels: dict[int, tuple[Kernel, dict[int, np.ndarray | None]]] = {}
    transfers = sum(isinstance(step, Transfer | HostCall) for step in steps)
    control = costs.control_code + _STEP_INSTRUCTIONS * len(steps) * costs.instruction + transfers * costs.transfer_code
    arguments: dict[int, int] = defaultdict(int)
    tile_sets: dict[int, np.ndarray | None] = {}
    for compute in (compute for step in steps if isinstance(step, Superstep) for compute in step.computes):
        tile_sets[id(compute.tiles)] = compute.tiles
        arguments[id(compute.tiles)] += len(compute.args)
        kernels.setdefault(id(compute.kernel), (compute.kernel, {}))[1][id(compute.tiles)] = compute.tiles
    distinct: dict[str, tuple[Kernel, list[np.ndarray | None]]] = {}
    for kernel, places in kernels.values():
        distinct.setdefault(repr(kernel.body), (kernel, []))[1].extend(places.values())
    code, arrays = np.full(graph.tiles, control), np.zeros(graph.tiles, np.int64)
    for key, tiles in tile_sets.items():
        code[slice(None) if tiles is None else tiles] += arguments[key] * costs.argument
    for kernel, where_used in distinct.values():
        used = np.zeros(graph.tiles, bool)
        for tiles in where_used:
            used[slice(None) if tiles is None else tiles] = True
        code += used * (instruction_count(kernel.body) * costs.instruction)
        private = sum(_array_bytes(s.body) for s in walk(kernel.body) if isinstance(s, Workers))
        arrays = np.maximum(arrays, used * (_array_bytes(kernel.body) + private * (graph.machine.workers - 1)))
    return code + arrays + costs.reserved + costs.stack


def _array_bytes(body: list) -> int:
    return sum(s.buffer.size * s.buffer.dtype.itemsize for s in walk(body) if isinstance(s, Clear))
