"""Whether a problem fits in tile memory, and how many IPUs it needs. Programs are compiled and never run."""

import dataclasses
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
from ipusim.solvers.config import ConfigLike, load_config
from ipusim.solvers.front.forms import Form
from ipusim.solvers.front.prepared import user_matrix
from ipusim.solvers.tiling.partition import METHODS

# The solvers refuse to lay out tiles that are far too full. Up to this size they are shown huge ones instead.
_MAX_ROWS_LAID_OUT = 1 << 22
_HUGE_TILE_BYTES = 1 << 30
# Some counts of IPUs cut a problem worse than smaller ones do, so a few below the first that fails are tried too.
_LOOK_BELOW = 4
_MAX_GROWTH = 8


@dataclass(frozen=True)
class Fit:
    """The answer of `fit`."""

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
    search: bool = True,
) -> Fit:
    """The memory that `ipusim.solve` needs with these arguments; with no config, for the first method that it tries.

    A may also be a `Program`, and then stands alone. With `search`, the fewest IPUs are looked for too, and `on_trial`
    is called with each number of IPUs that is tried.
    """
    if isinstance(A, Program):
        return _judge(compile_graph(A._graph, must_fit=False), {})
    problem = _Problem(A, b, config, Machine.load(machine), partition)
    result, executable = problem.lay_out(problem.tile_count(tiles))
    if problem.has_own_mapping or not search:
        return result
    if executable and result.fits and executable.tiles <= problem.machine.tiles_per_ipu:
        return dataclasses.replace(result, fewest_ipus=1, partition_ipus=1)
    trials = _Search(problem, executable, on_trial)
    fewest = trials.fewest()
    power_of_two = trials.power_of_two(fewest) if fewest else None
    return dataclasses.replace(result, fewest_ipus=fewest, partition_ipus=power_of_two)


class _Problem:
    """A solve that can be compiled for any number of tiles."""

    def __init__(self, A: Any, b: Any, config: ConfigLike, machine: Machine, partition: Any) -> None:
        self.machine = machine
        self._config = load_config(config).model_copy(update={"profile_directory": None})
        self.matrix, self._name = user_matrix(A, self._config)
        self.rows: int = self.matrix.shape[0]
        self.form = Form.of(self.matrix, self._config)
        self._b = b
        self._partition = self._config.partition if partition is None else partition
        is_method = isinstance(self._partition, str) and self._partition in METHODS
        self.has_own_mapping = self._partition is not None and not is_method

    def tile_count(self, given: int | None) -> int | None:
        """As `solve` would choose it. None leaves it to the user's own mapping."""
        tiles = self._config.tiles if given is None else given
        if tiles is None and not self.has_own_mapping:
            return self.form.default_tiles(self.machine)
        return tiles

    def lay_out(self, tiles: int | None) -> tuple[Fit, Executable | None]:
        try:
            executable = self.compile(tiles, self.machine)
        except DoesNotFitError as error:
            if self.rows > _MAX_ROWS_LAID_OUT:
                return Fit(False, str(error), None), None
            executable = self.compile(tiles, Machine.load(self.machine, tile_bytes=_HUGE_TILE_BYTES))
        facts = {"problem": self._name, "rows": self.rows, "config": self._config.document()}
        return _judge(executable, facts), executable

    def compile(self, tiles: int | None, shown: Machine) -> Executable:
        """The solvers see the machine `shown`, but the executable has the true size of a tile."""
        program = build_program(
            self.matrix, self._b, self._config, tiles=tiles, machine=shown, partition=self._partition
        )
        real = program.machine.model_copy(update={"tile_bytes": self.machine.tile_bytes})
        return compile_graph(dataclasses.replace(program._graph, machine=real), must_fit=False)


