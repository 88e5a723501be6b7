"""Trying the methods of a ladder in turn."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ipusim.errors import DoesNotFitError, ForeignCheckpointError, InputError

from ..problems.matching import SingularPatternError
from .advice import MEETS_TOLERANCE
from .automatic import Rung
from .result import Attempt, SolveResult


class Escalation:
    """A ladder, with the rung that last worked. `stops_at_limit` says that the user has chosen the iteration limit."""

    def __init__(self, rungs: list[Rung], say: Callable[[str], None], stops_at_limit: bool) -> None:
        self._rungs = rungs
        self._say = say
        self._stops_at_limit = stops_at_limit

    @property
    def first_variant(self) -> dict[str, Any]:
        return self._rungs[0].variants[0]

    def climb(self, run: Callable[[dict[str, Any]], SolveResult]) -> SolveResult:
        """Each rung starts from x0, so that the config of the last one reproduces the result on its own."""
        attempts: list[Attempt] = []
        results: list[SolveResult] = []
        refusal: InputError | None = None
        for number, rung in enumerate(self._rungs):
            self._say(f"Trying {rung.method}.")
            try:
                result = _first_that_fits(rung, run)
            except (DoesNotFitError, SingularPatternError) as error:
                refusal = refusal or error
                reason = "does not fit" if isinstance(error, DoesNotFitError) else "structurally singular"
                attempts.append(Attempt(rung.method, reason))
                self._say(f"  Skipped: {reason}.")
                continue
            except ForeignCheckpointError as error:
                refusal = error
                self._say("  Skipped: the checkpoint is not of this method.")
                continue
            results.append(result)
            attempts.append(Attempt(rung.method, result.reason, result.residual, result.krylov_iterations))
            if result.converged:
                self._rungs = self._rungs[number:]
                break
            self._say(f"  {result.reason.capitalize()} at a true residual of {result.residual:.2e}.")
            if self._is_final(result):
                break
        if not results:
            assert refusal is not None
            raise refusal

        best = min(results, key=lambda result: (not result.converged, result.residual or 0))
        seconds = {key: sum(result.host_seconds[key] for result in results) for key in best.host_seconds}
        message = best.message
        if not best.converged and not (best is results[-1] and self._is_final(best)):
            message = _failure_message(best, attempts, results[-1].obstacle)
        return dataclasses.replace(best, attempts=attempts, host_seconds=seconds, message=message)

    def _is_final(self, failure: SolveResult) -> bool:
        return bool(failure.obstacle) or (self._stops_at_limit and failure.reason == "iteration limit")


def _first_that_fits(rung: Rung, run: Callable[[dict[str, Any]], SolveResult]) -> SolveResult:
    while True:
        try:
            return run(rung.variants[0])
        except DoesNotFitError:
            if len(rung.variants) == 1:
                raise
            del rung.variants[0]


def _failure_message(best: SolveResult, attempts: list[Attempt], obstacle: str | None) -> str:
    sentences = [
        f"Not converged: the best of {len(attempts)} methods ended with '{best.reason}' at a true residual of "
        f"{best.residual:.2e}."
    ]
    _, meets, but = best.message.partition(MEETS_TOLERANCE)
    if meets:
        return f"{sentences[0]} {meets}{but}"
    if obstacle:
        return f"{sentences[0]} {obstacle}"
    if any(attempt.reason == "does not fit" for attempt in attempts):
        sentences.append("Some did not fit; more tiles would let them run.")
    sentences.append(
        "The matrix may be singular, or need a preconditioner made for it. Start from the config of this run."
    )
    return " ".join(sentences)
