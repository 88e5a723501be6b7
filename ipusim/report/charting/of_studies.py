"""The charts of a sweep and of a scaling study."""

import dataclasses
from collections.abc import Callable

import pyarrow as pa

from ipusim.report import studies, views
from ipusim.report.charting.bars import Bar, BarChart
from ipusim.report.charting.chart import Chart, Panels
from ipusim.report.charting.lines import NOT_CONVERGED, PRICED, Guide, LineChart, Point, Series
from ipusim.report.charting.scales import MAX_SERIES, Scale
from ipusim.report.sweeping import counted_iterations
from ipusim.report.views import Row
from ipusim.runtime.records.tables import PHASES

# Values that differ by more than this factor get a logarithmic axis.
_WIDE_RANGE = 20
_MAX_FOOTNOTES = 4
# The summary of a scaling study has a panel of shares for each of this many series.
_MAX_SHARE_PANELS = 4


@dataclasses.dataclass(frozen=True)
class _Quantity:
    """A figure of each row of a study. `bounds` names the columns of its range."""

    title: str
    scale: Scale
    value: Callable[[Row], float | None]
    bounds: tuple[str, str] = ("", "")


_ITERATIONS = _Quantity(
    "Iterations", Scale("Iterations"), lambda row: counted_iterations(row) if row["cycles"] else None
)
_ITERATION_CYCLES = _Quantity("Cycles per iteration", Scale("Cycles"), lambda row: row["cycles_per_iteration"])
_SOLVE_TIME = _Quantity(
    "Time to solution",
    Scale("Modelled time", "seconds"),
    lambda row: row["device_seconds"],
    ("low_seconds", "high_seconds"),
)
_ITERATION_TIME = _Quantity(
    "Time per iteration",
    Scale("Modelled time", "seconds"),
    lambda row: row["seconds_per_iteration"],
    ("low_seconds_per_iteration", "high_seconds_per_iteration"),
)
_EFFICIENCY = _Quantity("Efficiency per iteration", Scale("Efficiency", "share"), lambda row: row["efficiency"])
_SOLVE_EFFICIENCY = _Quantity(
    "Efficiency of the solve", Scale("Efficiency", "share"), lambda row: row["solve_efficiency"]
)


class _Study:
    """The rows of a study by series, set against the column `x`."""

    def __init__(self, table: pa.Table, x: str, label: str) -> None:
        self.table = table
        self.rows = table.to_pylist()
        self._x = x
        self._label = label
        everything = studies.by_series(self.rows, x)
        self.series = dict(list(everything.items())[:MAX_SERIES])
        self.subtitle = studies.subject(table)
        self.footnotes = self._missing_cases()
        if len(everything) > MAX_SERIES:
            self.footnotes.append(f"Only the first {MAX_SERIES} of {len(everything):,} series are drawn.")

    def lines(self, quantity: _Quantity) -> LineChart:
        series = []
        for style, (name, rows) in enumerate(self.series.items()):
            points = [self._point(row, quantity) for row in rows if quantity.value(row)]
            gaps = [(row[self._x], row["reason"]) for row in rows if row["error"] and row[self._x]]
            series.append(Series(name, points, style, gaps))
        values = [point.y for each in series for point in each.points]
        is_wide = bool(values) and max(values) > _WIDE_RANGE * min(values) and quantity.scale.kind != "share"
        ticks = {point.x for each in series for point in each.points} | {x for each in series for x, _ in each.gaps}
        return LineChart(
            title=quantity.title,
            subtitle=self.subtitle,
            footnotes=self.footnotes + _hidden_lines(quantity.title, series),
            table=self.table,
            x=Scale(self._label, log=True, ticks=sorted(map(int, ticks)) or [1]),
            y=dataclasses.replace(quantity.scale, log=is_wide),
            series=series,
        )

    def bars(self, quantity: _Quantity) -> BarChart:
        bars = []
        for name, (row,) in self.series.items():
            point = self._point(row, quantity)
            remark = quantity.scale.show(point.y) if point.y else row["reason"]
            bars.append(Bar(name, [point.y or 0], f"{remark} ×" if point.mark else remark, point.low, point.high))
        notes = [f"× {NOT_CONVERGED}"] if any(map(views.missed_tolerance, self.rows)) else []
        return BarChart(
            title=quantity.title,
            subtitle=self.subtitle,
            footnotes=self.footnotes + notes,
            table=self.table,
            category="Solve",
            scale=quantity.scale,
            parts=["modelled"],
            bars=bars,
        )

    def summary(self, title: str, panels: list[Chart]) -> Panels:
        notes = list(dict.fromkeys(note for panel in panels for note in panel.footnotes))
        return Panels(title=title, subtitle=self.subtitle, footnotes=notes, table=self.table, panels=panels)

    def _point(self, row: Row, quantity: _Quantity) -> Point:
        mark = PRICED if row.get("basis") == "priced" else NOT_CONVERGED if views.missed_tolerance(row) else ""
        low, high = map(row.get, quantity.bounds)
        return Point(row[self._x], quantity.value(row) or 0, low, high, mark=mark)

    def _missing_cases(self) -> list[str]:
        """Those that have no figures, by their reason. Series that lack the same cases are named together."""
        groups: dict[tuple[str, str], list[str]] = {}
        for name, rows in self.series.items():
            for reason in dict.fromkeys(row["reason"] for row in rows if row["error"]):
                failed = [row[self._x] for row in rows if row["error"] and row["reason"] == reason]
                places = ", ".join(f"{x:,}" if x else "the default" for x in failed)
                groups.setdefault((reason, places), []).append(name)
        notes = []
        for (reason, places), names in groups.items():
            who = "all" if 1 < len(names) == len(self.series) else ", ".join(names)
            notes.append(f"{reason.capitalize()} ({self._label}: {places}): {who}.")
        if len(notes) > _MAX_FOOTNOTES:
            notes[_MAX_FOOTNOTES - 1 :] = ["More cases have no value; the table has them all."]
        return notes


