"""The options of a run. Each is declared here once; its Python keyword, its flag and its help text come from that.

To add one, add a line to `RunOptions`, and read `options["name"]` where it matters. The driver, the controller, the
leaders and the tile groups all hold the same frozen options.
"""

import difflib
import functools
import inspect
import numbers
import re
import textwrap
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Annotated, Any, Literal, TypedDict, TypeVar, cast

from ipusim.errors import InputError

MAX_GROUPS = 4096
_MAX_PORT = 65535

Place = str | PathLike[str]
Function = TypeVar("Function", bound=Callable[..., object])
Options = TypeVar("Options", bound=Mapping[str, object])


@dataclass(frozen=True)
class About:
    """What is known of an option besides its name and its type.

    One with a `panel` is also a flag, listed under that heading of `--help`. Its `flags` are by default its name with
    hyphens. `parse` turns a flag's text into a value, and `check` raises `InputError` for a value that cannot be used.
    """

    default: object
    help: str
    panel: str | None = None
    metavar: str | None = None
    flags: tuple[str, ...] = ()
    parse: Callable[[str], object] | None = None
    check: Callable[[Any], None] | None = None


@dataclass(frozen=True)
class Declaration:
    """An option, as read from the class that declares it."""

    name: str
    type: Any
    about: About

    @property
    def choices(self) -> tuple[str, ...]:
        """The only values that it can have, if those are listed."""
        return typing.get_args(self.type) if typing.get_origin(self.type) is Literal else ()


def _check_groups(groups: object) -> None:
    if not isinstance(groups, numbers.Integral) or not 1 <= int(groups) <= MAX_GROUPS:
        raise InputError(f"The number of groups must be between 1 and {MAX_GROUPS}, not {groups!r}.")


def _check_window(supersteps: object) -> None:
    if not isinstance(supersteps, numbers.Real) or supersteps < 1:
        raise InputError(f"A window has at least 1 superstep, not {supersteps!r}.")


def _seconds(what: str) -> Callable[[object], None]:
    def check(seconds: object) -> None:
        if not isinstance(seconds, numbers.Real) or not float(seconds) >= 0:
            raise InputError(f"{what} is 0 or more seconds, not {seconds!r}.")

    return check


def _is_range(bounds: Any, least: int, most: float) -> bool:
    try:
        first, last = bounds
        return bool(least <= first <= last <= most)
    except (TypeError, ValueError):
        return False


def _check_steps(bounds: object) -> None:
    if not _is_range(bounds, 0, float("inf")):
        raise InputError(f"The supersteps to step through are a range (A, B) from A up to B, not {bounds!r}.")


def _parse_steps(text: str) -> tuple[int, int]:
    bounds = re.fullmatch(r"([0-9]{0,18}):([0-9]{1,18})", text.strip())
    if not bounds or int(bounds[1] or 0) >= int(bounds[2]):
        raise InputError(f"--step takes a range of supersteps A:B with A below B, such as 0:20, not '{text}'.")
    return int(bounds[1] or 0), int(bounds[2])


def _check_ports(bounds: Any) -> None:
    if not _is_range(bounds, 1, _MAX_PORT) or not all(isinstance(port, numbers.Integral) for port in bounds):
        raise InputError(f"The ports are a first and a last one, in order and from 1 to {_MAX_PORT}, not {bounds!r}.")


def _parse_ports(text: str) -> tuple[int, int]:
    bounds = re.fullmatch(r"([0-9]{1,5})(?:\s*[-:]\s*([0-9]{1,5}))?", text.strip())
    if not bounds:
        raise InputError(f"--ports takes a port or a range of them, such as 20000-20015, not '{text}'.")
    return int(bounds[1]), int(bounds[2] or bounds[1])


