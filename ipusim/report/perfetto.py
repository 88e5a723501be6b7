"""A record's timeline in the Trace Event format, which ui.perfetto.dev opens. Its times are modelled device times."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ipusim.report import views
from ipusim.report.files import write_file
from ipusim.runtime.records import Record
from ipusim.runtime.records.tables import PHASES

_STAGES, _PHASES = 1, 2


def write_trace(record: Record, path: str | Path) -> None:
    """One track of nested stages and supersteps, one of phases, and counters of live memory and residuals."""
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "args": {"name": f"{views.device(record)}, modelled time"}},
        {"ph": "M", "name": "thread_name", "tid": _STAGES, "args": {"name": "Stages and supersteps"}},
        {"ph": "M", "name": "thread_name", "tid": _PHASES, "args": {"name": "Phases"}},
    ]
    microseconds = 1e6 / record.summary["machine"]["clock"]
    events += [event | {"ts": cycle * microseconds} for cycle, event in _events(record)]
    trace = {"displayTimeUnit": "ns", "traceEvents": [{"pid": 1} | event for event in events]}
    write_file(path, json.dumps(trace, separators=(",", ":"), allow_nan=False).encode())


def _events(record: Record) -> Iterator[tuple[int, dict[str, Any]]]:
    """Slices are begun and ended rather than given lengths, so that rounding cannot make neighbours overlap."""
    steps, now, live = record["steps"].to_pylist(), 0, None
    open_stages: list[str] = []
    for item in record["timeline"].to_pylist():
        step = steps[item["step"]]
        stages = step["stage"].split("/") if step["stage"] else []
        while open_stages != stages[: len(open_stages)]:
            yield now, {"ph": "E", "tid": _STAGES, "name": open_stages.pop()}
        for name in stages[len(open_stages) :]:
            yield now, {"ph": "B", "tid": _STAGES, "name": name}
        open_stages = stages
        if step["live_bytes"] != live:
            live = step["live_bytes"]
            yield now, {"ph": "C", "name": "Fullest tile", "args": {"bytes": live}}
        details = {"superstep": item["superstep"], "where": f"{step['file']}:{step['line']}"}
        yield now, {"ph": "B", "tid": _STAGES, "name": step["name"], "args": details}
        for phase in PHASES:
            if cycles := item[f"{phase}_cycles"]:
                yield now, {"ph": "B", "tid": _PHASES, "name": phase, "args": {"cycles": cycles}}
                now += cycles
                yield now, {"ph": "E", "tid": _PHASES, "name": phase}
        yield now, {"ph": "E", "tid": _STAGES, "name": step["name"]}
    for name in reversed(open_stages):
        yield now, {"ph": "E", "tid": _STAGES, "name": name}
    for row in record["residuals"].to_pylist():
        if row["cycles"] is not None and row["cycles"] <= now and 0 < row["residual"] < math.inf:
            yield (
                row["cycles"],
                {"ph": "C", "name": row["solver"], "args": {"log10 residual": math.log10(row["residual"])}},
            )
