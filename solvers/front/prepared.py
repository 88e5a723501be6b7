"""A matrix on the tiles with its solver, for one solve or many."""

import dataclasses
import math
import os
import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
from scipy import sparse

from ipusim.dsl import DType, Program, float32, float64
from ipusim.errors import DoesNotFitError, ForeignCheckpointError, InputError
from ipusim.launch.engine import require_host_memory
from ipusim.machine import Machine
from ipusim.options import RunOptions, only, settle, shows_options

from ..config import ConfigLike, RunConfig, load_config, with_limits
from ..methods.nest import has_plug_in
from ..operators.columns import MAX_COLUMNS
from ..problems.poisson import Poisson
from ..problems.row_source import RowSource
from ..problems.sources import HostMatrix, host_matrix
from ..problems.traits import inspect
from ..tiling.tiled import as_partition, check_room, least_data_bytes
from ..words import counted
from . import automatic, salvage
from .escalation import Escalation
from .form_ladders import own_ladder
from .forms import Form
from .hinting import hints_as_keys, hints_for
from .iterates import Iterates
from .least_squares.runner import FittingRunner
from .least_squares.system import FittingSystem
from .loading import load
from .options import SolveOptions
from .profile import SolveRecorder
from .program import Demands
from .result import SolveResult, in_sequence
from .runner import Runner
from .system import System, Treatment
from .vectors import Case

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

# A product with more rows stays on the tiles unless it is asked for.
_MAX_FETCHED_ROWS = 2**22


