"""The charts of one recorded run, and of two that are compared."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from ipusim.report import views
from ipusim.report.charting.bars import Bar, BarChart
from ipusim.report.charting.chart import Chart, Panels, table_of
from ipusim.report.charting.lanes import Block, FlameGraph, Timeline
from ipusim.report.charting.lines import Guide, LineChart, Point, Series
from ipusim.report.charting.maps import TileMap, TrafficMap
from ipusim.report.charting.scales import Scale
from ipusim.report.comparing import Comparison
from ipusim.report.ranges import known_range
from ipusim.report.views import Row
from ipusim.report.wording import duration, stage_name
from ipusim.runtime.records import Record
from ipusim.runtime.records.tables import PHASES

_MAX_BARS = 10
_MAX_POINTS = 3000
_TIME = Scale("Modelled device time", "seconds")
_SUMMARY_PANELS = ("time", "convergence", "stages", "tile-memory", "tensors", "live-memory")

Named = Iterator[tuple[str, Chart]]
Run = tuple[str, Record]
"""A record with its label."""


def run_charts(record: Record) -> dict[str, Chart]:
    runs = [(views.title(record), record)]
    charts = _subtitled(_describe(record), *_time(runs), *_convergence(runs), *_details(record))
    panels = [charts[name] for name in _SUMMARY_PANELS if name in charts][:4]
    figures = {key: value for key, value in record.summary.items() if isinstance(value, str | int | float)}
    title = f"{views.title(record)}: {views.outcome(record)}"
    summary = Panels(title=title, subtitle=_describe(record), panels=panels, columns=2, table=table_of([figures]))
    return {"summary": summary} | charts


def comparison_charts(comparison: Comparison) -> dict[str, Chart]:
    """The charts that show both runs, and then each run's own, whose names end in -a and -b."""
    runs = list(zip(comparison.labels, comparison.records, strict=True))
    key = [f"{label}: {_describe(record)}; {views.outcome(record)}" for label, record in runs]
    both = dict([*_time(runs), *_convergence(runs), *_stage_times(runs), *_fullest_tiles(runs)])
    rows = [{"measure": each.label, "a": each.values[0], "b": each.values[1]} for each in comparison.measures()]
    panels = [chart for name, chart in both.items() if name != "memory"]
    summary = Panels(title="Two runs compared", panels=panels, columns=2, table=table_of(rows))
    charts = {
        name: dataclasses.replace(chart, subtitle=comparison.verdict(), footnotes=key)
        for name, chart in ({"summary": summary} | both).items()
    }
    for suffix, (label, record) in zip("ab", runs, strict=True):
        own = _subtitled(f"{label}: {_describe(record)}", *_details(record))
        charts |= {f"{name}-{suffix}": chart for name, chart in own.items()}
    return charts


def _describe(record: Record) -> str:
    method = views.method(record.summary.get("config", {}))
    return " · ".join(filter(None, [views.title(record), method, views.device(record)]))


def _subtitled(subtitle: str, *charts: tuple[str, Chart]) -> dict[str, Chart]:
    return {name: dataclasses.replace(chart, subtitle=subtitle) for name, chart in charts}


