"""Running one configuration, as often as wanted, and judging each outcome on the host."""

import time
from contextlib import ExitStack
from typing import Any

import numpy as np
from scipy import sparse

from .config import RunConfig
from .methods.base import Relaxation, Solver
from .methods.pivots import NO_ROW, ROW_BITS
from .outcome import ADVICE, NORM_ORDERS, Status
from .program import Observer, SolveProgram
from .result import SolveResult
from .system import DeviceVectors, System, Vector, is_zero, safe_norm
from .tiling.partition import score_partition


class Runner:
    """Traces and compiles at the first run. Unless `reusable`, the program is fitted to that run's vectors."""

    def __init__(
        self, system: System, config: RunConfig, reusable: bool, fetch: bool, observer: Observer | None, options: Any
    ) -> None:
        self.system, self.config = system, config
        self._reusable, self._fetch, self._observer, self._options = reusable, fetch, observer, options
        self._built: SolveProgram | None = None
        self._session: Any = None
        self._exit = ExitStack()

    def close(self) -> None:
        self._exit.close()
        self._built = self._session = None

    def build(self, b: Vector, x0: Vector) -> tuple[SolveProgram, DeviceVectors]:
        """For the spmv benchmark, b is the vector to multiply."""
        system = self.system
        if self._reusable:
            b, x0 = system.dense(b), system.dense(x0)
        vectors = system.factor_to_device(b) if self.config.benchmark == "spmv" else system.to_device(b, x0)
        from_zero = not self._reusable and is_zero(x0)
        built = self._built or SolveProgram(system, self.config, vectors, from_zero, self._fetch, self._observer)
        return built, vectors

    def update(self, A: sparse.csr_array) -> None:
        self.system.update(A)
        for target, values in self._built.matrix_updates() if self._built else ():
            self._session.write(target, values)

    def run(self, b: Vector, x0: Vector) -> SolveResult:
        from ipusim.launch import Session

        start = time.perf_counter()
        x0 = 0.0 if is_zero(b) else x0
        built, vectors = self.build(b, x0)
        setup = time.perf_counter() - start
        if self._built is None:
            self._session = self._exit.enter_context(Session(built.program, **self._options))
            self._built = built
        else:
            for target, values in built.vector_updates(vectors):
                self._session.write(target, values)
        if recorder := self._options.get("record"):
            recorder.expect(self.config, built.solver)
        run = self._session.run({})
        if built.solver:
            outcome = self._judge(built.solver, run, self.system.solution(run["x"], vectors.exponent), b, x0)
        else:
            outcome = self._judge_product(
                self.system.product_from(run["x"], vectors.exponent) if self._fetch else None, b
            )
        machine = built.program.machine
        seconds = dict(run.host_seconds)
        return SolveResult(
            **outcome,
            rows=self.system.rows,
            tiles=built.program.tiles,
            ipus=machine.ipus or 1,
            runtime=run.runtime,
            groups=run.groups,
            supersteps=int(run.supersteps),
            cycles=int(run.cycles),
            device_seconds=float(run.device_seconds),
            peak_tile_bytes=int(run.peak_tile_bytes),
            tile_bytes=machine.tile_bytes,
            host_seconds={"startup": seconds.pop("startup"), "setup": setup, **seconds},
            partition=score_partition(self.system.patterns, machine.tiles_per_ipu),
            config=self.config.document(),
        )

    def _judge(self, solver: Solver, run: Any, x: np.ndarray, b: Vector, x0: Vector) -> dict[str, Any]:
        context, goal = solver.context, solver.goal
        levels = sorted((log.level(run.records) for log in context.logs.values()), key=lambda level: level.path)
        watched = solver.path in context.logs
        history = levels[0].histories[0] if watched and levels[0].histories else []
        endings = run.records.get(context.logs[solver.path].end_channel) if watched else None
        status = Status(endings[-1][2]) if endings else Status.ITERATION_LIMIT
        iterations = len(history) - 1 if watched else solver.fixed_iterations if isinstance(solver, Relaxation) else 1
        pivot_place, pivot_row = self._zero_pivot(solver, run)
        if pivot_place:
            status, iterations = Status.ZERO_PIVOT, 0

        order = NORM_ORDERS[goal.norm] if goal else 2
        b = self.system.dense(b)
        first = b if is_zero(x0) else self._residual(self.system.dense(x0), b)
        r = self._residual(x, b)
        if not np.isfinite(r).all() or not np.isfinite(x).all():
            x, r, status = self.system.dense(x0).copy(), first, max(status, Status.NON_FINITE_VALUE)
        elif (watched or pivot_place) and safe_norm(first, order) <= safe_norm(r, order):
            x, r = self.system.dense(x0).copy(), first
        converged = bool(goal and safe_norm(r, order) <= goal.target(safe_norm(b, order), safe_norm(first, order)))
        if converged or status == Status.CONVERGED:
            status = Status.CONVERGED if converged else Status.STAGNATED

        residual = min(safe_norm(r) / (safe_norm(b) or 1), np.finfo(float).max)
        count = f"{iterations:,} iteration{'s' * (iterations != 1)}"
        message = f"{status.reason.capitalize()}{pivot_place} after {count}, with a true residual of {residual:.2e}."
        if not converged and (goal or status not in (Status.ITERATION_LIMIT, Status.STAGNATED)):
            message = f"{'Not converged: ' if goal else ''}{message} {ADVICE[status]}"
        return {
            "x": x,
            "converged": converged,
            "reason": status.reason,
            "residual": float(residual),
            "iterations": iterations,
            "krylov_iterations": sum(level.iterations for level in levels if level.krylov),
            "has_tolerance": goal is not None,
            "message": message,
            "notes": _shift_notes(context.shift_channels, run),
            "zero_pivot_row": pivot_row,
            "levels": levels,
            "history": history or [safe_norm(first) / (safe_norm(b) or 1)],
        }

    def _judge_product(self, y: np.ndarray | None, x: Vector) -> dict[str, Any]:
        residual, message = None, "The product was computed and left on the tiles."
        if y is not None:
            error = safe_norm(self._residual(self.system.dense(x), y))
            residual = error / (safe_norm(y) or 1) if np.isfinite(error) else None
            message = "The product overflowed."
            if residual is not None:
                message = f"The product differs from the host's, in float64, by a relative {residual:.2e}."
        reason = Status.NON_FINITE_VALUE.reason if y is not None and residual is None else "completed"
        nothing = {"iterations": 0, "krylov_iterations": 0, "notes": [], "levels": [], "history": []}
        flags = {"converged": False, "has_tolerance": False}
        return {"x": y, "reason": reason, "residual": residual, "message": message, **flags, **nothing}

    def _residual(self, x: np.ndarray, b: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return b - self.system.A @ x

    def _zero_pivot(self, solver: Solver, run: Any) -> tuple[str, int | None]:
        """Where the first zero pivot is, in words and as the user's row."""
        for channel, users_rows in solver.context.pivot_channels.items():
            ((code,),) = run.records[channel]
            if code != NO_ROW:
                if not users_rows:
                    return " on a coarse multigrid level", None
                row = self.system.user_row(*divmod(int(code), 1 << ROW_BITS))
                return f" in row {row + 1} (counting from 1)", row
        return "", None


def _shift_notes(channels: list[str], run: Any) -> list[str]:
    notes = []
    for channel in channels:
        ((tiles, shift, replaced),) = run.records[channel]
        if tiles:
            notes.append(f"ILU shifted the diagonal by up to {shift:.1%} on {tiles:,} tile{'s' * int(tiles > 1)}.")
        if replaced:
            notes.append(f"ILU shifted {replaced:,} zero pivot{'s' * int(replaced > 1)} to the size of the row.")
    return notes
