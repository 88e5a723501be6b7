"""The Python interface: `solve` for one solve, `prepare` for many, and `build_program` for none."""

import dataclasses
import os
import threading
import time
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
from scipy import sparse

from ipusim.documents import preset_names
from ipusim.dsl import Program
from ipusim.errors import DoesNotFitError, ForeignCheckpointError, InputError
from ipusim.machine import Machine
from ipusim.options import RunOptions, only, settle, shows_options

from . import automatic
from .config import ConfigLike, RunConfig, load_config
from .files import as_matrix, as_vector, read_matrix, read_vector
from .matching import SingularPatternError
from .options import SolveOptions
from .outcome import counted
from .poisson import Poisson
from .profile import SolveRecorder
from .result import Attempt, SolveResult
from .runner import Runner
from .system import RowSums, System, UserMatrix, Vector, product
from .tiling.partition import METHODS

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
        options = settle(SolveOptions, options)
        tiles = options["tiles"]
        partition = options["partition"]
        fetch = options["fetch"]
        self._reusable = reusable
        self._on_note = options["on_note"] or (lambda note: None)
        self._on_iteration = options["on_iteration"]
        self._turn = threading.RLock()
        self._config = load_config(config)
        self._machine = Machine.load(options["machine"])
        self._A, name = user_matrix(A, self._config)
        self.shape: tuple[int, int] = self._A.shape
        self._partition = self._checked_partition(self._config.partition if partition is None else partition)
        self.tiles = self._tile_count(self._config.tiles if tiles is None else tiles)
        self._fetch = self._config.benchmark != "spmv" or (
            self.shape[0] <= _MAX_FETCHED_ROWS if fetch is None else fetch
        )
        named = {"partition": str(partition)} if isinstance(partition, str | os.PathLike) else {}
        self._config = self._config.model_copy(update={"tiles": self.tiles, **named})
        template = options["record"] or self._config.profile_directory
        self._profile = SolveRecorder(template, name, self.shape[0], self.tiles) if template else None
        self._options = only(RunOptions, {**options, "record": self._profile})
        self._runner: Runner | None = None
        self._rungs = self._plan()
        self._setup_seconds = time.perf_counter() - start

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._turn:
            if self._runner:
                self._runner.close()

    def solve(self, b: Any = None, x0: Any = None, *, check: bool = True) -> SolveResult:
        """Solve for a right-hand side. Only the first call compiles, unless an automatic solver has to escalate."""
        with self._turn, self._profile.lock if self._profile else nullcontext():
            vectors = self._vectors(b, x0)
            result = self._escalate(*vectors) if self._rungs else self._run(self._config, *vectors)
            if self._profile:
                self._profile.save(result)
        if check:
            result.raise_if_failed()
        return result

    def update(self, A: Any) -> None:
        """Take new values. A may store fewer positions than the first matrix, but no others."""
        new = as_matrix(A)
        if isinstance(self._A, Poisson):
            raise InputError("A generated Poisson matrix is fixed. Prepare `Poisson(...).tocsr()` to change values.")
        with self._turn:
            self._A = _on_pattern(new, self._A)
            if self._runner:
                self._runner.update(self._A)

    def as_operator(self, *, check: bool = True) -> "LinearOperator":
        """The map from b to the solution, for SciPy; with the config {"benchmark": "spmv"}, from x to A x."""
        from scipy.sparse.linalg import LinearOperator

        return LinearOperator(self.shape, matvec=lambda v: self.solve(v, check=check).x, dtype=np.float64)

    def _program(self, b: Any, x0: Any) -> Program:
        config = self._with(self._rungs[0].variants[0]) if self._rungs else self._config
        return self._runner_for(config).build(*self._vectors(b, x0))[0].program

    def _plan(self) -> list[automatic.Rung]:
        if self._config.solver or self._config.benchmark == "spmv":
            return []
        traits = automatic.inspect(self._A)
        self._on_note(f"The matrix is {traits}. Using {counted(self.tiles, 'tile')}.")
        return automatic.ladder(self._A, traits, self.tiles, self._machine, self._config.document().get("scaling"))

    def _escalate(self, b: Vector, x0: Vector) -> SolveResult:
        """Each rung starts from x0, so that the config of the last one reproduces the result on its own."""
        attempts: list[Attempt] = []
        results: list[SolveResult] = []
        refusal: InputError | None = None
        for number, rung in enumerate(self._rungs):
            self._on_note(f"Trying {rung.method}.")
            try:
                result = self._first_that_fits(rung, b, x0)
            except (DoesNotFitError, SingularPatternError) as error:
                refusal = refusal or error
                attempts.append(Attempt(rung.method, _refusal_reason(error)))
                self._on_note(f"  Skipped: {attempts[-1].reason}.")
                continue
            except ForeignCheckpointError as error:
                refusal = error
                self._on_note("  Skipped: the checkpoint is not of this method.")
                continue
            self._options = settle(RunOptions, {**self._options, "resume": None})
            results.append(result)
            attempts.append(Attempt(rung.method, result.reason, result.residual, result.krylov_iterations))
            if result.converged:
                self._rungs = self._rungs[number:]
                break
            self._on_note(f"  {result.reason.capitalize()} at a true residual of {result.residual:.2e}.")
        if not results:
            assert refusal is not None
            raise refusal
        best = min(results, key=lambda result: result.residual or 0)
        seconds = {key: sum(result.host_seconds[key] for result in results) for key in best.host_seconds}
        message = best.message if best.converged else automatic.failure_message(best, attempts)
        return dataclasses.replace(best, attempts=attempts, host_seconds=seconds, message=message)

    def _first_that_fits(self, rung: automatic.Rung, b: Vector, x0: Vector) -> SolveResult:
        while True:
            try:
                return self._run(self._with(rung.variants[0]), b, x0)
            except DoesNotFitError:
                if len(rung.variants) == 1:
                    raise
                del rung.variants[0]

    def _with(self, variant: dict[str, Any]) -> RunConfig:
        """What the user did set is kept. A partition given as an array cannot be written into a config."""
        chosen = {key: value for key, value in variant.items() if key != "partition" or self._partition is None}
        return load_config(chosen | self._config.document())

    def _run(self, config: RunConfig, b: Vector, x0: Vector) -> SolveResult:
        result = self._runner_for(config).run(b, x0)
        result.host_seconds["setup"] += self._setup_seconds
        self._setup_seconds = 0
        return result

    def _runner_for(self, config: RunConfig) -> Runner:
        old, start = self._runner, time.perf_counter()
        if old and old.config == config:
            return old
        self.close()
        if old and old.config.scaling == config.scaling:
            system = old.system
        else:
            scaling = "none" if config.benchmark == "spmv" else config.scaling
            partition = config.partition if self._partition is None else self._partition
            system = System.create(self._A, self._machine, self.tiles, partition, scaling, self._reusable)
        self._runner = Runner(system, config, self._reusable, self._fetch, self._on_iteration, self._options)
        self._setup_seconds += time.perf_counter() - start
        return self._runner

    def _vectors(self, b: Any, x0: Any) -> tuple[Vector, Vector]:
        config = self._config
        guess = self._vector(next(v for v in (x0, config.x0, 0) if v is not None), "x0")
        if config.benchmark == "spmv":
            return self._vector(next(v for v in (b, config.x, config.b, 1) if v is not None), "x"), 0.0
        if b is not None or config.b is not None:
            return self._vector(config.b if b is None else b, "b"), guess
        solution = self._vector(1 if config.x is None else config.x, "x")
        if isinstance(self._A, Poisson) and isinstance(solution, float):
            return RowSums(solution), guess
        return product(self._A, np.broadcast_to(solution, self.shape[0])), guess

    def _vector(self, given: Any, name: str) -> np.ndarray | float:
        if isinstance(given, str | os.PathLike):
            return read_vector(given, self.shape[0])
        return float(as_vector(given, 1, name)[0]) if np.isscalar(given) else as_vector(given, self.shape[0], name)

    def _checked_partition(self, given: Any) -> str | np.ndarray | None:
        if given is None or (isinstance(given, str) and given in METHODS):
            return given
        if isinstance(given, str) and not os.path.exists(os.path.expanduser(given)):
            raise InputError(f"The partition '{given}' is neither a file nor one of: {', '.join(METHODS)}.")
        return np.broadcast_to(self._vector(given, "partition"), self.shape[0])

    def _tile_count(self, tiles: Any) -> int:
        if tiles is None and isinstance(self._partition, np.ndarray):
            tiles = max(int(self._partition.max()) + 1, 1)
        elif tiles is None:
            tiles = automatic.default_tiles(self._A, self._machine)
        if not isinstance(tiles, int | np.integer) or isinstance(tiles, bool):
            raise InputError(f"The number of tiles must be a whole number, not {tiles!r}.")
        self._machine.holding(int(tiles))
        return int(tiles)


