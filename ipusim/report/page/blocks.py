"""The parts of a page, as the JSON that `assets/blocks.js` turns into elements."""

import base64
import gzip
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ipusim.report.charting.bars import BarChart
from ipusim.report.charting.chart import Chart
from ipusim.report.charting.scales import fill_name

Block = dict[str, Any]
Cell = str | Block

# The page makes a PNG from the SVG.
_CARRIED_FORMATS = ("svg", "pdf", "csv")


def page(title: str, header: Iterable[Block | None], sections: Iterable[Block | None]) -> Block:
    return {"title": title, "header": _present(header), "sections": _present(sections)}


def section(name: str, title: str, *blocks: Block | None, explanation: str = "") -> Block | None:
    """None if it has nothing to show."""
    if not any(blocks):
        return None
    return {"id": name, "title": title, "blocks": _present([note(explanation), *blocks])}


def heading(text: str, status: str = "", tone: str = "soft", level: int = 1) -> Block:
    """`tone` is "good", "bad" or "soft", here and elsewhere."""
    return {"kind": "heading", "text": text, "status": status, "tone": tone, "level": level}


def note(text: str, tone: str = "soft") -> Block | None:
    return {"kind": "note", "text": text, "tone": tone} if text else None


def error(text: str) -> Block | None:
    return {"kind": "error", "text": text} if text else None


def sentences(items: Sequence[str], style: str = "findings") -> Block | None:
    return {"kind": "sentences", "items": items, "style": style} if items else None


def cards(items: Sequence[Sequence[str]]) -> Block:
    """Each is a label, a value and a detail."""
    return {"kind": "cards", "items": items}


def pair(*blocks: Block | None) -> Block | None:
    """Two to a row where there is room."""
    return {"kind": "pair", "blocks": _present(blocks)} if any(blocks) else None


def folded(title: str, document: object) -> Block:
    return {"kind": "folded", "title": title, "text": json.dumps(document, indent=2, ensure_ascii=False)}


def table(headings: Sequence[str], alignments: str, rows: Sequence[Sequence[Cell]], shown: int = 8) -> Block:
    """Columns are aligned by "<" or ">". Rows past `shown` unfold on request, and in print."""
    return {"kind": "table", "headings": headings, "alignments": alignments, "rows": rows, "shown": shown}


def with_code(text: str, code: str) -> Block:
    return {"kind": "coded", "text": text, "code": code}


def bar(parts: Mapping[str, float], full: float) -> Block:
    """A bar of named parts, on a track as long as `full`."""
    shares = [round(size / (full or 1), 4) for size in parts.values()]
    fills = [fill_name(part, number) for number, part in enumerate(parts)]
    return {"kind": "bar", "fills": fills, "shares": shares}


class Figures:
    """The charts of a page by name, each of which can be placed as a block."""

    def __init__(self, charts: Mapping[str, Chart], downloads: bool) -> None:
        self.charts = charts
        self._downloads = downloads

    def place(self, name: str, view: Block | None = None, owner: str = "") -> Block | None:
        """None if there is no such chart. `view` is shown in its stead, and `owner` stands before its title."""
        if name not in self.charts:
            return None
        chart = self.charts[name]
        title = f"{owner}: {chart.title}" if owner else chart.title
        figure = {"kind": "figure", "name": name, "title": title, "files": self._files(chart)}
        if isinstance(chart, BarChart):
            fills = {part: fill_name(part, number) for number, part in enumerate(chart.parts)}
            return figure | {"view": view or _bars(chart), "fills": fills if len(fills) > 1 else {}}
        return figure | {"view": chart.for_page(), "fills": {}}

    def _files(self, chart: Chart) -> dict[str, str]:
        if not self._downloads:
            return {}
        contents = chart.render(*_CARRIED_FORMATS)
        packed = [base64.b64encode(gzip.compress(content, 6, mtime=0)).decode() for content in contents]
        return dict(zip(_CARRIED_FORMATS, packed, strict=True))


def _bars(chart: BarChart) -> Block:
    """A bar chart as a table, so that all its values are written out."""
    show = chart.scale.show
    full = max(sum(each.values) for each in chart.bars)
    rows: list[list[Cell]] = []
    for each in chart.bars:
        parts = dict(zip(chart.parts, each.values, strict=True))
        likely = f"{show(each.low)} to {show(each.high)}" if each.low and each.high else ""
        rows.append([each.name, bar(parts, full), *map(show, each.values), each.remark, likely])
    headings = [chart.category, "", *map(str.capitalize, chart.parts), "In all", "Likely range"]
    used = [column for column in range(len(headings)) if any(row[column] for row in rows)]
    if len(chart.parts) == 1:
        used.remove(headings.index(chart.parts[0].capitalize()))  # The remark gives the one part's value.
    rows = [[row[column] for column in used] for row in rows]
    return table([headings[column] for column in used], "<<".ljust(len(used), ">"), rows, shown=12)


def _present(blocks: Iterable[Block | None]) -> list[Block]:
    return [block for block in blocks if block]