def _details(record: Record) -> Named:
    if record.summary["cycles"]:
        yield from _flame(record)
        yield from _breakdowns(record)
    yield from _timeline(record)
    yield from _tile_maps(record)
    yield from _memory(record)
    if record["links"].num_rows:
        ipus = -(-record.summary["tiles"] // record.summary["machine"]["tiles_per_ipu"])
        yield "traffic", TrafficMap(title="Traffic between IPUs", table=record["links"], ipus=ipus)


def _clock(record: Record) -> float:
    return float(record.summary["machine"]["clock"])


def _time(runs: Sequence[Run]) -> Named:
    phases = views.used_phases(*(record for _, record in runs))
    bars = []
    rows = []
    for label, record in runs:
        total = record.summary["device_seconds"]
        seconds = {phase: cycles / _clock(record) for phase, cycles in views.phase_cycles(record).items()}
        likely = known_range(record)
        low, high = (likely.low_seconds, likely.high_seconds) if likely else (None, None)
        remark = duration(total) if total else views.outcome(record)
        bars.append(Bar(label, [seconds[phase] for phase in phases], remark, low, high))
        row = {"run": label, "device_seconds": total, "low_seconds": low, "high_seconds": high}
        rows.append(row | {f"{phase}_seconds": seconds[phase] for phase in PHASES})
    if phases:
        table = table_of(rows)
        yield "time", BarChart(title="Time by phase", table=table, category="Run", scale=_TIME, parts=phases, bars=bars)


def _convergence(runs: Sequence[Run]) -> Named:
    """One run shows all its solvers. Two show their outermost."""
    curves: dict[str, list[Row]] = {}
    counted = []
    for label, record in runs:
        histories = views.solver_histories(record)
        busiest = views.busiest_history(histories)
        counted += [row["type"] for row in busiest[:1]]
        for path, history in list(histories.items())[: None if len(runs) == 1 else 1]:
            role = f", as {path.partition('.')[2]}" if "." in path else ""
            name = f"{history[0]['type']}{role}" if len(runs) == 1 else f"{label}: {history[0]['type']}"
            curves[name] = _curve(name, history, busiest, _clock(record))
    iterations = Scale(f"Iterations of {' or '.join(dict.fromkeys(counted))}")
    for name, title, column, x in (
        ("convergence", "Residual by iteration", "iteration", iterations),
        ("convergence-time", "Residual by time", "seconds", _TIME),
    ):
        series = [
            Series(each, _residual_points(rows, column), style) for style, (each, rows) in enumerate(curves.items())
        ]
        if any(each.points for each in series):
            table = table_of([row for rows in curves.values() for row in rows])
            y = Scale("Relative residual", "residual", log=True)
            yield name, LineChart(title=title, table=table, x=x, y=y, series=series)


def _curve(name: str, history: list[Row], busiest: list[Row], clock: float) -> list[Row]:
    """A solver's residuals, against time and against the iterations that the busiest solver had done by then."""
    timed = [(row["cycles"], row["total_iterations"]) for row in busiest if row["cycles"] is not None]
    times, counts = np.array([(0, 0), *timed]).T
    curve = []
    for row in history:
        cycles = row["cycles"]
        iteration = row["total_iterations"]
        if history is not busiest:
            iteration = None if cycles is None else int(counts[np.searchsorted(times, cycles, "right") - 1])
        seconds = None if cycles is None else cycles / clock
        place = {"solver": name, "call": row["solve"], "iteration": iteration, "seconds": seconds}
        curve.append(place | {"residual": row["residual"]})
    return curve


def _residual_points(curve: list[Row], column: str) -> list[Point]:
    """Those that a logarithmic axis can show, thinned evenly."""
    rows = [row for row in curve if row[column] is not None and 0 < row["residual"] < math.inf]
    kept = np.linspace(0, len(rows) - 1, min(len(rows), _MAX_POINTS)).round().astype(int)
    return [Point(rows[at][column], rows[at]["residual"], piece=rows[at]["call"]) for at in kept]


def _flame(record: Record) -> Named:
    stages = views.by_stage(record)
    own = {row["stage"]: row["cycles"] for row in stages}
    nested = views.nested_cycles(stages)
    children: dict[str | None, list[str]] = {}
    for path in sorted(nested, key=nested.__getitem__, reverse=True):
        children.setdefault(path.rpartition("/")[0] if "/" in path else None, []).append(path)
    blocks = [Block("Whole run", 0, 0, record.summary["cycles"])]
    rows: list[Row] = [{"stage": "", "cycles": record.summary["cycles"], "own_cycles": 0}]

    def add_children(parent: str | None, lane: int, start: int) -> None:
        for path in children.get(parent, []):
            blocks.append(Block(path.rpartition("/")[2], lane, start, nested[path]))
            rows.append({"stage": path, "cycles": nested[path], "own_cycles": own.get(path, 0)})
            add_children(path, lane + 1, start)
            start += nested[path]

    add_children(None, 1, 0)
    title = "Time of each stage, with the stages inside it"
    own_cycles = [row["own_cycles"] for row in rows]
    yield (
        "flame",
        FlameGraph(title=title, table=table_of(rows), blocks=blocks, own_cycles=own_cycles, clock=_clock(record)),
    )


def _breakdowns(record: Record) -> Named:
    phases = views.used_phases(record)
    total = record.summary["cycles"]

    def chart(title: str, category: str, rows: list[Row], names: list[str]) -> BarChart:
        bars = [
            Bar(name, [row[f"{phase}_cycles"] / _clock(record) for phase in phases], f"{row['cycles'] / total:.1%}")
            for name, row in zip(names[:_MAX_BARS], rows, strict=False)
        ]
        table = table_of(rows).drop_columns("members")
        notes = _left_out(len(rows))
        return BarChart(
            title=title, table=table, category=category, scale=_TIME, parts=phases, bars=bars, footnotes=notes
        )

    stages = views.by_stage(record)
    names = [stage_name(row["stage"]) for row in stages]
    yield "stages", chart("Time of each stage by itself", "Stage", stages, names)
    lines = views.by_line(record)
    names = [views.short_place(row, 1) for row in lines]
    yield "lines", chart("Time by source line", "Line", lines, names)


def _left_out(count: int) -> list[str]:
    return [f"The largest {_MAX_BARS} of {count:,}."] if count > _MAX_BARS else []


def _stage_times(runs: Sequence[Run]) -> Named:
    phases = views.used_phases(*(record for _, record in runs))
    rows = []
    for label, record in runs:
        for stage in views.by_stage(record):
            seconds = {f"{phase}_seconds": stage[f"{phase}_cycles"] / _clock(record) for phase in PHASES}
            rows.append({"run": label, "stage": stage["stage"], "seconds": stage["cycles"] / _clock(record), **seconds})
    longest = sorted(rows, key=lambda row: -row["seconds"])[:_MAX_BARS]
    # A stage that both runs have gets its two bars together.
    order = list(dict.fromkeys(row["stage"] for row in longest))
    bars = []
    for row in sorted((row for row in rows if row in longest), key=lambda row: order.index(row["stage"])):
        name = f"{stage_name(row['stage'])} ({row['run']})"
        bars.append(Bar(name, [row[f"{phase}_seconds"] for phase in phases], duration(row["seconds"])))
    if phases:
        title = "Time of each stage by itself"
        yield (
            "stages",
            BarChart(title=title, table=table_of(rows), category="Stage", scale=_TIME, parts=phases, bars=bars),
        )


def _fullest_tiles(runs: Sequence[Run]) -> Named:
    bars = []
    rows = []
    for label, record in runs:
        peak = record.summary["peak_tile_bytes"]
        overhead = views.overhead_bytes(record)
        bars.append(Bar(label, [peak - overhead, overhead], f"{peak / record.summary['tile_bytes']:.1%} of a tile"))
        rows.append({"run": label, "peak_tile_bytes": peak, "overhead_bytes": overhead})
    scale = Scale("Memory", "bytes")
    parts = ["tensors", "code and stack"]
    yield (
        "memory",
        BarChart(title="Fullest tile", table=table_of(rows), category="Run", scale=scale, parts=parts, bars=bars),
    )


def _timeline(record: Record) -> Named:
    spans = list(views.spans(record))
    if not spans:
        return
    rows = []
    start = 0
    for span in spans:
        row = {"superstep": span.superstep, "name": span.name, "stage": span.stage, "where": span.where, "start": start}
        rows.append(row | dict(zip(views.CYCLE_COLUMNS, span.cycles, strict=True)))
        start += sum(span.cycles)
    # A solver's iteration 0 is its start. Of an iteration that was reported twice, the first time is its end.
    ends: dict[int, int] = {}
    for reading in views.busiest_history(views.solver_histories(record)):
        if reading["iteration"] and reading["cycles"] is not None and reading["cycles"] <= start:
            ends.setdefault(reading["total_iterations"], reading["cycles"])
    marks = [(cycle, number) for number, cycle in ends.items()]
    table = pa.Table.from_pylist(rows)
    yield (
        "timeline",
        Timeline(title="Supersteps in order", table=table, spans=spans, iterations=marks, clock=_clock(record)),
    )


def _tile_maps(record: Record) -> Named:
    def tile_map(title: str, column: str, scale: Scale, extreme: str, limit: int | None = None) -> TileMap:
        table = record["tiles"].select(["tile", "ipu", column])
        return TileMap(
            title=title,
            table=table,
            scale=scale,
            values=table[column].to_numpy(),
            tiles_per_ipu=record.summary["machine"]["tiles_per_ipu"],
            extreme=extreme,
            limit=limit,
        )

    if views.tile_cycles(record) is not None:
        yield "tile-compute", tile_map("Compute on each tile", "compute_cycles", Scale("Cycles"), "busiest")
    memory = Scale("Peak memory", "bytes")
    yield "tile-memory", tile_map("Memory on each tile", "peak_bytes", memory, "fullest", record.summary["tile_bytes"])


def _memory(record: Record) -> Named:
    summary = record.summary
    peak = summary["peak_tile_bytes"]
    scale = Scale("Memory", "bytes")

    steps = record["steps"].select(["step", "name", "stage", "file", "line", "live_bytes"])
    points = []
    for step in steps.to_pylist():
        place = f"{step['file']}:{step['line']}" if step["line"] else ""
        note = " · ".join(filter(None, [step["name"], stage_name(step["stage"]), place]))
        points.append(Point(step["step"], step["live_bytes"], note=note))
    room = summary["tile_bytes"]
    # A limit far above the data would flatten it.
    guides = [Guide("a tile's memory", [(0, room), (len(points), room)])] if peak > room / 3 else []
    yield (
        "live-memory",
        LineChart(
            title="The fullest tile at each step",
            table=steps,
            x=Scale("Step of the program"),
            y=scale,
            series=[Series("live tensors, code and stack", points, 0)],
            guides=guides,
            steps=True,
        ),
    )

    live = [row for row in views.tensors(record) if row["live_at_peak"] and row["fullest_tile_bytes"]]
    rows = [{"tensor": views.tensor_name(row), "bytes": row["fullest_tile_bytes"]} for row in live]
    rows.append({"tensor": "code and stack", "bytes": views.overhead_bytes(record)})
    rows.sort(key=lambda row: -row["bytes"])
    yield (
        "tensors",
        BarChart(
            title=f"Tile {summary['fullest_tile']:,} at its peak",
            table=table_of(rows),
            category="Tensor",
            scale=scale,
            parts=["memory at the peak"],
            bars=[Bar(row["tensor"], [row["bytes"]], f"{row['bytes'] / peak:.1%}") for row in rows[:_MAX_BARS]],
            footnotes=_left_out(len(rows)),
        ),
    )
