"""The cycles of one iteration of a solver, from its compiled program, which need not be small enough to run.

The program gives the exact cost of each superstep, but not how often its branches are taken or its inner loops go
round. A trial run of the same solver on a small problem shows that.
"""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stderr
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from ipusim.compiler.costs import pricing
from ipusim.compiler.costs.ranges import Bill, TimeRange
from ipusim.compiler.costs.work import RESOURCES
from ipusim.compiler.executable import Executable, Superstep
from ipusim.compiler.unflattening import Outline, unflatten
from ipusim.errors import InputError
from ipusim.ir.code import Location
from ipusim.ir.program import Branch, Call, Compute, Emit, HostCall, Repeat, Step, Transfer, While, all_steps
from ipusim.launch import Session
from ipusim.launch.estimates import WorkCounter
from ipusim.machine import Machine
from ipusim.report.dumping.cycles import InitialData
from ipusim.runtime.ledger import MAX_TIMELINE, Entry
from ipusim.runtime.records.tables import PHASES
from ipusim.solvers import build_program

# A chain of this many tiles takes a hundred iterations or more, so a restarted method goes through whole cycles.
_TRIAL_TILES = 128
_TRIAL_ROWS = 16 * _TRIAL_TILES
_TRIAL_DAMPING = 1e-6j
_ROOMY_TILE_BYTES = 1 << 30
_METHOD_KEYS = ("solver", "benchmark", "likeGraphene", "leastSquares")

Place = tuple[tuple[str, ...], Location]
"""A step's stage and source line, which are the same whatever the size of the problem."""


@dataclass
class Habits:
    """What a trial run showed of a solver.

    `loop` is the place of the loop that ran most often among those that report a residual. Within it, `passes` counts
    the runs of each body of a branch or loop, and `visits` how often that branch or loop was reached. `hidden_work` is
    the mean work of the kernels on replicated values whose path depends on those values.
    """

    loop: Place | None = None
    passes: Counter[tuple[Place, str]] = field(default_factory=Counter)
    visits: Counter[tuple[Place, str]] = field(default_factory=Counter)
    hidden_work: dict[Place, np.ndarray] = field(default_factory=dict)


def observe(config: dict[str, Any], machine: Machine, is_complex: bool) -> Habits:
    """The habits of a config's solver, from the start of its solve of a small one-dimensional Laplacian.

    There are none if the solver refuses that problem, as one that needs fields does.
    """
    method: dict[str, Any] = {key: config[key] for key in _METHOD_KEYS if key in config}
    diagonal = 2 + _TRIAL_DAMPING if is_complex else 2.0
    A = sparse.diags_array([-1.0, diagonal, -1.0], offsets=[-1, 0, 1], shape=(_TRIAL_ROWS, _TRIAL_ROWS))
    roomy = Machine.load(machine, ipus=None, tile_bytes=_ROOMY_TILE_BYTES)
    try:
        program = build_program(A, None, method, tiles=_TRIAL_TILES, machine=roomy, partition="blocks")
    except InputError:
        return Habits()
    # A verbose solver would report residuals that are not those of the user's problem.
    with Session(program, runtime="inline") as session, redirect_stderr(io.StringIO()):
        session.start()
        session.step(MAX_TIMELINE)
        timeline = session._driver.ask("timeline", lambda controller: controller.accountant.ledger().timeline)
    return _Trial(session._executable, session._initial, timeline).habits()


def price_iteration(executable: Executable, initial: InitialData, habits: Habits) -> tuple[dict[str, float], TimeRange]:
    """The cycles of each phase in one pass of the solver's loop, and the range of their sum.

    A program that has no such loop counts whole.
    """
    outline = unflatten(executable.steps)
    loop = next((loop for loop in _monitored_loops(outline) if _place(loop) == habits.loop), None)
    body = loop.test + loop.body if loop else outline.main
    weights: dict[Step, float] = {}
    for step, times in _weighted(body, 1, outline, habits):
        weights[step] = weights.get(step, 0) + times

    machine = executable.machine
    counter = WorkCounter(executable, initial)
    bill = Bill(machine)
    cycles = dict.fromkeys(PHASES, 0.0)
    for step, times in weights.items():
        if isinstance(step, Superstep):
            work = _work(step, counter, habits)
            cycles["compute"] += times * int(pricing.compute_cycles(work, machine).max())
            cycles["exchange"] += times * pricing.exchange_cycles(step.traffic, machine)
            cycles["sync"] += times * pricing.sync_cycles(step.traffic, machine)
            bill.add_compute(work, times)
            bill.add_exchange(step.traffic, times)
        elif isinstance(step, Transfer | HostCall):
            moved = pricing.transferred(step, machine, executable.tiles)
            spent = times * pricing.transfer_cycles(moved, machine)
            cycles["transfer"] += spent
            bill.add_transfers(moved.memory, spent)
    return cycles, bill.time_range(round(sum(cycles.values())))


