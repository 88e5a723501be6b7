"""Checking a config's types, keys and values, with advice for each mistake."""

import difflib
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from ipusim.documents import nearest
from ipusim.errors import InputError

from .installed import load_installed_solvers
from .models import Options, RunConfig, fields_by_key
from .place import Place
from .registry import SOLVER_TYPES, registered_name

_Model = TypeVar("_Model", bound=Options)


def solver_type(given: Any, place: Place) -> str:
    """The registered name of the type at `place`. Installed packages are asked only for one that is not known."""
    is_text = isinstance(given, str)
    if is_text and (name := registered_name(given)):
        return name
    failures = load_installed_solvers(given if is_text else None)
    if is_text and (name := registered_name(given)):
        return name

    types = ", ".join(SOLVER_TYPES)
    if not is_text:
        raise place.error(f"'{place.key}' must name a solver, one of: {types}.")
    # A package that is broken is the likelier cause, so it comes before the guess at a misspelling.
    advice = " ".join([*failures, f"Did you mean '{nearest(given, SOLVER_TYPES)}'?"])
    raise place.error(f"unknown solver '{given}' at '{place.key}'. {advice} The solvers are: {types}.")


def solver_keys() -> set[str]:
    """The keys that any registered solver has."""
    return {key for solver in SOLVER_TYPES.values() for key in fields_by_key(solver.Config)}


def unknown_key(model: type[Options], type_name: str | None, place: Place) -> InputError:
    """A key of the wrapper in a solver, or the reverse, is misplaced rather than misspelt."""
    key = place.keys[-1]
    advice = f"Did you mean '{nearest(key, fields_by_key(model))}'?"
    if model is RunConfig:
        solver_key = nearest(key, solver_keys())
        if solver_key.lower() == key.lower():
            advice = f"Did you mean '{solver_key}', inside the object 'solver'?"
    else:
        wrapper_keys = fields_by_key(RunConfig).keys() - {"solver"}
        for wrapper_key in difflib.get_close_matches(key, wrapper_keys, n=1, cutoff=0.85):
            advice = f'It belongs in a wrapper around the solver: {{"{wrapper_key}": ..., "solver": {{"type": ...}}}}.'
    if difflib.get_close_matches(key.lower(), ["extends"], cutoff=0.85):
        advice = "Did you mean 'extends'?"
    owner = f" for {type_name}" if type_name else ""
    return place.error(f"unknown key '{place.key}'{owner}. {advice}")


def refuse_stray_bool(value: Any, annotation: Any, place: Place) -> None:
    """pydantic would take true for 1."""
    if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
        raise place.error(f"'{place.key}' cannot be true or false.")


def validated(model: type[_Model], values: dict[str, Any], place: Place) -> _Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise _first_problem(error, place) from None


def _first_problem(error: ValidationError, place: Place) -> InputError:
    problems = error.errors()
    culprit = problems[0]["loc"][:1]  # empty if a check of the whole object failed
    # A key such as solveMulticolor fails once for each alternative. The one that lists the choices says most.
    choices = [each for each in problems if each["loc"][:1] == culprit and each["type"] == "literal_error"]
    problem = (choices or problems)[0]
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if not culprit:
        return place.error(f"'{place.key}' {message}.")
    key = place.at(culprit[0]).key
    if problem["type"] == "missing":
        return place.error(f"'{key}' is required.")
    return place.error(f"'{key}' {message}, not {problem['input']!r:.60}.")
