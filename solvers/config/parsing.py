"""From presets, files and dictionaries to checked configs.

Each object is parsed over a base: the config that it `extends`, or what stands at its place in the base of an object
around it. A base is a complete config and is parsed first, so each mistake is blamed on the file that holds it.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ipusim.documents import is_ignored_key, names_a_file, preset_names, read_document
from ipusim.errors import InputError

from .checks import refuse_stray_bool, solver_keys, solver_type, unknown_key, validated
from .models import (
    MAX_NESTING,
    ConfigLike,
    Options,
    RunConfig,
    SolverConfig,
    fields_by_key,
    holds_solver,
    nested_solvers,
)
from .place import Place
from .registry import SOLVER_TYPES, registered_name

_MATRIX_SUFFIXES = ".csv .m .mat .mtx .npy .npz .parquet .rb .rsa .rua .tar .tsv .xlsx".split()
_FILE_KEYS = ("matrix", "partition", "b", "x", "x0", "nearNullSpace", "nullSpace", "fields")
_RIVAL_KEYS = (("b", "x"), ("matrix", "poisson"))
_METHOD_KEYS = ("scaling", "rowScaledTolerance")
"""The keys of a wrapper that say how to solve, not what. They come along when a config is named as the `solver`."""


def load_config(source: ConfigLike) -> RunConfig:
    """The config in a preset, a file or a dictionary, which holds a solver object or a wrapper around one.

    The presets and files that it names are read now, so the result's `document()` stands on its own.
    """
    if isinstance(source, RunConfig):
        return source
    place = Place("config")
    if source is None or isinstance(source, Mapping):
        return _parse_run(source or {}, place)
    if not isinstance(source, str | Path):
        raise place.error(f"expected a preset's name, a path or a dictionary, not a {type(source).__name__}.")
    name = str(source)
    if name.lstrip().startswith("{") and not os.path.exists(name):
        raise place.error("this is JSON text. Save it in a file and give its name, or pass a dictionary.")
    if Path(name.lower().removesuffix(".gz")).suffix in _MATRIX_SUFFIXES:
        raise InputError(f"{name}: this looks like a matrix, but stands where a config does. Put -m before it.")
    return _read(name, place)


def parse_solver(document: Any, where: str = "config", path: tuple[str, ...] = (), depth: int = 1) -> SolverConfig:
    """The solver in a solver object, or in a preset or file without its wrapper. Errors name `where` and `path`."""
    solver, _ = _parse_solver(document, None, Place(where, path, depth))
    return solver


def _read(name: str, place: Place) -> RunConfig:
    file = place.locate(name)
    is_preset = name.lower() in preset_names("solvers")
    top = place.top_of(file, name if is_preset else str(file))
    return _parse_run(read_document(file), top)


def _read_named(name: Any, place: Place) -> RunConfig:
    """The config that the key at `place` names."""
    if not isinstance(name, str | os.PathLike):
        raise place.error(f"'{place.key}' must name one preset or file, not {name!r:.60}.")
    try:
        return _read(os.fspath(name), place)
    except InputError as error:
        raise place.error(f"in '{place.key}': {error}") from None


def _parse_run(document: Mapping[str, Any], place: Place) -> RunConfig:
    changes = _without_notes(document)
    base = RunConfig.model_validate({})
    if "extends" in changes:
        base = _read_named(changes.pop("extends"), place.at("extends"))
        place = replace(place, is_change=True)
    inherited = _values_of(base)

    if _is_bare_solver(changes, base):
        solver, _ = _parse_solver(changes, base.solver, place)
        return validated(RunConfig, inherited | {"solver": solver}, place)

    if changes.get("solver") is not None:
        solver, wrapper = _parse_solver(changes.pop("solver"), base.solver, place.at("solver"))
        inherited["solver"] = solver
        inherited |= {key: wrapper[key] for key in _METHOD_KEYS if key in wrapper}
    for rivals in _RIVAL_KEYS:
        given = [key for key in rivals if changes.get(key) is not None]
        if len(given) > 1:
            raise place.error(f"give '{given[0]}' or '{given[1]}', not both.")
        if given:
            inherited = {key: value for key, value in inherited.items() if key not in rivals}
    changes |= _files_beside(changes, place)
    return validated(RunConfig, _changed(RunConfig, inherited, changes, place), place)


def _is_bare_solver(changes: Mapping[str, Any], base: RunConfig) -> bool:
    """Whether an outermost object holds the keys of a solver, rather than those of a wrapper."""
    if "type" in changes:
        return True
    wrapper_keys = changes.keys() & fields_by_key(RunConfig).keys()
    if not changes or wrapper_keys:
        return False
    return base.solver is not None or not solver_keys().isdisjoint(changes)


def _files_beside(changes: Mapping[str, Any], place: Place) -> dict[str, str]:
    """The paths of those files that are missing from the working directory, but lie beside the config."""
    if not place.files:
        return {}
    folder = place.files[-1].parent
    found = {}
    for key in _FILE_KEYS:
        name = changes.get(key)
        if isinstance(name, str) and not names_a_file(name) and names_a_file(folder / name):
            found[key] = str(folder / name)
    return found


def _parse_solver(value: Any, base: SolverConfig | None, place: Place) -> tuple[SolverConfig, dict[str, Any]]:
    """The solver at `place`, and the keys of the wrapper that it had in the config that it is taken from."""
    _limit_nesting(place.depth, place)
    if isinstance(value, SolverConfig):
        return _parse_solver(value.document(), None, replace(place, is_change=False))
    if isinstance(value, str | os.PathLike):
        _refuse_type_name(value, place)
        return _named_solver(value, place)
    if not isinstance(value, Mapping):
        raise _not_an_object("ILU", place)

    changes = _without_notes(value)
    wrapper: dict[str, Any] = {}
    if "extends" in changes:
        base, wrapper = _named_solver(changes.pop("extends"), place.at("extends"))
        place = replace(place, is_change=True)
    given_type = changes.pop("type", base.type if base else None)
    name = solver_type(given_type, place.at("type"))
    # A solver of another type starts afresh: the base's keys would mean something else to it, or nothing.
    inherited = _values_of(base) if base and base.type == name else {"type": name}
    model = SOLVER_TYPES[name].Config
    return validated(model, _changed(model, inherited, changes, place), place), wrapper


def _named_solver(name: Any, place: Place) -> tuple[SolverConfig, dict[str, Any]]:
    config = _read_named(name, place)
    if config.solver is None:
        raise place.error(f"'{place.key}' names '{name}', which holds no solver.")
    _limit_nesting(place.depth + _levels_below(config.solver), place)
    return config.solver, config.document()


def _changed(
    model: type[Options], inherited: dict[str, Any], changes: Mapping[str, Any], place: Place
) -> dict[str, Any]:
    """The inherited values of one object, with the changes laid over them."""
    fields = fields_by_key(model)
    values = dict(inherited)
    for key, value in changes.items():
        here = place.at(key)
        if key not in fields:
            raise unknown_key(model, inherited.get("type"), here)
        annotation = fields[key].annotation
        if value is None and place.is_change:
            values.pop(key, None)
        elif value is not None and holds_solver(annotation):
            values[key], _ = _parse_solver(value, inherited.get(key), replace(here, depth=place.depth + 1))
        else:
            refuse_stray_bool(value, annotation, here)
            values[key] = _merged(inherited.get(key), value)
    return values


def _merged(old: Any, new: Any) -> Any:
    """A value that is no solver, after a change. A plug-in's own objects change key by key, as solvers do."""
    if isinstance(new, os.PathLike):
        return os.fspath(new)
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    kept = {key: value for key, value in old.items() if key not in new}
    changed = {key: _merged(old.get(key), value) for key, value in new.items() if value is not None}
    return kept | changed


def _values_of(config: Options) -> dict[str, Any]:
    """The keys that were given. Nested solvers stay parsed, to be the bases of nested changes."""
    given = config.document()
    return given | {key: solver for key, solver in nested_solvers(config).items() if key in given}


def _without_notes(document: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in document.items() if not is_ignored_key(str(key))}


def _levels_below(solver: SolverConfig) -> int:
    return max((1 + _levels_below(nested) for nested in nested_solvers(solver).values()), default=0)


def _limit_nesting(depth: int, place: Place) -> None:
    if depth > MAX_NESTING:
        raise place.error(f"solvers are nested more than {MAX_NESTING} deep at '{place.key}'.")


def _refuse_type_name(name: str | os.PathLike[str], place: Place) -> None:
    """Refuse "preconditioner": "ILU", unless there is a preset or file of that name."""
    known = registered_name(os.fspath(name))
    if known:
        try:
            place.locate(os.fspath(name))
        except InputError:
            raise _not_an_object(known, place) from None


def _not_an_object(example: str, place: Place) -> InputError:
    return place.error(
        f'\'{place.key}\' must be an object such as {{"type": "{example}"}}, or name a preset or a file.'
    )
