"""Solvers that installed packages offer through the entry point group "ipusim.solvers".

An entry point names a solver's class, or a module that registers solvers. None is looked at until a config names a
type that is not registered, so a slow or broken package costs other solves nothing.
"""

import sys
import traceback
from contextlib import redirect_stdout
from types import ModuleType
from typing import TYPE_CHECKING

from ipusim.notices import log

from .models import SolverConfig
from .registry import SOLVER_TYPES, register_solver, registered_name

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "ipusim.solvers"


def load_installed_solvers(wanted: str | None = None) -> list[str]:
    """Register the solvers of installed packages, and return a diagnosis for each entry point that failed.

    If an entry point has the name of the `wanted` type, no other is loaded.
    """
    from importlib.metadata import entry_points

    try:
        entries = list(entry_points(group=GROUP))
    except Exception as error:  # Python parses the entry points of every package, whatever their group
        return [f"The entry points of the installed packages cannot be read: {_describe(error)}. Try `pip check`."]
    namesakes = [entry for entry in entries if wanted and entry.name.lower() == wanted.lower()]
    failures = _load_each(namesakes)
    if wanted and registered_name(wanted):
        for failure in failures:  # two packages claim the name
            log.warning(failure)
        return failures
    others = [entry for entry in entries if entry not in namesakes]
    return failures + _load_each(others)


def _load_each(entries: list["EntryPoint"]) -> list[str]:
    failures = []
    for entry in entries:
        known_before = set(SOLVER_TYPES)
        try:
            _load(entry)
        except (Exception, SystemExit) as error:
            _forget_half_imported(set(SOLVER_TYPES) - known_before)
            failures.append(_diagnosis(entry, error))
    return failures


def _load(entry: "EntryPoint") -> None:
    with redirect_stdout(sys.stderr):  # standard output may be JSON
        target = entry.load()
    if isinstance(target, ModuleType):
        return
    model = getattr(target, "Config", None)
    if not (isinstance(model, type) and issubclass(model, SolverConfig)):
        raise TypeError("it must name a subclass of Solver, or a module that registers solvers")
    register_solver(entry.name)(target)


def _forget_half_imported(names: set[str]) -> None:
    """Drop the solvers that a module registered before its import failed."""
    for name in names:
        if SOLVER_TYPES[name].__module__ not in sys.modules:
            del SOLVER_TYPES[name]


def _diagnosis(entry: "EntryPoint", error: BaseException) -> str:
    package = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value
    frames = traceback.extract_tb(error.__traceback__)
    module_lines = [f" at {frame.filename}:{frame.lineno}" for frame in frames if frame.name == "<module>"]
    line = module_lines[-1] if module_lines else ""
    return (
        f"The entry point '{entry.name} = {entry.value}' of the package {package} failed to load{line}: "
        f"{_describe(error)}. Repair or uninstall that package."
    )


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(".")
