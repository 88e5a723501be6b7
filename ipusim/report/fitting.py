"""Whether a problem fits in tile memory, and how many IPUs it needs. Programs are compiled and never run."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ipusim.compiler import compile_graph
from ipusim.compiler.executable import Executable, MemoryUse
from ipusim.compiler.memory import check_fit
from ipusim.dsl import Program
from ipusim.errors import DoesNotFitError
from ipusim.machine import Machine
from ipusim.machine.model import MAX_TILES
from ipusim.runtime.records import Record
from ipusim.runtime.records.tables import make_record
from ipusim.solvers import build_program
from ipusim.solvers.automatic import default_tiles
from ipusim.solvers.config import ConfigLike, load_config
from ipusim.solvers.prepared import user_matrix
from ipusim.solvers.tiling.partition import METHODS

# The solvers refuse to lay out tiles that are far too full. Up to this size they are shown huge ones instead.
_MAX_ROWS_LAID_OUT = 1 << 22
_HUGE_TILE_BYTES = 1 << 30
# Some counts of IPUs cut a problem worse than smaller ones do, so a few below the first that fails are tried too.
_LOOK_BELOW = 4


@dataclass(frozen=True)
class Fit:
    fits: bool
    refusal: str | None
    """Why it does not fit."""
    record: Record | None
    """The tables `memory`, `tiles` and `steps` are filled in. None if the tiles are too full even to lay out."""
    fewest_ipus: int | None = None
    """With all their tiles in use. None if no number is enough, or if the mapping to tiles is the user's own."""
    partition_ipus: int | None = None
    """The smallest power of two that holds it, from `fewest_ipus` up. A pod is handed out only in such parts."""


def fit(
    A: Any,
    b: Any = None,
    config: ConfigLike = None,
    *,
    tiles: int | None = None,
    machine: Machine | str | Path = "gc200",
    partition: Any = None,
    on_trial: Callable[[int], None] | None = None,
) -> Fit:
    """The memory that `ipusim.solve` needs with these arguments; with no config, for the first method that it tries.

    A may also be a `Program`, and then stands alone. `on_trial` is called with each number of IPUs that is tried.
    """
    if isinstance(A, Program):
        return _judge(compile_graph(A._graph, must_fit=False), {})
    settings = load_config(config).model_copy(update={"profile_directory": None})
    model, (matrix, name) = Machine.load(machine), user_matrix(A, settings)
    partition = settings.partition if partition is None else partition
    own_mapping = partition is not None and not (isinstance(partition, str) and partition in METHODS)
    tiles = settings.tiles if tiles is None else tiles
    if tiles is None and not own_mapping:
        tiles = default_tiles(matrix, model)

    def compiled(count: int | None, on: Machine) -> Executable:
        program = build_program(matrix, b, settings, tiles=count, machine=on, partition=partition)
        real = program.machine.model_copy(update={"tile_bytes": model.tile_bytes})
        return compile_graph(dataclasses.replace(program._graph, machine=real), must_fit=False)

    facts = {"problem": name, "rows": matrix.shape[0], "config": settings.document()}
    asked: Executable | None = None
    try:
        asked = compiled(tiles, model)
    except DoesNotFitError as error:
        result = Fit(False, str(error), None)
        if matrix.shape[0] <= _MAX_ROWS_LAID_OUT:
            asked = compiled(tiles, Machine.load(model, tile_bytes=_HUGE_TILE_BYTES))
    if asked:
        result = _judge(asked, facts)
    if own_mapping:
        return result
    assert tiles is not None
    if result.fits and tiles <= model.tiles_per_ipu:
        return dataclasses.replace(result, fewest_ipus=1, partition_ipus=1)

    unlimited = Machine.load(model, ipus=None)

    @functools.cache
    def memory_on(ipus: int) -> MemoryUse | None:
        if on_trial:
            on_trial(ipus)
        count = min(ipus * model.tiles_per_ipu, matrix.shape[0])
        try:
            return (asked if asked and count == tiles else compiled(count, unlimited)).memory
        except DoesNotFitError:
            return None

    most = min(model.ipus_for(matrix.shape[0]), MAX_TILES // model.tiles_per_ipu)
    # The default leaves tiles mostly empty, and a trial takes time in proportion to its tiles.
    roomy = min(model.ipus_for(default_tiles(matrix, unlimited) // 3 + 1), most)
    sample = asked.memory if asked else memory_on(roomy)
    first = min(_guess(sample, model), most) if sample else roomy
    fewest = _fewest(memory_on, model, first, most)
    partition_ipus = _power_of_two(memory_on, model, fewest) if fewest else None
    return dataclasses.replace(result, fewest_ipus=fewest, partition_ipus=partition_ipus)


def _judge(executable: Executable, facts: dict[str, Any]) -> Fit:
    record = make_record(executable, None, (), {"status": "compiled"} | facts)
    try:
        check_fit(executable)
    except DoesNotFitError as error:
        return Fit(False, str(error), record)
    return Fit(True, None, record)


def _guess(memory: MemoryUse, machine: Machine) -> int:
    """The IPUs that the data would fill if it could be spread evenly."""
    room = max(machine.tile_bytes - int(memory.overhead.min()), 1)
    return max(1, math.ceil((memory.peak - memory.overhead).sum() / room / machine.tiles_per_ipu))


def _power_of_two(memory_on: Callable[[int], MemoryUse | None], machine: Machine, fewest: int) -> int | None:
    """More IPUs can cut a problem worse, so the next power of two is tried, and if need be the one after it."""
    following = 1 << (fewest - 1).bit_length()
    for ipus in (following, 2 * following):
        memory = memory_on(ipus) if ipus * machine.tiles_per_ipu <= MAX_TILES else None
        if memory is not None and memory.peak.max() <= machine.tile_bytes:
            return ipus
    return None


def _fewest(memory_on: Callable[[int], MemoryUse | None], machine: Machine, first: int, most: int) -> int | None:
    """Grow in proportion to the overflow until it fits, then bisect. The answer fits, and one IPU fewer does not."""

    def fits(ipus: int) -> bool:
        memory = memory_on(ipus)
        return memory is not None and memory.peak.max() <= machine.tile_bytes

    low, high, stalled = 0, first, 0
    while not fits(high):
        memory, before = memory_on(high), memory_on(low) if low else None
        stalled = stalled + 1 if memory and before and memory.peak.max() > 0.99 * before.peak.max() else 0
        # Code, or one long row, fills a tile however many there are.
        if high == most or stalled > _LOOK_BELOW:
            return None
        growth = memory.peak.max() / machine.tile_bytes * 1.25 ** max(stalled - 1, 0) if memory else 8
        low, high = high, min(max(math.ceil(high * min(growth, 8)), high + 1), most)
    stride = 1
    while high - low > 1:
        middle, stride = max(high - stride, (low + high) // 2), stride * 2
        low, high = (low, middle) if fits(middle) else (middle, high)
    ipus = high - 1
    while ipus >= max(1, high - _LOOK_BELOW):
        memory = memory_on(ipus)
        if memory is None or memory.peak.mean() > machine.tile_bytes:
            break
        high, ipus = ipus if fits(ipus) else high, ipus - 1
    return high
