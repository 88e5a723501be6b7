"""What a reader of a report should know first, in sentences."""

from collections.abc import Iterator
from typing import Any

from ipusim.report import views
from ipusim.report.wording import counted, stage_name
from ipusim.runtime.records import Record

# Below these, an uneven load is no more than most partitions have.
_NOTABLE_IMBALANCE = 1.2
_NOTABLE_WAIT = 0.15
_TOLERANCE_KEYS = ("relTolerance", "absTolerance", "relResidual")
_BAD_ENDINGS = ("diverged", "breakdown", "non-finite value", "zero pivot")


def went_wrong(record: Record) -> bool:
    summary = record.summary
    if summary["status"] in ("failed", "interrupted") or "error" in summary:
        return True
    return views.overflows(record) or views.missed_tolerance(summary) or summary.get("reason") in _BAD_ENDINGS


def error(record: Record) -> str:
    """The message that ended the run, if any, but for a list of tensors, which the report shows better."""
    message: str = record.summary.get("error", "")
    return message.partition(" Its largest tensors")[0]


def warnings(record: Record) -> list[str]:
    """The advice on a failure, and what may have made a run slow or its figures partial."""
    summary = record.summary
    found = []
    if went_wrong(record) and summary.get("message"):
        found.append(summary["message"])
    if summary["status"] in ("failed", "interrupted", "running"):
        found.append("The run did not reach its end, so the figures are those of a part of it.")
    found += summary.get("notes", [])
    found += _other_attempts(summary)
    found += _short_inner_solves(summary)
    found += _uneven_load(record)
    return found


def highlights(record: Record) -> list[str]:
    """Where most of a run's time went."""
    total = record.summary["cycles"]
    if not total:
        return []
    found = []
    stages = views.by_stage(record)
    if len(stages) > 1:
        stage = stages[0]
        sentence = f"The costliest stage, {stage_name(stage['stage'])}, takes {stage['cycles'] / total:.1%} of the time"
        if stage["nested_cycles"] > stage["cycles"]:
            sentence += f" by itself, and {stage['nested_cycles'] / total:.1%} with the stages inside it"
        found.append(f"{sentence}.")
    line = views.by_line(record)[0]
    found.append(f"The costliest line, {line['file']}:{line['line']}, takes {line['cycles'] / total:.1%}.")
    if superstep := costliest_superstep(record):
        found.append(f"The costliest superstep is {superstep}.")
    if shares := _busy_and_waiting(record):
        busy, waiting = shares
        found.append(
            f"The average tile computes for {busy:.1%} of the run, and waits for slower ones for {waiting:.1%}."
        )
    return found


def costliest_superstep(record: Record) -> str:
    """The first of the costliest in the timeline, by the number that `--step` takes. Empty if there is none."""
    steps = record["steps"].to_pylist()
    supersteps = [row for row in record["timeline"].to_pylist() if steps[row["step"]]["kind"] == "superstep"]
    if not supersteps:
        return ""
    cycles = [sum(row[column] for column in views.CYCLE_COLUMNS) for row in supersteps]
    most = max(cycles)
    costliest = supersteps[cycles.index(most)]
    step = steps[costliest["step"]]
    among = f" among the first {len(supersteps):,}" if len(supersteps) < record.summary["supersteps"] else ""
    stage = f" in {stage_name(step['stage'])}" if step["stage"] else ""
    return f"number {costliest['superstep']}{among}: {step['name']}{stage}, {most:,} cycles"


def tolerances(solver: dict[str, Any] | None) -> dict[str, float]:
    """Those that a solver's part of a config sets."""
    return {key: solver[key] for key in _TOLERANCE_KEYS if solver and solver.get(key)}


def _other_attempts(summary: dict[str, Any]) -> Iterator[str]:
    attempts = summary.get("attempts", [])
    if len(attempts) > 1:
        tried = "; ".join(f"{attempt['method']}: {attempt['reason']}" for attempt in attempts)
        yield f"{len(attempts)} methods were tried, and the figures are those of the one that is named here. {tried}."


def _short_inner_solves(summary: dict[str, Any]) -> Iterator[str]:
    for level in summary.get("levels", []):
        if "." not in level["path"]:
            continue
        has_goal = bool(tolerances(_solver_at(summary["config"], level["path"])))
        for reason, count in level["reasons"].items():
            # An inner solver with no tolerance is meant to run up to its limit.
            if reason in _BAD_ENDINGS or (has_goal and reason != "converged"):
                ending = "stopped at the iteration limit" if reason == "iteration limit" else f"ended as '{reason}'"
                yield f"{count:,} of {counted(level['solves'], 'inner solve')} by {level['type']} {ending}."


def _solver_at(config: dict[str, Any], path: str) -> dict[str, Any] | None:
    """The part of a config at a path such as "solver.preconditioner.smoother[0]". None if that is left to a default."""
    part = config
    for key in path.split("."):
        part = part.get(key.partition("[")[0])  # type: ignore[assignment]
        if not isinstance(part, dict):
            return None
    return part


def _uneven_load(record: Record) -> Iterator[str]:
    summary = record.summary
    partition = summary.get("partition", {})
    idle = summary["tiles"] - partition.get("tiles_used", summary["tiles"])
    if idle:
        yield f"{idle:,} of the {summary['tiles']:,} tiles hold no rows."
    if partition.get("imbalance", 1) >= _NOTABLE_IMBALANCE:
        yield f"The partition has an imbalance of {partition['imbalance']:.2f}, where 1 is even."
    _, waiting = _busy_and_waiting(record) or (0, 0)
    if waiting >= _NOTABLE_WAIT:
        yield f"The load is uneven: the average tile waits for slower ones for {waiting:.0%} of the run."


def _busy_and_waiting(record: Record) -> tuple[float, float] | None:
    """The shares of a run in which the average tile computes, and in which it waits for others to finish that."""
    cycles = views.tile_cycles(record)
    if cycles is None or len(cycles) == 1:
        return None
    total = record.summary["cycles"]
    busy = float(cycles.mean())
    return busy / total, (views.phase_cycles(record)["compute"] - busy) / total