class PreparedSolver:
    """A matrix on the tiles with its solver. Make one with `prepare`, and close it, or use it in a `with` block.

    Threads may share it: their calls take turns.
    """

    @shows_options(SolveOptions)
    def __init__(self, A: Any, config: ConfigLike, *, reusable: bool, **options: Unpack[SolveOptions]) -> None:
        start = time.perf_counter()
        self._given = options = settle(SolveOptions, options)
        self._limits = automatic.Limits(options["rtol"], options["atol"], options["maxiter"])
        self._say = options["on_note"] or (lambda note: None)
        self._turn = threading.RLock()
        self._machine = Machine.load(options["machine"])

        config = load_config(config)
        if options["read_as"] is not None:
            config = config.model_copy(update={"read_as": options["read_as"]})
        given = _given_matrix(A, config)
        matrix, name, self._workers = load(given, config.read_as, only(RunOptions, options), options["on_stage"])
        self._form = Form.of(matrix, config)
        self.shape: tuple[int, int] = matrix.shape
        rows = self.shape[0]
        partition = config.partition if options["partition"] is None else options["partition"]
        self._partition = as_partition(partition, rows)
        self.tiles = self._tile_count(config.tiles if options["tiles"] is None else options["tiles"])
        self._config = self._completed(config)

        fetch = rows <= _MAX_FETCHED_ROWS if options["fetch"] is None else options["fetch"]
        self._hints = hints_for(rows, config, options)
        self._demands = Demands(
            reusable,
            fetch or config.benchmark != "spmv",
            observer=options["on_iteration"],
            hints=self._form.hints(self._hints),
            is_complex=self._form.has_complex_entries,
        )
        template = options["record"] or config.profile_directory
        self._profile = SolveRecorder(template, name, rows, self.tiles) if template else None
        self._options = only(RunOptions, {**options, "record": self._profile})
        if not self._workers.in_process:
            # The tiles go where their data is.
            self._options = settle(RunOptions, {**self._options, "runtime": "ray"})
        self._runner: Runner | None = None
        self._transposed: PreparedSolver | None = None
        self._escalation = self._plan()
        self._widest = MAX_COLUMNS
        self._old_checkpoint = salvage.first_format(options["resume"])
        self._solves = 0
        self._setup_seconds = time.perf_counter() - start

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the tiles' memory and any Ray actors."""
        with self._turn:
            if self._runner:
                self._runner.close()
            if self._transposed:
                self._transposed.close()
            self._workers.close()

    def solve(self, b: Any = None, x0: Any = None, *, check: bool = True) -> SolveResult:
        """Solve for a right-hand side, or for the columns of an array of shape (n, k).

        Only the first call compiles, unless the number of columns changes or an automatic solver has to escalate.
        """
        return self._solve(b, x0, check, float32)

    def update(self, A: Any) -> None:
        """Take new values. A may store fewer positions than the first matrix, but no others."""
        if isinstance(A, str | os.PathLike | RowSource):
            A, _ = user_matrix(A, self._config)
        with self._turn:
            self._form = self._form.with_values(A)
            if self._runner:
                self._runner.update(self._A)
            if self._transposed:
                self._transposed.update(self._form.adjoint())
            # The method that the last values needed says nothing about these.
            self._escalation = self._plan()

    def as_operator(self, *, check: bool = True) -> "LinearOperator":
        """The map from b to the solution, for SciPy; with the config {"benchmark": "spmv"}, from x to A x in float64.

        Its adjoint is a second prepared solver, which is made when it is first used and closed with this one.
        """
        from scipy.sparse.linalg import LinearOperator

        def apply(v: np.ndarray, transposed: bool = False) -> np.ndarray:
            if np.iscomplexobj(v) and not self._form.has_complex_entries:
                return apply(v.real, transposed) + 1j * apply(v.imag, transposed)
            solver = self._transpose() if transposed else self
            return np.reshape(np.asarray(solver._solve(v, None, check, float64).x), (-1, *np.shape(v)[1:]))

        backwards = partial(apply, transposed=True)
        dtype = np.complex128 if self._form.has_complex_entries else np.float64
        return LinearOperator(self.shape[::-1], apply, rmatvec=backwards, matmat=apply, rmatmat=backwards, dtype=dtype)

    @property
    def _A(self) -> HostMatrix:
        """The real matrix that stands for the user's."""
        return self._form.matrix

    def _cases(self, b: Any, x0: Any) -> list[Case]:
        """Complex vectors beside a real matrix make another system of it, which needs another program."""
        form, cases = self._form.pose(self._config, b, x0)
        if form is not self._form:
            self._form = form
            self._demands = dataclasses.replace(self._demands, hints=form.hints(self._hints))
            self._restart_with()
            self._escalation = self._plan()
        return cases

    def _solve(self, b: Any, x0: Any, check: bool, product_type: DType) -> SolveResult:
        with self._turn, self._profile.lock if self._profile else nullcontext():
            if self._config.benchmark == "spmv":
                fetch = self._demands.fetch or product_type == float64
                self._demands = dataclasses.replace(self._demands, product_type=product_type, fetch=fetch)
            check_room(self._A, self._machine, self.tiles)
            require_host_memory(least_data_bytes(self._A), self._options)
            cases = self._cases(b, x0)
            result = self._form.result(self._solve_or_salvage(cases))
            self._solves += 1
            if self._profile:
                self._profile.save(result)
        if check:
            result.raise_if_failed()
        return result

    def _program(self, b: Any, x0: Any) -> Program:
        cases = self._cases(b, x0)
        config = self._with(self._escalation.first_variant) if self._escalation else self._config
        width = self._width(len(cases))
        return self._runner_for(config, width).trace(cases[:width]).program

    def _transpose(self) -> "PreparedSolver":
        if isinstance(self._form.A, Poisson):
            return self
        with self._turn:
            if self._transposed is None:
                own_files = dict.fromkeys(("record", "checkpoint", "checkpoint_every", "resume", "callback"))
                options: Any = {**self._given, **own_files}
                config = self._config.model_copy(update={"profile_directory": None})
                self._transposed = PreparedSolver(self._form.adjoint(), config, reusable=True, **options)
            return self._transposed

    # Choosing the method

    def _completed(self, config: RunConfig) -> RunConfig:
        """The config with the keywords laid over it, so that it repeats the run alone."""
        changes: dict[str, Any] = {"tiles": self.tiles}
        if isinstance(self._given["partition"], str | os.PathLike):
            changes["partition"] = str(self._given["partition"])
        changes |= hints_as_keys(self._given)
        limits = [name for name, value in self._limits._asdict().items() if value is not None]
        if limits and config.benchmark == "spmv":
            raise InputError(f"{' and '.join(limits)} cannot apply to spmv, which multiplies once and solves nothing.")
        if config.solver:
            changes["solver"] = with_limits(config.solver, *self._limits)
        return config.model_copy(update=changes)

    def _plan(self) -> Escalation | None:
        if self._config.solver or self._config.benchmark == "spmv":
            return None
        scaling = self._config.document().get("scaling")
        if own := own_ladder(self._form, self.tiles, self._machine, scaling, self._limits):
            self._say(f"The matrix is {own.description}. Using {counted(self.tiles, 'tile')}.")
            return Escalation(own.rungs, self._say, stops_at_limit=self._limits.maxiter is not None)
        hints = self._demands.hints
        traits = inspect(self._A, hints)
        rungs = automatic.ladder(self._A, traits, self.tiles, self._machine, scaling, self._limits, hints)
        self._say(f"The matrix is {traits}, which suggests {rungs[0].method}. Using {counted(self.tiles, 'tile')}.")
        return Escalation(rungs, self._say, stops_at_limit=self._limits.maxiter is not None)

    def _with(self, variant: dict[str, Any]) -> RunConfig:
        """What the user did set is kept. A partition given as an array cannot be written into a config."""
        chosen = {key: value for key, value in variant.items() if key != "partition" or self._partition is None}
        return load_config(chosen | self._config.document())

    def _tile_count(self, tiles: Any) -> int:
        if tiles is None and isinstance(self._partition, np.ndarray):
            tiles = max(int(self._partition.max()) + 1, 1)
        elif tiles is None:
            tiles = self._form.default_tiles(self._machine)
        if not isinstance(tiles, int | np.integer) or isinstance(tiles, bool):
            raise InputError(f"The number of tiles must be a whole number, not {tiles!r}.")
        self._machine.holding(int(tiles))
        return int(tiles)

    # Running

    def _solve_or_salvage(self, cases: list[Case]) -> SolveResult:
        """A checkpoint of format 1 resumes exactly if it can. Otherwise its solve starts from the stored iterate."""
        old = self._old_checkpoint
        if old is None:
            return self._solve_cases(cases)
        if self._options["resume"] is not None:
            try:
                result = self._solve_cases(cases)
                self._old_checkpoint = None
                return result
            except ForeignCheckpointError:
                # Nothing may be saved over it until its own solve is reached.
                self._restart_with(resume=None, checkpoint=None, checkpoint_every=None)
        if self._solves < old.identity.run:
            return self._solve_cases(cases)

        x = salvage.salvaged(old, self._A, cases[0], self._machine, self.tiles, self._partition)
        self._old_checkpoint = None
        self._restart_with(checkpoint=self._given["checkpoint"], checkpoint_every=self._given["checkpoint_every"])
        note = (
            f"The checkpoint is from ipusim {old.release}, which traced this solve in another way. The solve went on "
            "from the stored iterate, so iterations and cycles count from there."
        )
        self._say(note)
        result = self._solve_cases([dataclasses.replace(cases[0], x0=x), *cases[1:]])
        return dataclasses.replace(result, notes=[*result.notes, note])

    def _restart_with(self, **changes: Any) -> None:
        self._options = settle(RunOptions, {**self._options, **changes})
        if self._runner:
            self._runner.close()
            self._runner = None

    def _solve_cases(self, cases: list[Case]) -> SolveResult:
        if self._escalation is None:
            return self._run(self._config, cases)
        return self._escalation.climb(lambda variant: self._run(self._with(variant), cases))

    def _run(self, config: RunConfig, cases: Sequence[Case]) -> SolveResult:
        """As many columns at once as the tiles have room for."""
        while True:
            width = self._width(len(cases))
            try:
                result = self._run_batches(config, cases, width)
                break
            except DoesNotFitError:
                if width == 1:
                    raise
                self._widest = width // 2
        self._options = settle(RunOptions, {**self._options, "resume": None})
        result.host_seconds["setup"] += self._setup_seconds
        self._setup_seconds = 0
        return result

    def _run_batches(self, config: RunConfig, cases: Sequence[Case], width: int) -> SolveResult:
        if width < len(cases):
            self._demands = dataclasses.replace(self._demands, reusable=True)
        runner = self._runner_for(config, width)
        callback = self._given["callback"]
        iterates = Iterates(lambda x: callback(self._form.solution(x)), self._A, cases) if callback else None
        results = []
        for first in range(0, len(cases), width):
            listener = partial(iterates.show, first) if iterates else None
            results.append(runner.run(cases[first : first + width], listener))
        return in_sequence(results)

    def _width(self, columns: int) -> int:
        batches = math.ceil(columns / self._widest)
        return math.ceil(columns / batches)

    def _runner_for(self, config: RunConfig, width: int) -> Runner:
        start = time.perf_counter()
        old = self._runner
        if old and (old.config, old.width, old.demands) == (config, width, self._demands):
            return old
        if old:
            old.close()
        is_product = config.benchmark == "spmv" or config.solver is None
        keeps_units = not is_product and config.solver is not None and has_plug_in(config.solver)
        treatment = Treatment("none" if is_product else config.scaling, keeps_units)
        kinds: tuple[Any, Any] = (FittingSystem, FittingRunner) if self._form.fits else (System, Runner)
        make_system, make_runner = kinds
        if old and (old.system.treatment, old.config.partition) == (treatment, config.partition):
            system = old.system
        else:
            partition = config.partition if self._partition is None else self._partition
            partition = self._form.partition(partition, self._machine, self.tiles)
            system = make_system(self._A, self._machine, self.tiles, partition, treatment, self._workers)
        listens = self._given["callback"] is not None
        runner: Runner = make_runner(system, config, width, self._demands, self._options, listens)
        self._runner = runner
        self._setup_seconds += time.perf_counter() - start
        return runner


def user_matrix(A: Any, config: RunConfig) -> tuple[sparse.csr_array | Poisson, str]:
    """The matrix that was given, or else the config's, and a short name for it."""
    return host_matrix(_given_matrix(A, config), config.read_as, any_kind=True)


def _given_matrix(A: Any, config: RunConfig) -> Any:
    if A is None:
        A = config.matrix if config.poisson is None else Poisson.parse(config.poisson)
    if A is None:
        raise InputError("There is no matrix. Give -m FILE or -p NX,NY,NZ, or the key 'matrix' in the config.")
    return A
