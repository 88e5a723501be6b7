"""The page of one recorded run, and of two that are compared."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ipusim.report import findings, views
from ipusim.report.comparing import Comparison, Measure
from ipusim.report.page import blocks
from ipusim.report.page.blocks import Block, Cell, Figures
from ipusim.report.ranges import known_range
from ipusim.report.views import Row
from ipusim.report.wording import byte_size, duration, stage_name
from ipusim.runtime.records import Record

# The chart's CSV has all the rows.
_MAX_ROWS = 300
_SETTINGS = ("config", "machine", "versions")


@dataclass(frozen=True)
class _Run:
    """A record on a page. In a comparison it has a `label`, and its charts' names end in `suffix`."""

    record: Record
    figures: Figures
    label: str = ""
    suffix: str = ""

    def figure(self, name: str, view: Block | None = None) -> Block | None:
        return self.figures.place(name + self.suffix, view, self.label)

    def labelled(self, text: str) -> str:
        return f"{self.label}: {text}" if self.label else text


def run_page(record: Record, figures: Figures) -> Block:
    title = views.title(record)
    header = [*_introduction(record, title, level=1), blocks.cards(list(_cards(record)))]
    likely = known_range(record)
    points = [f"Spent on {views.phase_shares(record)}."] if record.summary["cycles"] else []
    points += [f"Likely range: {likely}."] if likely else []
    points += findings.highlights(record)
    overview = blocks.section("overview", "Overview", figures.place("time"), blocks.sentences(points))
    return blocks.page(title, header, [overview, _convergence(figures), *_details([_Run(record, figures)])])


def comparison_page(comparison: Comparison, figures: Figures) -> Block:
    title = " against ".join(comparison.labels)
    header = [
        blocks.heading(title),
        blocks.note(comparison.verdict(), "verdict bad" if comparison.obstacles else "verdict"),
        blocks.note(" ".join(comparison.remarks())),
    ]
    runs = []
    for record, label, name, suffix in zip(comparison.records, comparison.labels, comparison.names, "ab", strict=True):
        runs.append(_Run(record, figures, label, f"-{suffix}"))
        known_as = label if name == label else f"{label} ({name})"
        header += _introduction(record, f"{known_as}: {views.title(record)}", level=2)
    side_by_side = blocks.section(
        "comparison",
        "Comparison",
        figures.place("time"),
        _measures("Whole run", comparison, comparison.measures(), shown=20),
        figures.place("stages"),
        _measures("Stage", comparison, comparison.stages(), shown=8),
        figures.place("memory"),
    )
    return blocks.page(title, header, [side_by_side, _convergence(figures), *_details(runs)])


def _introduction(record: Record, title: str, level: int) -> list[Block | None]:
    summary = record.summary
    tone = "bad" if findings.went_wrong(record) else "good" if summary["status"] == "completed" else "soft"
    origin = f"re-priced from {summary['repriced_from']}" if "repriced_from" in summary else ""
    facts = filter(None, [views.method(summary.get("config", {})), views.device(record), origin])
    return [
        blocks.heading(title, views.outcome(record), tone, level),
        blocks.note(" · ".join(facts)),
        blocks.error(findings.error(record)),
        blocks.sentences(findings.warnings(record), "warnings"),
    ]


def _cards(record: Record) -> Iterator[tuple[str, str, str]]:
    summary = record.summary
    if summary["status"] != "compiled":
        yield "Device time, modelled", duration(summary["device_seconds"]), f"{summary['cycles']:,} cycles"
        if summary.get("iterations"):
            count, _, detail = views.iterations(summary).partition(" ")
            yield "Iterations", count, detail
        else:
            yield "Supersteps", f"{summary['supersteps']:,}", "compute, exchange, sync"
    if summary.get("residual") is not None:
        yield "True residual", f"{summary['residual']:.2e}", "‖b − Ax‖ / ‖b‖, on the host"
    peak = summary["peak_tile_bytes"]
    room = summary["tile_bytes"]
    yield "Fullest tile", f"{peak / room:.1%}", f"{byte_size(peak)} of {byte_size(room)}"
    if host := summary.get("host_seconds"):
        yield "Host time, measured", f"{sum(host.values()):.2f} s", f"{host['run']:.2f} s in supersteps"


def _measures(heading: str, comparison: Comparison, measures: list[Measure], shown: int) -> Block:
    first, second = comparison.labels
    headings = [heading, first, second]
    rows = [[measure.label, *measure.shown()] for measure in measures]
    if any(measure.ratio is not None for measure in measures):
        headings.append(f"{second} / {first}")
        for row, measure in zip(rows, measures, strict=True):
            row.append("" if measure.ratio is None else f"{measure.ratio:.3f}")
    return blocks.table(headings, "<".ljust(len(headings), ">"), rows, shown)


def _convergence(figures: Figures) -> Block | None:
    charts = blocks.pair(figures.place("convergence"), figures.place("convergence-time"))
    explanation = "Relative residuals, as the device sees them. An inner solver starts afresh each time it is called."
    return blocks.section("convergence", "Convergence", charts, explanation=explanation)


def _details(runs: Sequence[_Run]) -> Iterator[Block | None]:
    """The sections in which each run has charts of its own."""
    for name, title, content, explanation in _SECTIONS:
        parts = [block for run in runs for block in content(run)]
        yield blocks.section(name, title, *parts, explanation=explanation)


