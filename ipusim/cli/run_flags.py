"""Gives a command a flag for each option of a run, as `ipusim.options` declares them."""

import enum
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Annotated, cast

import typer

from ipusim.options import Declaration, RunOptions, declarations

_FLAGS = {name: option for name, option in declarations(RunOptions).items() if option.about.panel}


def with_run_flags(command: Callable[..., None]) -> Callable[..., None]:
    """A decorator for a command whose parameter `options` then gets the values of all those flags."""

    @functools.wraps(command)
    def call(**arguments: object) -> None:
        options = {name: _value(option, arguments.pop(name)) for name, option in _FLAGS.items()}
        command(**arguments, options=cast(RunOptions, options))

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "options"]
    parameters = [*own, *map(_parameter, _FLAGS.values())]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


def _parameter(option: Declaration) -> inspect.Parameter:
    about = option.about
    names = about.flags or [f"--{option.name.replace('_', '-')}"]
    flag = typer.Option(*names, help=about.help, metavar=about.metavar, rich_help_panel=about.panel)
    annotation = Annotated[_flag_type(option), flag]  # type: ignore[valid-type]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=about.default, annotation=annotation)


def _flag_type(option: Declaration) -> object:
    """The type to which the flag's text is converted first."""
    if option.choices:
        return enum.StrEnum(option.name, option.choices)  # type: ignore[misc]
    if option.type is bool:
        return bool
    number = next((kind for kind in typing.get_args(option.type) if kind in (int, float)), None)
    return (number or str) | None


def _value(option: Declaration, given: object) -> object:
    if isinstance(given, enum.Enum):
        return given.value
    if option.about.parse and isinstance(given, str):
        return option.about.parse(given)
    return given