class _Trial:
    """The reader of a trial run's timeline."""

    def __init__(self, executable: Executable, initial: InitialData, timeline: list[Entry]) -> None:
        self._executable = executable
        self._outline = unflatten(executable.steps)
        self._counter = WorkCounter(executable, initial)
        self._timeline = timeline
        self._counts = self._count(timeline)
        self._habits = Habits()

    def habits(self) -> Habits:
        loop = max(_monitored_loops(self._outline), key=lambda loop: self._runs(loop.body, 0), default=None)
        if loop is None:
            return self._habits
        inside = list(all_steps([loop], self._outline.functions))
        self._drop_unfinished_call(set(inside))
        self._habits.loop = _place(loop)
        self._note_control(loop.test + loop.body, self._runs(loop.body, 0))
        for step in inside:
            if isinstance(step, Superstep) and self._counts[step]:
                self._note_hidden_work(step)
        return self._habits

    def _count(self, timeline: list[Entry]) -> Counter[Step]:
        return Counter(self._executable.steps[entry.step] for entry in timeline)

    def _runs(self, body: list[Step], otherwise: int) -> int:
        """How often a body ran, as its first superstep tells. One that has none ran `otherwise` times."""
        return next((self._counts[step] for step in body if isinstance(step, Superstep)), otherwise)

    def _drop_unfinished_call(self, inside: set[Step]) -> None:
        """The trial may have been cut off within a cycle of GMRES, whose early iterations are the cheaper ones."""
        is_inside = [self._executable.steps[entry.step] in inside for entry in self._timeline]
        exits = [at for at in range(1, len(is_inside)) if is_inside[at - 1] and not is_inside[at]]
        if exits:
            self._timeline = self._timeline[: exits[-1]]
            self._counts = self._count(self._timeline)

    def _note_control(self, body: list[Step], runs: int) -> None:
        for step in body:
            if isinstance(step, Call):
                function = self._outline.functions[step.function]
                self._note_control(function, self._runs(function, runs))
            for side in step.BODIES:
                inner = getattr(step, side)
                inner_runs = self._runs(inner, runs * (_fixed_count(step) or 1))
                self._habits.passes[_place(step), side] += inner_runs
                self._habits.visits[_place(step), side] += runs
                self._note_control(inner, inner_runs)

    def _note_hidden_work(self, step: Superstep) -> None:
        known, hidden = _known_work(step, self._counter)
        if not hidden or any(compute.tiles is not None for compute in hidden):
            return
        entries = [entry for entry in self._timeline if self._executable.steps[entry.step] is step and len(entry.work)]
        # Every tile does the hidden work alike, so it is what the run adds to the largest amount of each resource.
        mean = np.mean([entry.work.max(axis=0) for entry in entries], axis=0)
        self._habits.hidden_work[_place(hidden[0])] = np.rint(mean - known.max(axis=0)).astype(np.int64)


def _place(step: Step) -> Place:
    return step.stage, step.where


def _monitored_loops(outline: Outline) -> list[While]:
    """The loops that send the host a residual in each pass."""
    loops = [step for step in all_steps(outline.main, outline.functions) if isinstance(step, While)]
    return [loop for loop in loops if any(isinstance(step, Emit) for step in loop.body)]


def _fixed_count(step: Step) -> int | None:
    return step.count if isinstance(step, Repeat) and isinstance(step.count, int) else None


def _weighted(body: list[Step], times: float, outline: Outline, habits: Habits) -> Iterator[tuple[Step, float]]:
    """The plain steps of a body that runs so many times, each with the mean number of its executions."""
    if not times:
        return
    for step in body:
        if isinstance(step, Call):
            yield from _weighted(outline.functions[step.function], times, outline, habits)
        elif isinstance(step, Repeat | While | Branch):
            for side in step.BODIES:
                yield from _weighted(getattr(step, side), times * _mean_passes(step, side, habits), outline, habits)
        else:
            yield step, times


def _mean_passes(step: Step, side: str, habits: Habits) -> float:
    count = _fixed_count(step)
    if count is not None:
        return max(count, 0)
    key = _place(step), side
    if key not in habits.visits:
        raise InputError(f"{step.where}: this branch or loop is decided on the device, so only a run can price it.")
    return habits.passes[key] / max(habits.visits[key], 1)


def _known_work(step: Superstep, counter: WorkCounter) -> tuple[np.ndarray, list[Compute]]:
    """Each tile's work in the kernels that can be counted without a run, and the other kernels."""
    try:
        return counter.work(step), []
    except InputError:
        pass
    work = np.zeros((1, len(RESOURCES)), np.int64)
    hidden = []
    for compute in step.computes:
        try:
            work = work + counter.work(Superstep((compute,)))
        except InputError:
            hidden.append(compute)
    return work, hidden


def _work(step: Superstep, counter: WorkCounter, habits: Habits) -> np.ndarray:
    work, hidden = _known_work(step, counter)
    if not hidden:
        return work
    if _place(hidden[0]) not in habits.hidden_work:
        raise InputError(
            f"{hidden[0].where}: the cycles of codelet '{hidden[0].kernel.name}' depend on its data, so only a run can "
            "price it."
        )
    return work + habits.hidden_work[_place(hidden[0])]
