"""Several crews that act as one."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from ipusim.backends.interface import Cancelled
from ipusim.ir.program import Source, Variable
from ipusim.runtime.checkpoints.parts import PartFile
from ipusim.runtime.crew import Crew, Report, Window
from ipusim.runtime.members import Answer, Member, gather, watch
from ipusim.runtime.merging import Merger
from ipusim.runtime.store import Content, Piece, clipped

# After a codelet fails, the other groups get as long again and this much, so that what they print before it arrives.
_GRACE_SECONDS = 0.5


class Team:
    """The `Crew` whose m-th member holds the crew of `tiles[m]`."""

    def __init__(self, members: Sequence[Member[Crew]], tiles: Sequence[range], variables: Sequence[Variable]) -> None:
        self._members = members
        self._tiles = tiles
        self._variables = variables
        self._merger = Merger(len(members))

    def restart(self) -> None:
        self._merger = Merger(len(self._members))
        self._ask_all("begin", lambda crew: crew.restart())

    def load(self, contents: Mapping[int, Content]) -> None:
        shares = [self._share(contents, tiles) for tiles in self._tiles]
        self._ask("load", self._members, [partial(_load, share) for share in shares])

    def read(self, variable: int, start: int, stop: int) -> list[Piece]:
        layout = self._variables[variable].layout
        if layout.replicated:
            holders = self._members[:1]
        else:
            spans = zip(self._members, map(layout.span, self._tiles), strict=True)
            holders = [member for member, span in spans if max(start, span.start) < min(stop, span.stop)]
        answers = self._ask("read", holders, [lambda crew: crew.read(variable, start, stop)] * len(holders))
        return [piece for pieces in answers for piece in pieces]

    def save(self, variables: Sequence[int], folder: Path) -> list[PartFile]:
        answers = self._ask_all("save checkpoint", lambda crew: crew.save(variables, folder))
        return [file for files in answers for file in files]

    def check_outputs(self) -> None:
        self._ask_all("check outputs", lambda crew: crew.check_outputs())

    def run(self, window: Window) -> Report:
        began = time.monotonic()
        # This team keeps the time for all below it. A named function is far cheaper to send than a lambda.
        errand = partial(_run, replace(window, seconds=None))
        with self._cancelling_on_failure():
            calls = [member.start(window.name, errand) for member in reversed(self._members)][::-1]
            issuing = time.monotonic() - began
            self._supervise(window, calls, began)
        report = self._merger.merge([call.result() for call in calls])
        # The groups that began first have also waited for those that began last.
        report.seconds = max(report.seconds - issuing, 0)
        return report

    def hold(self) -> int:
        return max(self._signal_all(lambda crew: crew.hold()))

    def release(self, stop: int) -> None:
        self._signal_all(lambda crew: crew.release(stop))

    def cancel(self) -> None:
        # No answer is awaited, since this may be because a member is lost.
        for member in self._members:
            member.signal(lambda crew: crew.cancel())

    def _supervise(self, window: Window, calls: Sequence[Future[Report]], began: float) -> None:
        """Wait for a window's reports. Cut it short when its time is up, and cancel it once a group has failed."""
        cut_at = None if window.seconds is None else began + window.seconds
        cancel_at = None
        for reports in watch(self._members, calls, alarm=cut_at):
            now = time.monotonic()
            if cancel_at is None and any(map(_has_failed, reports)):
                cancel_at = now + (now - began) + _GRACE_SECONDS
            if not reports and cut_at is not None and now >= cut_at:
                cut_at = None
                # The window may not have reached any group yet.
                self.release(max(self.hold(), window.position.superstep + 1))
            if cancel_at is not None and now > cancel_at:
                self.cancel()

    def _share(self, contents: Mapping[int, Content], tiles: range) -> dict[int, Content]:
        share: dict[int, Content] = {}
        for number, content in contents.items():
            span = self._variables[number].layout.span(tiles)
            share[number] = content if isinstance(content, Source) else clipped(content, span.start, span.stop)
        return share

    def _ask_all(self, name: str, errand: Callable[[Crew], Answer]) -> list[Answer]:
        return self._ask(name, self._members, [errand] * len(self._members))

    def _ask(
        self, name: str, members: Sequence[Member[Crew]], errands: Sequence[Callable[[Crew], Answer]]
    ) -> list[Answer]:
        # Backwards, because a member in this process does its errand before the next is even asked.
        backwards = reversed(list(zip(members, errands, strict=True)))
        calls = [member.ask(name, errand) for member, errand in backwards]
        return gather(members, calls[::-1])

    def _signal_all(self, errand: Callable[[Crew], Answer]) -> list[Answer]:
        return gather(self._members, [member.signal(errand) for member in self._members])

    @contextmanager
    def _cancelling_on_failure(self) -> Iterator[None]:
        """The other groups would wait for ever for the data of one that is gone."""
        try:
            yield
        except BaseException:
            self.cancel()
            raise


def _run(window: Window, crew: Crew) -> Report:
    return crew.run(window)


def _load(contents: Mapping[int, Content], crew: Crew) -> None:
    crew.load(contents)


def _has_failed(report: Report) -> bool:
    return report.error is not None and not isinstance(report.error, Cancelled)
