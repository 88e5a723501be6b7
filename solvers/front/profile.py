"""The record of a solve: that of its run, with the config, the residuals and the outcome."""

import os
from typing import Any

from ipusim.runtime.records import Record, Recorder

from ..config import RunConfig
from ..methods.nest import Nest
from .result import SolveResult


class SolveRecorder(Recorder):
    """A completed run's record waits for the host's verdict. Of several attempts, the returned one is saved."""

    def __init__(self, template: str | os.PathLike[str], matrix: str, rows: int, tiles: int) -> None:
        super().__init__(os.fspath(template).replace("%tiles%", str(tiles)).replace("%matrix%", matrix))
        self._problem = {"problem": matrix, "rows": rows}
        self._waiting: list[Record] = []

    def expect(self, config: RunConfig, nest: Nest | None) -> None:
        self.details = self._problem | {"config": config.document()}
        logs = nest.context.logs if nest else {}
        self.residual_channels = {path: logs[path].config.type for path in sorted(logs)}

    def completed(self, record: Record) -> None:
        self._waiting.append(record)

    def save(self, result: SolveResult) -> None:
        waiting, self._waiting = self._waiting, []
        record = next(record for record in reversed(waiting) if record.summary["config"] == result.config)
        outcome: dict[str, Any] = {k: v for k, v in result.summary().items() if k not in ("format", "history")}
        self.keep(Record(record.summary | outcome, record.tables))
