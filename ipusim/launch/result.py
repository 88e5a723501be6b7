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
    """The array of each `output`, by name."""
    records: dict[str, list[tuple[Any, ...]]] = field(repr=False)
    """The tuples of each `record`, by name."""
    supersteps: int
    """The number of supersteps."""
    cycles: int
    """The modelled time, in tile clock cycles."""
    device_seconds: float
    """The modelled time, in seconds."""
    peak_tile_bytes: int
    """The most memory that any tile needs, with its code and stack."""
    fullest_tile: int
    """The tile that needs `peak_tile_bytes`."""
    runtime: str
    """"inline" or "ray"."""
    groups: int
    """The number of tile groups."""
    host_seconds: dict[str, float]
    """The measured time on the host, by phase."""
    range: TimeRange = NO_TIME
    """Where a real machine's time is expected to lie."""

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.outputs:
            raise InputError(f"The program has no output '{name}'. It has: {', '.join(self.outputs) or 'none'}.")
        return self.outputs[name]