def _hidden_lines(title: str, series: list[Series]) -> list[str]:
    """Machines that differ only in their clocks have the same iterations and cycles."""
    courses = [tuple((point.x, point.y) for point in each.points) for each in series if each.points]
    return [f"{title}: some lines coincide, and hide one another."] if len(set(courses)) < len(courses) else []


def sweep_charts(table: pa.Table) -> dict[str, Chart]:
    """Lines against the number of tiles, or bars if each series has only one."""
    study = _Study(table, "tiles", "Tiles")
    are_single = bool(study.series) and all(len(rows) == 1 for rows in study.series.values())
    draw = study.bars if are_single else study.lines
    charts: dict[str, Chart] = {
        "iterations": draw(_ITERATIONS),
        "iteration-cycles": draw(_ITERATION_CYCLES),
        "time": draw(_SOLVE_TIME),
    }
    summary = study.summary("Sweep", list(charts.values()))
    return {"summary": dataclasses.replace(summary, columns=1 if are_single else 3)} | charts


def scaling_charts(table: pa.Table) -> dict[str, Chart]:
    study = _Study(table, "ipus", "IPUs")
    is_weak = studies.is_weak(table)
    time = study.lines(_ITERATION_TIME)
    ideals = [_ideal_time(series, is_weak) for series in time.series if series.points]
    charts: dict[str, Chart] = {
        "iteration-time": dataclasses.replace(
            time,
            y=dataclasses.replace(time.y, log=time.y.log or not is_weak),
            guides=ideals,
            footnotes=[*time.footnotes, *_unmeasured(study.rows)],
        ),
        "efficiency": _with_ideal(study.lines(_EFFICIENCY)),
    }
    priced = {name: rows for name, rows in study.series.items() if any(row["compute_share"] for row in rows)}
    for number, (name, rows) in enumerate(priced.items()):
        title = "Shares of an iteration" if len(priced) == 1 else f"Shares: {name}"
        charts[f"shares-{number + 1}" if number else "shares"] = _shares(study, title, rows)
    summary = study.summary(studies.title(table), list(charts.values())[: 2 + _MAX_SHARE_PANELS])
    if any(row["basis"] == "solved" and counted_iterations(row) for row in study.rows):
        charts["iterations"] = study.lines(_ITERATIONS)
        charts["time"] = study.lines(_SOLVE_TIME)
        charts["solve-efficiency"] = _with_ideal(study.lines(_SOLVE_EFFICIENCY))
    kind = "Weak" if is_weak else "Strong"
    named = {
        name: dataclasses.replace(chart, subtitle=f"{kind} scaling · {study.subtitle}")
        for name, chart in charts.items()
    }
    return {"summary": summary, **named}


def _ideal_time(series: Series, is_weak: bool) -> Guide:
    first = series.points[0]
    last = series.points[-1]
    return Guide("ideal", [(first.x, first.y), (last.x, first.y if is_weak else first.y * first.x / last.x)])


def _with_ideal(efficiency: LineChart) -> LineChart:
    ticks = efficiency.x.ticks
    return dataclasses.replace(efficiency, guides=[Guide("ideal", [(ticks[0], 1), (ticks[-1], 1)])])


def _unmeasured(rows: list[Row]) -> list[str]:
    most = max(rows, key=lambda row: row["unmeasured_share"] or 0, default=None)
    if not most or (most["unmeasured_share"] or 0) < 0.01:
        return []
    return [f"Up to {most['unmeasured_share']:.0%} of the time (on {most['ipus']:,} IPUs) rests on unmeasured prices."]


def _shares(study: _Study, title: str, rows: list[Row]) -> BarChart:
    rows = [row for row in rows if row["compute_share"]]
    phases = [phase for phase in PHASES if any(row[f"{phase}_share"] for row in rows)]
    bars = []
    for row in rows:
        name = f"{row['ipus']:,}{'*' if row['basis'] == 'priced' else ''}"
        bars.append(Bar(name, [row[f"{phase}_share"] for phase in phases]))
    is_any_priced = any(row["basis"] == "priced" for row in rows)
    return BarChart(
        title=title,
        footnotes=["* Priced per iteration from the compiled program, and not run."] if is_any_priced else [],
        table=pa.Table.from_pylist(rows, study.table.schema),
        category="IPUs",
        scale=Scale("Share of the time", "share"),
        parts=phases,
        bars=bars,
    )
