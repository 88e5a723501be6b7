"""What a run gives back."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ipusim.compiler.costs.ranges import NO_TIME, TimeRange
from ipusim.errors import InputError


@dataclass(frozen=True)
class Result:
    """The outputs, records and costs of a run. `result[name]` is an output.

    `cycles` and `device_seconds` are modelled, with a `range` around them, and `host_seconds` are measured.
    """

    outputs: dict[str, np.ndarray] = field(repr=False)
    records: dict[str, list[tuple[Any, ...]]] = field(repr=False)
    supersteps: int
    cycles: int
    device_seconds: float
    peak_tile_bytes: int
    fullest_tile: int
    runtime: str
    groups: int
    host_seconds: dict[str, float]
    range: TimeRange = NO_TIME

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.outputs:
            raise InputError(f"The program has no output '{name}'. It has: {', '.join(self.outputs) or 'none'}.")
        return self.outputs[name]
