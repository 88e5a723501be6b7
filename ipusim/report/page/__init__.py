"""The HTML report: one file that holds its style, its script and its data, and may load nothing else."""

import base64
import hashlib
import html
import json
from importlib import resources
from pathlib import Path

import pyarrow as pa

from ipusim.report.charting import charts
from ipusim.report.comparing import Comparison
from ipusim.report.files import write_file
from ipusim.report.page.blocks import Block, Figures
from ipusim.report.page.of_runs import comparison_page, run_page
from ipusim.report.page.of_studies import study_page
from ipusim.runtime.records import Record
from ipusim.runtime.records.folder import PAGE_MARK

__all__ = ["write_page"]

_SCRIPTS = ("drawing.js", "exploring.js", "lines.js", "maps.js", "lanes.js", "blocks.js")


def write_page(
    record: Record | pa.Table,
    path: str | Path,
    other: Record | None = None,
    names: tuple[str, str] = ("A", "B"),
    *,
    downloads: bool = True,
) -> None:
    """Write the page of a run, or of the table of a `sweep` or of `scaling`.

    With `other`, the page compares the two runs, under these names. With `downloads`, it holds each chart as files to
    save, which take a few seconds to draw.
    """
    figures = Figures(charts(record, other, names), downloads)
    if not isinstance(record, Record):
        content = study_page(record, figures)
    elif other:
        content = comparison_page(Comparison(record, other, names), figures)
    else:
        content = run_page(record, figures)
    write_file(path, _document(content).encode(errors="replace"))


def _document(content: Block) -> str:
    assets = resources.files(__name__) / "assets"
    script = "\n".join((assets / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # With no "<" in it, no name of the user's can end the element that holds the data.
    packed = json.dumps(content, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{html.escape(content["title"])}{PAGE_MARK}
<style>{(assets / "page.css").read_text(encoding="utf-8")}</style>
<body>
<noscript>This report is drawn by a script. <code>ipusim report</code> also prints its summary.</noscript>
<nav></nav><main></main>
<script type="application/json" id="data">{packed}</script>
<script>{script}</script>
</html>
"""
