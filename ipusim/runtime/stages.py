"""Host work in stages over blocks, so that no process needs all of the data.

A *stage* calls one pure function for each block, and is over when all calls are. A call gives a small *brief*, which
goes to the caller, and a *bulk*, which stays where it was made until a later stage or a tile group asks for it.
Blocks are fixed by the problem, so no result depends on who makes the calls.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from ipusim.host_limits import available_memory, usable_cores

Value_co = TypeVar("Value_co", covariant=True)
Brief = TypeVar("Brief")
Bulk = TypeVar("Bulk")

StageListener = Callable[[str, int, int], None]
"""Gets a stage's name, how many of its blocks are done, and how many there are."""

# Each call needs memory for its block, and beyond this they only wait for each other in Python.
_MAX_THREADS = 8


class Held(ABC, Generic[Value_co]):
    """A value that any call of a stage can get. Nobody may change it. It is kept for as long as this is."""

    @abstractmethod
    def get(self) -> Value_co: ...


@dataclass(frozen=True)
class Here(Held[Value_co]):
    value: Value_co

    def get(self) -> Value_co:
        return self.value


class Workers(ABC):
    """Whoever makes the calls of stages."""

    in_process: bool

    @abstractmethod
    def run(
        self, name: str, work: Callable[[int], tuple[Brief, Bulk]], count: int
    ) -> tuple[list[Brief], list[Held[Bulk]]]:
        """The briefs and bulks of `work(0)` to `work(count - 1)`. Blocks are numbered in the order of their tiles."""

    @abstractmethod
    def hold(self, value: Bulk) -> Held[Bulk]:
        """Make a value of the caller's available to all calls."""

    @abstractmethod
    def free_memory(self) -> int:
        """About how many bytes all their hosts have free."""

    def note_tile_groups(self) -> None:  # noqa: B027
        """Say that the run's tile groups have started, and may hold every CPU of the cluster."""

    def close(self) -> None:  # noqa: B027
        """Say that no more stages are expected."""

    def ask(self, name: str, work: Callable[[int], Brief], count: int) -> list[Brief]:
        """A stage that gives only briefs."""
        return self.run(name, partial(_as_brief, work), count)[0]

    def make(self, name: str, work: Callable[[int], Bulk], count: int) -> list[Held[Bulk]]:
        """A stage that gives only bulks."""
        return self.run(name, partial(_as_bulk, work), count)[1]

    def once(self, name: str, work: Callable[[], Brief]) -> Brief:
        """One call whose working memory is not the caller's. It may run stages of its own."""
        return self.ask(name, lambda _: work(), 1)[0]

    def map(self, name: str, function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
        """Like the built-in `map`. The function gets the value in place of an argument that is `Held`."""
        calls = [self.hold(arguments) for arguments in zip(*columns, strict=True)]
        return self.ask(name, partial(_call, function, calls), len(calls))


class Threads(Workers):
    """Plain calls in this process. The hot loops of stages let other threads run."""

    in_process = True

    def __init__(self, listener: StageListener | None = None) -> None:
        self._listener = listener

    def __reduce__(self) -> tuple[Any, ...]:
        return Threads, ()

    def run(
        self, name: str, work: Callable[[int], tuple[Brief, Bulk]], count: int
    ) -> tuple[list[Brief], list[Held[Bulk]]]:
        results = [work(0)] if count == 1 else self._in_threads(name, work, count)
        return [brief for brief, _ in results], [Here(bulk) for _, bulk in results]

    def hold(self, value: Bulk) -> Held[Bulk]:
        return Here(value)

    def free_memory(self) -> int:
        return available_memory()

    def _in_threads(self, name: str, work: Callable[[int], Brief], count: int) -> list[Brief]:
        results: list[Brief] = []
        pool = ThreadPoolExecutor(min(usable_cores(), _MAX_THREADS), "ipusim set-up")
        try:
            for result in pool.map(work, range(count)):
                results.append(result)
                if self._listener:
                    self._listener(name, len(results), count)
        finally:
            pool.shutdown(cancel_futures=True)
        return results


THREADS = Threads()


def _as_brief(work: Callable[[int], Brief], number: int) -> tuple[Brief, None]:
    return work(number), None


def _as_bulk(work: Callable[[int], Bulk], number: int) -> tuple[None, Bulk]:
    return None, work(number)


def _call(function: Callable[..., Any], calls: list[Held[tuple[Any, ...]]], number: int) -> Any:
    arguments = calls[number].get()
    return function(*(each.get() if isinstance(each, Held) else each for each in arguments))
