"""Two runs side by side: what differs, which is faster, and whether that can be said at all."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ipusim.report import findings, views
from ipusim.report.wording import duration, stage_name
from ipusim.runtime.records import Record

# Longer names would push the ratios out of view, so the runs are then called A and B.
_LONGEST_LABEL = 14
# Times that are nearer than this are called the same.
_SAME = 0.005
_MEMORY = "Bytes on the fullest tile"
_RESIDUAL = "True residual"


@dataclass(frozen=True)
class Measure:
    """A figure of both runs. `ratio` is the second over the first, or None where that would mislead."""

    label: str
    values: tuple[Any, Any]
    is_time: bool
    ratio: float | None

    def shown(self) -> list[str]:
        return ["-" if value is None else self._format(value) for value in self.values]

    def _format(self, value: float) -> str:
        if self.is_time:
            return duration(value)
        return f"{value:.2e}" if self.label == _RESIDUAL else f"{value:,}"


class Comparison:
    """The comparison of two records. `labels` are their names if those are short, and else "A" and "B"."""

    def __init__(self, first: Record, second: Record, names: tuple[str, str] = ("A", "B")) -> None:
        self.records = first, second
        self.names = names
        are_short = max(map(len, names)) <= _LONGEST_LABEL and names[0] != names[1]
        self.labels = names if are_short else ("A", "B")
        self.obstacles = list(self._obstacles())

    def verdict(self) -> str:
        if self.obstacles:
            return f"The times cannot be compared: {'; '.join(self.obstacles)}."
        times = [record.summary["device_seconds"] for record in self.records]
        (fast, winner), (slow, loser) = sorted(zip(times, self.labels, strict=True))
        if slow <= fast * (1 + _SAME):
            return f"{self.labels[0]} and {self.labels[1]} take about the same time, {duration(fast)}."
        return f"{winner} is {slow / fast:,.2f} times as fast as {loser}: {duration(fast)} against {duration(slow)}."

    def remarks(self) -> list[str]:
        """What differs between the runs, and what to bear in mind about the verdict."""
        differences = [name for name, describe in _SETTINGS.items() if self._differ(describe)]
        remarks = [f"They differ in: {', '.join(differences)}."] if differences else []
        if self.obstacles:
            return remarks
        if self._differ(_goal):
            remarks.append("They aim at different tolerances, so compare their residuals too.")
        elif not _goal(self.records[0].summary) and self._differ(lambda summary: summary.get("iterations")):
            remarks.append("Neither has a tolerance, and they did different numbers of iterations.")
        if self._differ(lambda summary: summary["versions"].get("ipusim")):
            remarks.append("They come from different releases of ipusim, whose cost models may differ.")
        return remarks

    def measures(self) -> list[Measure]:
        """The figures of the whole runs."""
        first, second = map(_figures, self.records)
        labels = [label for label in first | second if first.get(label) or second.get(label)]
        return [self._measure(label, first.get(label), second.get(label), label.endswith("time")) for label in labels]

    def stages(self) -> list[Measure]:
        """Each stage's own device time, longest first."""
        first, second = map(_stage_seconds, self.records)
        stages = sorted(first | second, key=lambda stage: -max(first.get(stage, 0), second.get(stage, 0)))
        return [self._measure(stage_name(stage), first.get(stage), second.get(stage), True) for stage in stages]

    def _measure(self, label: str, first: Any, second: Any, is_time: bool) -> Measure:
        # What a problem needs of a tile is known even of a run that never started.
        is_fair = not self.obstacles or (label == _MEMORY and not self._differ(_problem))
        has_ratio = is_fair and first and second is not None
        return Measure(label, (first, second), is_time, second / first if has_ratio else None)

    def _differ(self, describe: Callable[[dict[str, Any]], object]) -> bool:
        first, second = self.records
        return describe(first.summary) != describe(second.summary)

    def _obstacles(self) -> Iterator[str]:
        for label, record in zip(self.labels, self.records, strict=True):
            summary = record.summary
            if summary["status"] == "compiled":
                yield f"{label} {'does not fit' if findings.went_wrong(record) else 'was only compiled'}"
            elif summary["status"] != "completed":
                yield f"{label} did not run to its end"
            elif findings.went_wrong(record):
                yield f"{label} did not converge"
            elif not summary["cycles"]:
                yield f"{label} did no work"
        if self._differ(_problem):
            first, second = (_problem(record.summary) for record in self.records)
            yield f"{self.labels[0]} is {first}, but {self.labels[1]} is {second}"


def _problem(summary: dict[str, Any]) -> str:
    if "problem" not in summary:
        return "a program"
    work = "a product with" if summary.get("config", {}).get("benchmark") == "spmv" else "a solve of"
    return f"{work} {summary['problem']} ({summary['rows']:,} rows)"


def _goal(summary: dict[str, Any]) -> dict[str, float]:
    return findings.tolerances(summary.get("config", {}).get("solver"))


def _config_keys(*keys: str) -> Callable[[dict[str, Any]], object]:
    return lambda summary: [summary.get("config", {}).get(key) for key in keys]


_SETTINGS: dict[str, Callable[[dict[str, Any]], object]] = {
    "problem": _problem,
    "right-hand side or first guess": _config_keys("b", "x", "x0"),
    "solver": _config_keys("solver", "scaling"),
    "partition": _config_keys("partition"),
    "number of tiles": lambda summary: summary["tiles"],
    "machine": lambda summary: summary["machine"] | {"ipus": None},
}


def _figures(record: Record) -> dict[str, Any]:
    summary = record.summary
    memory = {_MEMORY: summary["peak_tile_bytes"]}
    if summary["status"] == "compiled":
        return memory
    clock = summary["machine"]["clock"]
    return {
        "Device time": summary["device_seconds"],
        **{f"{phase.title()} time": cycles / clock for phase, cycles in views.phase_cycles(record).items()},
        "Cycles": summary["cycles"],
        "Supersteps": summary["supersteps"],
        "Iterations": summary.get("iterations"),
        "Krylov iterations": summary.get("krylov_iterations"),
        _RESIDUAL: summary.get("residual"),
        **memory,
        "Bytes between IPUs": sum(record["links"]["bytes"].to_pylist()),
    }


def _stage_seconds(record: Record) -> dict[str, float]:
    clock = record.summary["machine"]["clock"]
    return {row["stage"]: row["cycles"] / clock for row in views.by_stage(record)}