@shows_options(SolveOptions)
def solve(
    A: Any,
    b: Any = None,
    config: ConfigLike = None,
    *,
    x0: Any = None,
    check: bool = True,
    **options: Unpack[SolveOptions],
) -> SolveResult:
    """Solve A x = b on simulated IPUs.

    A is a SciPy sparse matrix, a dense array, a file or a `Poisson`. `b` and `x0` are arrays, constants or files; with
    no b, it is A times a vector of ones. `config` is a preset's name, a file or a dictionary. With none, the method is
    chosen from the matrix and aims at a true residual of 1e-9. If a tolerance is not met, `NotConvergedError` is
    raised with the result in it, unless `check` is False.
    """
    if isinstance(b, Mapping) or (isinstance(b, str) and b in preset_names("solvers") and not os.path.exists(b)):
        raise InputError("The second argument is b, but this is a config. Use solve(A, config=...).")
    with PreparedSolver(A, config, reusable=False, **options) as prepared:
        return prepared.solve(b, x0, check=check)


@shows_options(SolveOptions)
def prepare(A: Any, config: ConfigLike = None, **options: Unpack[SolveOptions]) -> PreparedSolver:
    """Partition and compile once, for many right-hand sides or new values."""
    return PreparedSolver(A, config, reusable=True, **options)