def _cycles(run: _Run) -> Iterator[Block | None]:
    record = run.record
    total = record.summary["cycles"]
    if not total:
        return
    yield run.figure("flame")
    stages = views.by_stage(record)
    names = [[stage_name(row["stage"]), f"{row['nested_cycles'] / total:.1%}"] for row in stages]
    yield run.figure("stages", _breakdown(record, stages, ["Stage", "With inner stages"], names, "By itself"))
    lines = views.by_line(record)[:_MAX_ROWS]
    places = [[blocks.with_code(views.short_place(row, 2), row["source"])] for row in lines]
    yield run.figure("lines", _breakdown(record, lines, ["Line"], places, "Share"))


def _breakdown(
    record: Record, rows: list[Row], headings: list[str], first_cells: Sequence[Sequence[Cell]], share: str
) -> Block:
    """Rows of cycles, each after its `first_cells`, which have these `headings`."""
    phases = views.used_phases(record)
    lines = []
    for row, cells in zip(rows, first_cells, strict=True):
        cycles = {phase: row[f"{phase}_cycles"] for phase in phases}
        fraction = f"{row['cycles'] / record.summary['cycles']:.1%}"
        amounts = [f"{amount:,}" for amount in cycles.values()]
        lines.append([*cells, fraction, blocks.bar(cycles, rows[0]["cycles"]), *amounts, byte_size(row["bytes"])])
    headings = [*headings, share, "", *(f"{phase.title()} cycles" for phase in phases), "Moved"]
    return blocks.table(headings, "<".ljust(len(headings), ">"), lines)


def _timeline(run: _Run) -> Iterator[Block | None]:
    summary = run.record.summary
    timeline = run.record["timeline"]
    covered = sum(sum(timeline[column].to_pylist()) for column in views.CYCLE_COLUMNS)
    if 0 < covered < summary["cycles"]:
        yield blocks.note(run.labelled(f"The timeline has the first {covered / summary['cycles']:.1%} of the run."))
    yield run.figure("timeline")


def _tiles(run: _Run) -> Iterator[Block | None]:
    yield blocks.pair(run.figure("tile-compute"), run.figure("tile-memory"))


def _memory(run: _Run) -> Iterator[Block | None]:
    overhead = views.overhead_bytes(run.record)
    tensors = views.tensors(run.record)[:_MAX_ROWS]
    live = [row for row in tensors if row["live_at_peak"]]
    full = max([overhead, *(row["fullest_tile_bytes"] for row in live)])
    rows: list[list[Cell]] = []
    for row in tensors:
        size = row["fullest_tile_bytes"]
        name = blocks.with_code(views.tensor_name(row), f"{row['dtype']} · {views.short_place(row, 1)}")
        elsewhere = f"{byte_size(row['total_bytes'])} in {row['space']} memory"
        remark = "at other times" if row["space"] == "tile" else elsewhere
        rows.append([name, f"{size:,}", blocks.bar({"tensor": size}, full) if row["live_at_peak"] else remark])
    larger = sum(row["fullest_tile_bytes"] > overhead for row in live)
    rows.insert(larger, ["code and stack", f"{overhead:,}", blocks.bar({"tensor": overhead}, full)])
    contents = blocks.table(["Tensor", "Bytes", ""], "<><", rows)
    yield blocks.pair(run.figure("live-memory"), run.figure("tensors", contents))


def _traffic(run: _Run) -> Iterator[Block | None]:
    if not run.record.summary["cycles"]:
        return
    routes = run.record["links"].sort_by([("bytes", "descending")]).to_pylist()
    if not routes:
        yield blocks.note(run.labelled("No data crossed from one IPU to another."))
        return
    total = sum(route["bytes"] for route in routes)
    yield blocks.note(run.labelled(f"{byte_size(total)} crossed between IPUs over the whole run."))
    rows: list[list[Cell]] = []
    for route in routes[:_MAX_ROWS]:
        length = blocks.bar({"exchange": route["bytes"]}, routes[0]["bytes"])
        rows.append([f"IPU {route['source_ipu']} → IPU {route['target_ipu']}", f"{route['bytes']:,}", length])
    yield blocks.pair(run.figure("traffic"), blocks.table(["Busiest routes", "Bytes", ""], "<><", rows))


def _setup(run: _Run) -> Iterator[Block | None]:
    summary = run.record.summary
    for key in _SETTINGS:
        if summary.get(key):
            yield blocks.folded(run.labelled(key.title()), summary[key])
    yield blocks.folded(run.labelled("Summary"), {key: summary[key] for key in summary if key not in _SETTINGS})


_SECTIONS: tuple[tuple[str, str, Callable[[_Run], Iterator[Block | None]], str], ...] = (
    (
        "cycles",
        "Where the cycles go",
        _cycles,
        "A superstep costs its slowest tile's compute, plus exchange, plus sync. An exchange and its sync are charged "
        "to the stage and line that asked for the exchange, here and in the timeline.",
    ),
    ("timeline", "Timeline", _timeline, "Drag over the strip to choose a span, and drag the lanes to pan."),
    ("tiles", "Tiles", _tiles, "One square for each tile, in order of their numbers. The colours start from 0."),
    ("memory", "Live memory", _memory, "A tensor takes memory from where it is made to its last use."),
    ("traffic", "Traffic between IPUs", _traffic, ""),
    ("setup", "Set-up", _setup, ""),
)