class _Search:
    """The search for the fewest IPUs. `asked` is the executable for the user's own number of tiles, if there is one."""

    def __init__(self, problem: _Problem, asked: Executable | None, on_trial: Callable[[int], None] | None) -> None:
        self._problem = problem
        self._asked = asked
        self._on_trial = on_trial
        self._machine = Machine.load(problem.machine, ipus=None)
        self._most = min(self._machine.ipus_for(problem.rows), MAX_TILES // self._machine.tiles_per_ipu)
        self._tried: dict[int, MemoryUse | None] = {}

    def fewest(self) -> int | None:
        """A number of IPUs that holds the problem, where one fewer does not."""
        bounds = self._grow(self._first_guess())
        return self._look_below(self._bisect(*bounds)) if bounds else None

    def power_of_two(self, fewest: int) -> int | None:
        """More IPUs can cut a problem worse, so the next power of two is tried, and if need be the one after it."""
        following = 1 << (fewest - 1).bit_length()
        for ipus in (following, 2 * following):
            if ipus * self._machine.tiles_per_ipu <= MAX_TILES and self._fits(ipus):
                return ipus
        return None

    def _first_guess(self) -> int:
        """The IPUs that the data would fill if it could be spread evenly."""
        machine = self._machine
        # The default leaves tiles mostly empty, and a trial takes time in proportion to its tiles.
        roomy = min(machine.ipus_for(self._problem.form.default_tiles(machine) // 3 + 1), self._most)
        memory = self._asked.memory if self._asked else self._memory(roomy)
        if memory is None:
            return roomy
        room = max(machine.tile_bytes - int(memory.overhead.min()), 1)
        data = (memory.peak - memory.overhead).sum()
        return min(max(math.ceil(data / room / machine.tiles_per_ipu), 1), self._most)

    def _grow(self, ipus: int) -> tuple[int, int] | None:
        """A number that is too small, or 0, and one that is enough. Each step is in proportion to the overflow."""
        too_few = 0
        stalls = 0
        while not self._fits(ipus):
            memory = self._memory(ipus)
            before = self._memory(too_few) if too_few else None
            gained_nothing = memory and before and memory.peak.max() > 0.99 * before.peak.max()
            stalls = stalls + 1 if gained_nothing else 0
            # Code, or one long row, fills a tile however many there are.
            if ipus == self._most or stalls > _LOOK_BELOW:
                return None
            overflow = memory.peak.max() / self._machine.tile_bytes if memory else _MAX_GROWTH
            growth = min(overflow * 1.25 ** max(stalls - 1, 0), _MAX_GROWTH)
            too_few = ipus
            ipus = min(max(math.ceil(ipus * growth), ipus + 1), self._most)
        return too_few, ipus

    def _bisect(self, too_few: int, enough: int) -> int:
        """The answer is mostly just under `enough`, so the steps down from there start small and double."""
        stride = 1
        while enough - too_few > 1:
            middle = max(enough - stride, (too_few + enough) // 2)
            stride *= 2
            if self._fits(middle):
                enough = middle
            else:
                too_few = middle
        return enough

    def _look_below(self, enough: int) -> int:
        ipus = enough - 1
        while ipus >= max(1, enough - _LOOK_BELOW):
            memory = self._memory(ipus)
            if memory is None or memory.peak.mean() > self._machine.tile_bytes:
                break
            if self._fits(ipus):
                enough = ipus
            ipus -= 1
        return enough

    def _fits(self, ipus: int) -> bool:
        memory = self._memory(ipus)
        return memory is not None and bool(memory.peak.max() <= self._machine.tile_bytes)

    def _memory(self, ipus: int) -> MemoryUse | None:
        """None if the tiles are too full even to lay out."""
        if ipus not in self._tried:
            if self._on_trial:
                self._on_trial(ipus)
            self._tried[ipus] = self._try(min(ipus * self._machine.tiles_per_ipu, self._problem.rows))
        return self._tried[ipus]

    def _try(self, tiles: int) -> MemoryUse | None:
        if self._asked and self._asked.tiles == tiles:
            return self._asked.memory
        try:
            return self._problem.compile(tiles, self._machine).memory
        except DoesNotFitError:
            return None


def _judge(executable: Executable, facts: dict[str, Any]) -> Fit:
    refusal = None
    try:
        check_fit(executable)
    except DoesNotFitError as error:
        refusal = str(error)
        facts = facts | {"error": refusal}
    record = make_record(executable, None, (), {"status": "compiled"} | facts)
    return Fit(refusal is None, refusal, record)
