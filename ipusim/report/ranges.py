"""The range of a recorded run's device time."""

import numpy as np

from ipusim.compiler.costs.ranges import Bill, TimeRange
from ipusim.report.recorded_costs import ForeignCostsError, recorded_machine, traffic_of_steps, work_of_rows
from ipusim.runtime.records import Record


def time_range(record: Record) -> TimeRange:
    """The range in which a real machine's time is expected to lie. It is worked out afresh, so any record has one."""
    bill = Bill(recorded_machine(record))
    traffic = traffic_of_steps(record)
    rows, work = work_of_rows(record)
    supersteps = record["supersteps"].to_pylist()
    bounds = np.searchsorted(rows, np.arange(len(supersteps) + 1))
    for number, row in enumerate(supersteps):
        if row["kind"] != "superstep":
            bill.add_transfers(row["kind"], row["transfer_cycles"])
            continue
        # A merged row's work is already the sum over its executions.
        bill.add_compute(work[bounds[number] : bounds[number + 1]], 1 if row["merged"] else row["count"])
        bill.add_exchange(traffic[row["step"]], row["count"])
    return bill.time_range(record.summary["cycles"])


def known_range(record: Record) -> TimeRange | None:
    """None for a record that did no work, or whose costs this release cannot read. It can be reported all the same."""
    try:
        return time_range(record) if record.summary["cycles"] else None
    except ForeignCostsError:
        return None
