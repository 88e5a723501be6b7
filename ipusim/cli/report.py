"""`ipusim report`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ipusim.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

    from ipusim.report import Chart, Record

__all__ = ["register"]

# A file with one of these suffixes is meant to be a chart, whether or not it is a format that ipusim writes.
_CHART_SUFFIXES = {".svg", ".pdf", ".png", ".csv", ".eps", ".ps", ".jpg", ".jpeg", ".gif", ".tif", ".tiff", ".webp"}


def register(app: typer.Typer) -> None:
    app.command()(report)


def report(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="What `solve`, `fit`, `sweep` or `scaling` saved with -d DIR.")
    ],
    other: Annotated[Path | None, typer.Option("--compare", metavar="DIR", help="Compare with this run.")] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            help="The page; or a chart as .svg, .pdf or .png; or its data as .csv.",
            show_default="DIR/report.html",
        ),
    ] = None,
    chart: Annotated[
        str | None, typer.Option(metavar="NAME", help="The chart that -o saves.", show_default="summary")
    ] = None,
    figures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save every chart here, as SVG, PDF, PNG and CSV.")
    ] = None,
    downloads: Annotated[bool, typer.Option(help="Put the charts' files in the page. It takes a few seconds.")] = True,
    perfetto: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a trace for Perfetto.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the record's summary as JSON.")] = False,
) -> None:
    """Summarise a recorded run or a study, and write it up as one HTML page or as figures."""
    from ipusim.report import Record, charts, studies, write_page, write_trace

    table_file = studies.find(directory)
    if table_file and (other or perfetto):
        raise InputError(f"{table_file} is a study. --compare and --perfetto are for the record of a run.")
    source = studies.load(table_file) if table_file else Record.load(directory)
    second = Record.load(other) if other else None
    names = (str(directory), str(other))

    picture = output if output and output.suffix.lower() in _CHART_SUFFIXES else None
    page = None if picture else output
    if not (output or figures):
        page = table_file.with_suffix(".html") if table_file else _default_page(directory, is_comparison=bool(other))
    _check_places(output or page, perfetto, table_file)
    if chart and not picture:
        raise InputError(f"--chart names the chart that -o saves. Add a file, as in -o {chart}.pdf.")
    available = charts(source, second, names) if picture or figures else {}
    chosen = _choose(available, chart or "summary", picture) if picture else None

    print(_summary(source, second, names, as_json), flush=True)
    if page:
        write_page(source, page, second, names, downloads=downloads)
        _tell(page)
    if picture and chosen:
        chosen.save(picture)
        _tell(picture)
    if figures:
        _save_all(available, figures)
    if perfetto and isinstance(source, Record):
        write_trace(source, perfetto)
        _tell(f"{perfetto}; open it at ui.perfetto.dev")


def _default_page(record: Path, is_comparison: bool) -> Path:
    from ipusim.runtime.records.folder import COMPARISON_PAGE, REPORT_PAGE

    directory = record.parent if record.is_file() else record
    return directory / (COMPARISON_PAGE if is_comparison else REPORT_PAGE)


def _check_places(output: Path | None, trace: Path | None, table_file: Path | None) -> None:
    from ipusim.runtime.records.folder import belongs_to_record

    for path in (output, trace):
        if path and belongs_to_record(path):
            raise InputError(f"{path} is part of a run record. Choose another name.")
    if output and table_file and output.resolve() == table_file.resolve():
        raise InputError(f"{output} is the study itself. Choose another name.")
    if output and trace and output.resolve() == trace.resolve():
        raise InputError(f"{trace} is where the page goes. Give the trace another name.")


def _choose(available: dict[str, "Chart"], name: str, picture: Path) -> "Chart":
    from ipusim.report.charting.chart import format_of

    format_of(picture)
    if name not in available:
        raise InputError(f"There is no chart '{name}' here. The charts are: {', '.join(available)}.")
    return available[name]


def _summary(source: "Record | pa.Table", second: "Record | None", names: tuple[str, str], as_json: bool) -> str:
    from ipusim.report import Record, text

    if not isinstance(source, Record):
        return json.dumps(source.to_pylist(), indent=2) if as_json else text.study(source)
    if as_json:
        return json.dumps(source.summary, indent=2)
    return f"{text.compare(source, second, names) if second else text.summarise(source)}\n"


def _save_all(available: dict[str, "Chart"], directory: Path) -> None:
    from ipusim.report.charting.chart import FORMATS
    from ipusim.report.files import write_file

    for name, chart in available.items():
        for suffix, content in zip(FORMATS, chart.render(*FORMATS), strict=True):
            write_file(directory / f"{name}.{suffix}", content)
    _tell(f"these charts to {directory}: {', '.join(available)}")


def _tell(what: object) -> None:
    print(f"Wrote {what}", file=sys.stderr)
