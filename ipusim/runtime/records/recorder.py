"""Follows a session's runs and saves a record of each, however it ends."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from ipusim.compiler.executable import Executable
from ipusim.errors import IpusimError
from ipusim.notices import log
from ipusim.runtime.ledger import Ledger
from ipusim.runtime.records import folder, termination
from ipusim.runtime.records.record import Record

# A run that is killed outright leaves the record that was last saved.
SAVE_SECONDS = 10.0
# Fetching the ledger and saving it each wait for this many times as long as they last took.
_PATIENCE = 100

Channels = Mapping[str, Sequence[tuple[Any, ...]]]


@dataclass
class _Run:
    """The run that is being followed. `times` has the device time of each entry of the channels of residuals."""

    executable: Executable
    channels: Channels
    save_at: float
    fetch_at: float = 0.0
    ledger: Ledger | None = None
    times: dict[str, dict[int, int]] = field(default_factory=dict)


class Recorder:
    """The keeper of the record in one directory, which no other run can use while one of this recorder's does.

    `details` go into the summary. `residual_channels` gives the solver type of each channel of residuals.
    """

    def __init__(self, directory: str | PathLike[str]) -> None:
        # Checked before the run, so that a long one is not started in vain.
        self.directory = folder.claim(directory)
        self.lock = folder.Lock(self.directory)
        self.details: dict[str, Any] = {}
        self.residual_channels: dict[str, str] = {}
        self._claimed = False
        self._run: _Run | None = None

    def __fspath__(self) -> str:
        """A recorder can be given as the option `record`, in place of its directory."""
        return str(self.directory)

    def claim(self) -> None:
        """Keep other runs out of the directory, until `finish` or `abort`."""
        if not self._claimed:
            self.lock.acquire()
            self._claimed = True

    def refuse(self, executable: Executable, error: IpusimError) -> None:
        """Record a program that does not fit, so that a report can show what fills its tiles."""
        from ipusim.runtime.records.tables import make_record

        facts = {"status": "compiled", "error": str(error)}
        self.keep(make_record(executable, None, (), facts | self.details))

    def begin(self, executable: Executable, channels: Channels) -> None:
        """The session fills `channels` as the run goes."""
        self._run = _Run(executable, channels, save_at=time.monotonic() + SAVE_SECONDS)
        termination.call_first(self._interrupt)

    def note(self, channel: str, index: int, cycles: int) -> None:
        """The device time of a channel's entry."""
        if self._run and channel in self.residual_channels:
            self._run.times.setdefault(channel, {})[index] = cycles

    def watch(self, fetch: Callable[[], Ledger], urgent: bool = False) -> None:
        """Call between windows. The ledger is fetched now and then, since after a failure it may be out of reach."""
        run = self._run
        if run is None:
            return
        began = time.monotonic()
        if urgent or began >= run.fetch_at:
            run.ledger = fetch()
            run.fetch_at = began + _PATIENCE * (time.monotonic() - began)
        if began >= run.save_at:
            self.keep(self._record(run, status="running"))
            run.save_at = began + max(SAVE_SECONDS, _PATIENCE * (time.monotonic() - began))

    def finish(self, ledger: Ledger, **facts: object) -> None:
        if self._run:
            self._run.ledger = ledger
            self.completed(self._record(self._run, status="completed", **facts))
        self._end()

    def completed(self, record: Record) -> None:
        self.keep(record)

    def keep(self, record: Record) -> None:
        """A full disk must not end a run, lose its results or hide the error that ended it."""
        try:
            with self.lock:
                record._write(folder.claim(self.directory))
        except IpusimError as error:
            log.warning("%s", error)

    def abort(self, error: BaseException | None, fetch: Callable[[], Ledger] | None) -> None:
        """End a run that is under way, if any. Give `fetch` only if it cannot hang."""
        run = self._run
        try:
            if run and fetch:
                run.ledger = fetch()
            if run and isinstance(error, Exception):
                self.keep(self._record(run, status="failed", error=str(error) or type(error).__name__))
            elif run:
                self.keep(self._record(run, status="interrupted"))
        finally:
            self._end()

    def _interrupt(self) -> None:
        self.abort(None, None)

    def _end(self) -> None:
        self._run = None
        termination.forget(self._interrupt)
        if self._claimed:
            self._claimed = False
            self.lock.release()

    def _record(self, run: _Run, **facts: object) -> Record:
        from ipusim.runtime.records.tables import Series, make_record

        series = [
            Series(name, kind, run.channels.get(name, ()), run.times.get(name, {}))
            for name, kind in self.residual_channels.items()
        ]
        return make_record(run.executable, run.ledger, series, facts | self.details)
