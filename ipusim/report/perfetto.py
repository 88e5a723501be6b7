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

_STAGE_TRACK = 1
_PHASE_TRACK = 2

Event = dict[str, Any]


def write_trace(record: Record, path: str | Path) -> None:
    """Write one track of nested stages and supersteps, one of phases, and counters of live memory and residuals."""
    events: list[Event] = [
        {"ph": "M", "name": "process_name", "args": {"name": f"{views.device(record)}, modelled time"}},
        {"ph": "M", "name": "thread_name", "tid": _STAGE_TRACK, "args": {"name": "Stages and supersteps"}},
        {"ph": "M", "name": "thread_name", "tid": _PHASE_TRACK, "args": {"name": "Phases"}},
    ]
    timed = list(_slices(record))
    end = timed[-1][0] if timed else 0
    timed += _residuals(record, end)
    microseconds_per_cycle = 1e6 / record.summary["machine"]["clock"]
    events += [event | {"ts": cycle * microseconds_per_cycle} for cycle, event in timed]
    trace = {"displayTimeUnit": "ns", "traceEvents": [{"pid": 1} | event for event in events]}
    write_file(path, json.dumps(trace, separators=(",", ":"), allow_nan=False).encode())


def _begin(track: int, name: str, **details: object) -> Event:
    return {"ph": "B", "tid": track, "name": name} | ({"args": details} if details else {})


def _end(track: int, name: str) -> Event:
    return {"ph": "E", "tid": track, "name": name}


def _slices(record: Record) -> Iterator[tuple[int, Event]]:
    """Events with their cycles. Slices are begun and ended, not given lengths, so rounding cannot make them overlap."""
    live_bytes = record["steps"]["live_bytes"].to_pylist()
    now = 0
    shown_bytes = None
    open_stages: list[str] = []
    for span in views.spans(record):
        stages = span.stage.split("/") if span.stage else []
        while open_stages != stages[: len(open_stages)]:
            yield now, _end(_STAGE_TRACK, open_stages.pop())
        for name in stages[len(open_stages) :]:
            yield now, _begin(_STAGE_TRACK, name)
        open_stages = stages
        if live_bytes[span.step] != shown_bytes:
            shown_bytes = live_bytes[span.step]
            yield now, {"ph": "C", "name": "Fullest tile", "args": {"bytes": shown_bytes}}
        yield now, _begin(_STAGE_TRACK, span.name, superstep=span.superstep, where=span.where)
        for phase, cycles in zip(PHASES, span.cycles, strict=True):
            if cycles:
                yield now, _begin(_PHASE_TRACK, phase, cycles=cycles)
                now += cycles
                yield now, _end(_PHASE_TRACK, phase)
        yield now, _end(_STAGE_TRACK, span.name)
    for name in reversed(open_stages):
        yield now, _end(_STAGE_TRACK, name)


def _residuals(record: Record, end: int) -> Iterator[tuple[int, Event]]:
    for row in record["residuals"].to_pylist():
        is_on_timeline = row["cycles"] is not None and row["cycles"] <= end
        if is_on_timeline and 0 < row["residual"] < math.inf:
            value = {"log10 residual": math.log10(row["residual"])}
            yield row["cycles"], {"ph": "C", "name": row["solver"], "args": value}
