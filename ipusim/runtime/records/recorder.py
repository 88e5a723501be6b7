"""Follows a session's runs and saves a record of each, however it ends."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ipusim.compiler.executable import Executable
from ipusim.errors import IpusimError
from ipusim.runtime.ledger import Ledger
from ipusim.runtime.records import folder
from ipusim.runtime.records.record import Record

# A run that is killed outright leaves the record that was last saved.
SAVE_SECONDS = 10.0
# Fetching the ledger and saving it each wait for this many times as long as they last took.
_PATIENCE = 100

Channels = Mapping[str, Sequence[tuple[Any, ...]]]


class Recorder:
    """`details` go into the summary. `residual_channels` gives the solver type of each channel of residuals."""

    def __init__(self, directory: str | Path) -> None:
        # Claimed before the run, so that a long one is not started in vain.
        self.directory = folder.claim(directory)
        self.details: dict[str, Any] = {}
        self.residual_channels: dict[str, str] = {}
        self._executable: Executable | None = None

    def begin(self, executable: Executable, channels: Channels) -> None:
        """The session fills `channels` as the run goes."""
        self._executable, self._channels = executable, channels
        self._ledger: Ledger | None = None
        self._times: dict[str, dict[int, int]] = {name: {} for name in self.residual_channels}
        self._fetch_at, self._save_at = 0.0, time.monotonic() + SAVE_SECONDS

    def note(self, channel: str, index: int, cycles: int) -> None:
        """The device time of a channel's entry."""
        if channel in self._times:
            self._times[channel][index] = cycles

    def watch(self, fetch: Callable[[], Ledger], urgent: bool = False) -> None:
        """Call between windows. The ledger is fetched now and then, since after a failure it may be out of reach."""
        began = time.monotonic()
        if urgent or began >= self._fetch_at:
            self._ledger = fetch()
            self._fetch_at = began + _PATIENCE * (time.monotonic() - began)
        if began >= self._save_at:
            self.keep(self._record(status="running"))
            self._save_at = began + max(SAVE_SECONDS, _PATIENCE * (time.monotonic() - began))

    def finish(self, ledger: Ledger, **facts: Any) -> None:
        if self._executable:
            self._ledger = ledger
            record, self._executable = self._record(status="completed", **facts), None
            self.completed(record)

    def completed(self, record: Record) -> None:
        self.keep(record)

    def keep(self, record: Record) -> None:
        """A full disk must not end a run, lose its results or hide the error that ended it."""
        try:
            record.save(self.directory)
        except IpusimError as error:
            print(f"Warning: {error}", file=sys.stderr)

    def abort(self, error: BaseException | None, fetch: Callable[[], Ledger] | None) -> None:
        """End a run that is under way, if any. Give `fetch` only if it cannot hang."""
        if self._executable:
            self._ledger = fetch() if fetch else self._ledger
            if isinstance(error, Exception):
                self.keep(self._record(status="failed", error=str(error) or type(error).__name__))
            else:
                self.keep(self._record(status="interrupted"))
            self._executable = None

    def _record(self, **facts: Any) -> Record:
        from ipusim.runtime.records.tables import Series, make_record

        assert self._executable
        series = [
            Series(name, kind, self._channels.get(name, ()), self._times[name])
            for name, kind in self.residual_channels.items()
        ]
        return make_record(self._executable, self._ledger, series, facts | self.details)
