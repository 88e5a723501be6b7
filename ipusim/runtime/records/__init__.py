"""Run records: a JSON summary and Parquet tables. Arrow is imported only when one is made or read."""

from ipusim.runtime.records.record import Record
from ipusim.runtime.records.recorder import Recorder

__all__ = ["Record", "Recorder"]
