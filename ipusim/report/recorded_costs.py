"""Reads back from a record what its cycles were priced from: the machine, the work, the traffic and the transfers."""

import dataclasses
from collections import defaultdict
from typing import Any

import numpy as np

from ipusim.compiler.costs.work import RESOURCES
from ipusim.compiler.traffic import Traffic
from ipusim.errors import InputError
from ipusim.machine import Machine
from ipusim.runtime.records import Record


class ForeignCostsError(InputError):
    """A record's tables do not follow this release's cost model."""

    def __init__(self) -> None:
        super().__init__("This record was made with another release's cost model. Run it again.")


def recorded_machine(record: Record) -> Machine:
    try:
        return Machine.model_validate(record.summary["machine"])
    except ValueError:
        raise ForeignCostsError from None


def work_of_rows(record: Record) -> tuple[np.ndarray, np.ndarray]:
    """The recorded vectors of work, after the ascending numbers of their rows in the table `supersteps`."""
    work = record["work"]
    if set(work.column_names) != {"row", *RESOURCES}:
        raise ForeignCostsError
    return work["row"].to_numpy(), np.column_stack([work[resource].to_numpy() for resource in RESOURCES])


def traffic_of_steps(record: Record) -> list[Traffic | None]:
    """Each step's traffic. Steps with one exchange plan share one object."""
    plans: dict[int, dict[str, Any]] = defaultdict(dict)
    table = record["exchanges"]
    for row, values in zip(table.drop_columns("values").to_pylist(), table["values"], strict=True):
        array = values.values.to_numpy().reshape(row["shape"])
        plans[row["exchange_plan"]][row["field"]] = array if array.ndim else int(array)
    if any(plan.keys() != {field.name for field in dataclasses.fields(Traffic)} for plan in plans.values()):
        raise ForeignCostsError
    traffic = {number: Traffic(**plan) for number, plan in plans.items()}
    return [traffic.get(number) for number in record["steps"]["exchange_plan"].to_pylist()]


def bytes_by_ipu(record: Record, step: int, size: int) -> np.ndarray:
    """What each IPU moves in a transfer of `size` bytes. A record that does not say is taken to spread them evenly."""
    steps = record["steps"]
    if "ipu_bytes" in steps.column_names:
        return np.array(steps["ipu_bytes"][step].as_py())
    ipus = -(-record.summary["tiles"] // record.summary["machine"]["tiles_per_ipu"])
    return np.diff(np.arange(ipus + 1) * size // ipus)
