"""Joins the reports of crews on neighbouring ranges of tiles into the report of one crew."""

from collections.abc import Sequence

import numpy as np

from ipusim.backends.interface import Cancelled
from ipusim.errors import RunError
from ipusim.ir.layout import distinct_rows, offsets_of
from ipusim.runtime.crew import Emitted, Report, WorkTable, compact_trace
from ipusim.runtime.supersteps import Tables

# Where work depends on the data, the crews' tables can combine in very many ways.
_MAX_COMBINATIONS = 1 << 14


class Merger:
    """The joiner of one team's reports. It gives each combination of the crews' tables a number of its own."""

    def __init__(self, crews: int) -> None:
        self._tables_of_crew: list[dict[int, WorkTable]] = [{} for _ in range(crews)]
        self._combinations: dict[tuple[int, ...], int] = {}
        self._tables = Tables()

    def merge(self, reports: Sequence[Report]) -> Report:
        """The reports are in the order of their tiles."""
        if len(reports) == 1:
            return reports[0]
        decisive = _decisive(reports)
        emits = min(report.emits for report in reports)
        trace = self._trace(reports)
        self._retire(reports)
        tables, retired = self._tables.news()
        return Report(
            position=decisive.position,
            trace=trace,
            tables=tables,
            retired=retired,
            emits=emits,
            emitted=_emitted(reports, emits),
            printed=[line for report in reports for line in report.printed],
            error=decisive.error,
            seconds=max(report.seconds for report in reports),
        )

    def _trace(self, reports: Sequence[Report]) -> np.ndarray:
        """The joint table of each superstep that all crews completed."""
        for known, report in zip(self._tables_of_crew, reports, strict=True):
            known.update(report.tables)
        complete = min(len(report.trace) for report in reports)
        if not complete:
            return np.zeros(0, np.int64)
        # Unless their work depends on the data, all crews have the same trace, so only the different ones are joined.
        kinds: dict[tuple[int, bytes], int] = {}
        traces = [report.trace[:complete] for report in reports]
        kind_of_crew = [kinds.setdefault((trace.itemsize, trace.tobytes()), len(kinds)) for trace in traces]
        trace_of_kind = dict(zip(kind_of_crew, traces, strict=True))
        combinations, which = distinct_rows(np.column_stack(list(trace_of_kind.values())))
        numbers = [self._number(tuple(combination)) for combination in combinations[:, kind_of_crew].tolist()]
        return compact_trace(numbers)[which]

    def _number(self, combination: tuple[int, ...]) -> int:
        if combination not in self._combinations:
            tables = [known[number] for known, number in zip(self._tables_of_crew, combination, strict=True)]
            self._combinations[combination] = self._tables.add(_joined(tables))
        return self._combinations[combination]

    def _retire(self, reports: Sequence[Report]) -> None:
        """A joint table ends with any of its parts."""
        stale = set(self._combinations) if len(self._combinations) > _MAX_COMBINATIONS else set()
        for crew, report in enumerate(reports):
            if retired := set(report.retired):
                stale.update(combination for combination in self._combinations if combination[crew] in retired)
                for number in retired:
                    del self._tables_of_crew[crew][number]
        self._tables.retire(self._combinations.pop(combination) for combination in stale)


def _decisive(reports: Sequence[Report]) -> Report:
    """The report that says how the window ended: the earliest failure, which any cancellations merely followed."""
    stopped = [report for report in reports if report.error]
    if not stopped and any(report.position != reports[0].position for report in reports):
        places = sorted({report.position.superstep for report in reports})
        raise RunError(f"The groups ended a window in different places (supersteps {places}). This is a bug in ipusim.")
    failed = [report for report in stopped if not isinstance(report.error, Cancelled)]
    return min(failed or stopped or reports, key=lambda report: report.position.superstep)


def _joined(tables: Sequence[WorkTable]) -> WorkTable:
    rows, renumbered = distinct_rows(np.concatenate([table.rows for table in tables]))
    firsts = offsets_of(np.array([len(table.rows) for table in tables]))
    which = [renumbered[first:][table.which] for first, table in zip(firsts, tables, strict=False)]
    return WorkTable(tables[0].step, rows, np.concatenate(which))


def _emitted(reports: Sequence[Report], emits: int) -> dict[int, Emitted]:
    """The first `emits` of them, each value with the crews' parts in turn."""
    parts: dict[int, list[Emitted]] = {}
    for report in reports:
        for place, part in report.emitted.items():
            if place < emits:
                parts.setdefault(place, []).append(part)
    return {place: _concatenated(alike) for place, alike in parts.items()}


def _concatenated(parts: list[Emitted]) -> Emitted:
    if len(parts) == 1:
        return parts[0]
    by_value = zip(*(part.values for part in parts), strict=True)
    return parts[0]._replace(values=[b"".join(pieces) for pieces in by_value])