class RunOptions(TypedDict, total=False):
    """Where and how a program runs. No option changes a value or a cycle count, and None stands for the default."""

    runtime: Annotated[
        Literal["auto", "inline", "ray"],
        About(
            "auto",
            "Run in this process (inline) or on Ray. With auto, Ray is used if the job is large, or if groups, an "
            "address or the dashboard is asked for.",
            "Host",
        ),
    ]
    groups: Annotated[
        int | None, About(None, "The number of tile groups, each a Ray actor.", "Host", check=_check_groups)
    ]
    address: Annotated[str | None, About(None, "Join the Ray cluster whose head is here.", "Host", "HOST:PORT")]
    wait: Annotated[
        float | None,
        About(
            None,
            "Queue for this many seconds until the cluster has room, also for nodes that an autoscaler adds.",
            "Host",
            "SECONDS",
            check=_seconds("The time to wait"),
        ),
    ]
    ports: Annotated[
        tuple[int, int] | None,
        About(
            None,
            "The first and the last TCP port on which nodes may listen for each other. By default, any free one.",
            "Host",
            "A-B",
            parse=_parse_ports,
            check=_check_ports,
        ),
    ]
    backend: Annotated[
        Literal["llvm", "reference"], About("llvm", "Native code (llvm), or the far slower interpreter.", "Host")
    ]
    window: Annotated[
        int | None,
        About(None, "The supersteps in each task. By default, as many as take 0.25 s.", "Host", check=_check_window),
    ]
    checkpoint: Annotated[
        Place | None,
        About(None, "Save the run's state in this directory, so that it survives the loss of nodes.", "Faults", "DIR"),
    ]
    checkpoint_every: Annotated[
        float | None,
        About(
            None,
            "The seconds between checkpoints. By default, 60.",
            "Faults",
            "SECONDS",
            check=_seconds("The time between checkpoints"),
        ),
    ]
    resume: Annotated[Place | None, About(None, "Go on from a checkpoint in this directory.", "Faults", "DIR")]
    overwrite_checkpoint: Annotated[
        bool,
        About(False, "Delete the checkpoints of earlier runs in the directory, instead of keeping them.", "Faults"),
    ]
    checks: Annotated[bool, About(False, "Look for mistakes in kernels. This is slow.", "Inspection")]
    step: Annotated[
        tuple[int, int] | None,
        About(
            None,
            "Run the supersteps from A up to B one by one, with a task for each phase.",
            "Inspection",
            "A:B",
            parse=_parse_steps,
            check=_check_steps,
        ),
    ]
    dashboard: Annotated[
        bool, About(False, "Show the run in Ray's dashboard. A command then stays up until Ctrl-C.", "Inspection")
    ]
    record: Annotated[
        Place | None,
        About(
            None,
            "Save the run's summary and record in this directory, for `ipusim report`.",
            "Output",
            "DIR",
            flags=("-d", "--profile"),
        ),
    ]
    progress: Annotated[
        Callable[[int, str], None] | None,
        About(None, "Called a few times a second with the number of supersteps so far and the current stage."),
    ]


def asks_for_ray(options: RunOptions) -> bool:
    """Whether these options need Ray, however small the program is."""
    if options["runtime"] == "auto":
        return bool(options["groups"] or options["address"] or options["dashboard"])
    return options["runtime"] == "ray"


def _check_together(options: RunOptions) -> None:
    needs_actors = (options["groups"] or 1) > 1 or options["address"] or options["dashboard"]
    if options["runtime"] == "inline" and needs_actors:
        raise InputError("The inline runtime has one group, no address and no dashboard. Use the ray runtime.")
    if options["checks"] and asks_for_ray(options):
        raise InputError("The checking mode runs in process. Leave out groups, address, dashboard and runtime.")
    if options["checkpoint"] is None and options["checkpoint_every"] is not None:
        raise InputError("The time between checkpoints needs a checkpoint directory.")


@functools.cache
def declarations(kind: type) -> dict[str, Declaration]:
    """The options that `RunOptions` declares, or a class derived from it, by name."""
    hints = typing.get_type_hints(kind, include_extras=True)
    return {name: Declaration(name, *typing.get_args(hint)) for name, hint in hints.items()}


def settle(kind: type[Options], given: Mapping[str, object]) -> Options:
    """The frozen object with every option of a `kind`: those that were given, once checked, and the defaults."""
    declared = declarations(kind)
    for name in given.keys() - declared.keys():
        similar = difflib.get_close_matches(name, declared, n=1)
        advice = f" Did you mean '{similar[0]}'?" if similar else f" The options are: {', '.join(declared)}."
        raise TypeError(f"unexpected keyword argument '{name}'.{advice}")
    values = {name: _settled(option, given.get(name)) for name, option in declared.items()}
    options = _Frozen(values)
    _check_together(cast(RunOptions, options))
    return cast(Options, options)


def only(kind: type[Options], options: Mapping[str, object]) -> Options:
    """Those of the options that belong to a `kind`, such as the run's among a solve's."""
    return settle(kind, {name: options[name] for name in declarations(kind)})


def shows_options(kind: type) -> Callable[[Function], Function]:
    """A decorator for a function that takes `**options: Unpack[kind]`, so that `help` lists and explains them."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        parameters = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        lines = [inspect.getdoc(function) or "", "", "Options:"]
        for name, option in declarations(kind).items():
            keyword = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(name, keyword, default=option.about.default, annotation=option.type))
            lines += textwrap.wrap(
                f"{name}: {option.about.help}", 110, initial_indent=" " * 4, subsequent_indent=" " * 8
            )
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join(lines)
        return function

    return decorate


def _settled(option: Declaration, value: object) -> object:
    if value is None:
        return option.about.default
    if option.choices and value not in option.choices:
        *others, last = option.choices
        raise InputError(f"There is no {option.name} '{value}'. Use {', '.join(others)} or {last}.")
    if option.about.check:
        option.about.check(value)
    return value


class _Frozen(Mapping[str, object]):
    """Options that cannot be changed."""

    def __init__(self, values: dict[str, object]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> object:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"options({self._values})"

    def __reduce__(self) -> tuple[type, tuple[dict[str, object]]]:
        return _Frozen, ({name: _for_actors(value) for name, value in self._values.items()},)


def _for_actors(value: object) -> object:
    """The user's callbacks are called by the driver alone, and may hold things that cannot be sent."""
    if isinstance(value, PathLike):
        return fspath(value)
    return None if callable(value) else value
