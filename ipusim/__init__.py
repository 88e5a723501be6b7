"""A simulator of Graphcore IPU systems. Its parts are imported when they are first used."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from ipusim import hooks
from ipusim.errors import CodeletError, DoesNotFitError, InputError, IpusimError, RunError, TraceError
from ipusim.version import __version__ as __version__

if TYPE_CHECKING:
    from ipusim.dsl import *  # noqa: F403
    from ipusim.launch import Estimate, Result, Session, TimeRange, estimate, run
    from ipusim.machine import Machine
    from ipusim.solvers import NotConvergedError, solve

# A wheel has solvers/ and configs/ inside this package. A source tree has them beside it, and may lack the links.
_PACKAGE = os.path.dirname(__file__)
if not os.path.isdir(os.path.join(_PACKAGE, "solvers")):
    __path__ = [_PACKAGE, os.path.dirname(_PACKAGE)]

__all__ = [
    "CodeletError",
    "DoesNotFitError",
    "Estimate",
    "InputError",
    "IpusimError",
    "Machine",
    "NotConvergedError",
    "Result",
    "RunError",
    "Session",
    "TimeRange",
    "TraceError",
    "estimate",
    "run",
    "solve",
]

_HOMES = {"Machine": "machine", "NotConvergedError": "solvers", "solve": "solvers"}
_HOMES |= dict.fromkeys(("Estimate", "Result", "Session", "TimeRange", "estimate", "run"), "launch")

hooks.load_op = lambda name: getattr(importlib.import_module("ipusim.ops"), name)
hooks.refuse_conversion = lambda *given: importlib.import_module("ipusim.dsl.elementwise").refuse_conversion(*given)


def __getattr__(name: str) -> Any:
    """The names in `__all__`, the packages, and everything in `ipusim.dsl`."""
    if name in ("dsl", "ops", "report", "solvers"):
        return importlib.import_module(f"ipusim.{name}")
    if not name.startswith("_"):
        home = importlib.import_module(f"ipusim.{_HOMES.get(name, 'dsl')}")
        if name in home.__all__:
            return getattr(home, name)
    raise AttributeError(f"module 'ipusim' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, *importlib.import_module("ipusim.dsl").__all__]
