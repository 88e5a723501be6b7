"""The HTML report: one file that holds its style, its script and its data, and may load nothing else."""

import base64
import hashlib
import html
import json
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from ipusim.report import views
from ipusim.report.comparing import Comparison
from ipusim.report.files import write_file
from ipusim.runtime.records import Record
from ipusim.runtime.records.tables import PHASES

_SCRIPTS = ("drawing.js", "timeline.js", "sections.js")
_MAX_POINTS = 3000
_MAX_ROWS = 300


def write_page(
    record: Record, path: str | Path, other: Record | None = None, names: tuple[str, str] = ("A", "B")
) -> None:
    """With `other`, the page also compares the two runs, under these names."""
    assets = resources.files("ipusim.report") / "assets"
    script = "\n".join((assets / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    data = _data(record)
    if other:
        comparison = Comparison(record, other, names)
        figures = {
            key: [(measure.label, *measure.values) for measure in measures]
            for key, measures in (("measures", comparison.measures()), ("stages", comparison.stages()))
        }
        data["other"] = _heading(other) | figures | {"names": names, "curves": _curves(other)}
    # With no "<" in it, no name of the user's can end the element that holds the data.
    packed = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{html.escape(views.title(record))} · ipusim report</title>
<style>{(assets / "page.css").read_text(encoding="utf-8")}</style>
<body>
<noscript>This report is drawn by a script. <code>ipusim report</code> also prints its summary.</noscript>
<nav></nav><main></main><div id="tip" hidden></div>
<script type="application/json" id="data">{packed}</script>
<script>{script}</script>
</html>
"""
    write_file(path, page.encode(errors="replace"))


def _heading(record: Record) -> dict[str, Any]:
    return {
        "title": views.title(record),
        "method": views.method(record.summary.get("config", {})),
        "device": views.device(record),
        "outcome": views.outcome(record),
    }


def _data(record: Record) -> dict[str, Any]:
    timeline = ["step", *(f"{phase}_cycles" for phase in PHASES)]
    return _heading(record) | {
        "summary": record.summary,
        "phases": views.phase_cycles(record),
        "stages": views.by_stage(record),
        "lines": views.by_line(record)[:_MAX_ROWS],
        "tensors": views.tensors(record)[:_MAX_ROWS],
        "overhead": views.overhead_bytes(record),
        "curves": _curves(record),
        "steps": _steps(record),
        "timeline": record["timeline"].select(timeline).to_pydict(),
        "tiles": record["tiles"].select(["compute_cycles", "peak_bytes"]).to_pydict(),
        "links": record["links"].to_pydict(),
    }


def _steps(record: Record) -> dict[str, Any]:
    """A long program repeats few descriptions, so each is sent once."""
    kinds: dict[tuple[Any, ...], int] = {}
    steps = record["steps"].to_pylist()
    keys = ((step["kind"], step["name"], step["stage"], f"{step['file']}:{step['line']}") for step in steps)
    which = [kinds.setdefault(key, len(kinds)) for key in keys]
    return {"kinds": list(kinds), "which": which, "live": [step["live_bytes"] for step in steps]}


def _curves(record: Record) -> list[dict[str, Any]]:
    """Points of (iterations, seconds, residual, solve). All solvers are set against the iterations of the busiest."""
    solvers: dict[str, list[views.Row]] = {}
    for row in record["residuals"].to_pylist():
        solvers.setdefault(row["solver"], []).append(row)
    if not solvers:
        return []
    busiest = max(solvers.values(), key=lambda rows: rows[-1]["total_iterations"])
    timed = [(0, 0)] + [(row["cycles"], row["total_iterations"]) for row in busiest if row["cycles"] is not None]
    times, iterations = np.array(timed).T
    curves = []
    for path, rows in solvers.items():
        points = []
        for index in np.linspace(0, len(rows) - 1, min(len(rows), _MAX_POINTS)).round().astype(int):
            row, cycles = rows[index], rows[index]["cycles"]
            at = None if cycles is None else int(iterations[np.searchsorted(times, cycles, "right") - 1])
            seconds = None if cycles is None else float(f"{cycles / record.summary['machine']['clock']:.6g}")
            if 0 < row["residual"] < np.inf:
                residual = float(f"{row['residual']:.4g}")
                points.append((row["total_iterations"] if rows is busiest else at, seconds, residual, row["solve"]))
        curves.append({"path": path, "type": rows[0]["type"], "points": points, "counts": rows is busiest})
    return curves