@shows_options(SolveOptions)
def build_program(
    A: Any, b: Any = None, config: ConfigLike = None, *, x0: Any = None, **options: Unpack[SolveOptions]
) -> Program:
    """The program that `solve` would run first, to compile, inspect or price without running it."""
    return PreparedSolver(A, config, reusable=False, **options)._program(b, x0)


def user_matrix(A: Any, config: RunConfig) -> tuple[UserMatrix, str]:
    """The matrix and a short name for it."""
    if A is None:
        A = config.matrix if config.poisson is None else Poisson.parse(config.poisson)
    if A is None:
        raise InputError("There is no matrix. Give -m FILE or -p NX,NY,NZ, or the key 'matrix' in the config.")
    if isinstance(A, str | os.PathLike):
        return read_matrix(A), Path(A).name.partition(".")[0]
    return (A, f"poisson_{A.nx}x{A.ny}x{A.nz}") if isinstance(A, Poisson) else (as_matrix(A).copy(), "matrix")


def _on_pattern(new: sparse.csr_array, old: sparse.csr_array) -> sparse.csr_array:
    if new.shape != old.shape:
        raise InputError(f"The new matrix has {new.shape[0]:,} rows, but the prepared one has {old.shape[0]:,}.")
    if np.array_equal(new.indptr, old.indptr) and np.array_equal(new.indices, old.indices):
        return new.copy()
    marked = (sparse.csr_array((np.full(old.nnz, 1j), old.indices, old.indptr), old.shape) + new).sorted_indices()
    if marked.nnz > old.nnz:
        entry = int(np.argmin(marked.data.imag))
        row = np.searchsorted(marked.indptr, entry, side="right") - 1
        raise InputError(
            f"The new matrix has an entry in row {row}, column {marked.indices[entry]} (counting from 0), outside the "
            "prepared pattern. Prepare again, or store a zero there in the first matrix."
        )
    return sparse.csr_array((marked.data.real.copy(), old.indices, old.indptr), old.shape)


def _refusal_reason(error: InputError) -> str:
    return "does not fit" if isinstance(error, DoesNotFitError) else "structurally singular"
