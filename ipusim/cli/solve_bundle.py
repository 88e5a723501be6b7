"""Packs `ipusim solve ARGS...` as a job. It keeps no list of the flags and keys that name files, but learns them:

- from the command's own parser. A flag with FILE or DIR as its metavar is an output if it is in the panel "Output".
  Any other value is uploaded if it names a file.
- from the loaders of plug-ins, configs and machines. Whatever they open is uploaded.
- from the loaded config. Each text in it that names a file is uploaded, also in a plug-in's keys.
"""

import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

import ipusim.solvers
from ipusim.cli import solve
from ipusim.cli.problem_flags import Problem
from ipusim.cli.solve_options import load_plugins
from ipusim.cluster.jobs.bundle import Bundle, absolute
from ipusim.cluster.jobs.mirror import Mirror
from ipusim.documents import read_document
from ipusim.errors import InputError
from ipusim.machine import Machine
from ipusim.runtime.records import folder
from ipusim.solvers.config import RunConfig
from ipusim.solvers.files import check_vector_path

__all__ = ["solve_bundle"]


@dataclass
class _Setting:
    """A flag with its value. A switch has no value, and the config's name has no flag."""

    flag: str | None
    value: str | None
    metavar: str = ""
    is_output: bool = False

    @property
    def words(self) -> list[str]:
        if self.flag is None:
            return ["--", str(self.value)]
        return [self.flag] if self.value is None else [self.flag, self.value]


def solve_bundle(arguments: Sequence[str], files: Sequence[Path] = (), shared: Sequence[Path] = ()) -> Bundle:
    """The bundle of a solve, with `files` as well. What a local solve would refuse to write is refused here."""
    settings, values = _parse(arguments)
    bundle = Bundle(["solve", *arguments], shared)
    mirror = Mirror(bundle)
    with _recording_reads() as opened:
        config = _load(values, may_fail=bool(shared or values["plugins"]))
    if config and config.profile_directory and not any(setting.flag == "--profile" for setting in settings):
        settings.insert(0, _Setting("--profile", config.profile_directory, "DIR", is_output=True))

    for path in files:
        mirror.add_extra(path)
    named = _texts(config.document()) if config else _possibly_named(opened)
    for text in [*opened, *named]:
        mirror.add_if_file(text)
    for setting in sorted(settings, key=lambda setting: setting.is_output):
        if setting.value is not None:
            setting.value = _place(setting, setting.value, mirror, bundle)
    mirror.redirect_documents(opened)

    words = [word for setting in settings for word in setting.words]
    bundle.manifest.arguments = ["-m", "ipusim", "solve", *words]
    bundle.manifest.capture_stdout = any(setting.flag == "--json" for setting in settings)
    return bundle


def _place(setting: _Setting, value: str, mirror: Mirror, bundle: Bundle) -> str:
    """Add what a setting names to the bundle, and return its value on the cluster."""
    if setting.is_output:
        if not bundle.is_shared(absolute(value)):
            _check_output(setting.flag, value)
        return mirror.add_output(value)
    if setting.metavar.startswith("DIR"):
        # A checkpoint's directory is read and written. With an absolute path, it is the cluster's.
        if os.path.isabs(value):
            return value
        if os.path.exists(absolute(value)):
            mirror.add_input(value)
        return mirror.add_output(value)
    if setting.metavar.startswith("FILE"):
        return mirror.add_input(value)
    return mirror.add_if_file(value)


def _check_output(flag: str | None, value: str) -> None:
    """Before the job, so that it is not run in vain."""
    if flag == "--solution":
        check_vector_path(value)
    elif flag == "--profile" and os.path.lexists(absolute(value)):
        folder.claim(value)


def _parse(arguments: Sequence[str]) -> tuple[list[_Setting], dict[str, Any]]:
    """The settings as they were typed, with the config's name last; and the values that `solve` would be given."""
    app = typer.Typer(add_completion=False)
    solve.register(app)
    command = typer.main.get_command(app)
    context = command.make_context("ipusim solve", list(arguments))
    typed, _, _ = command.make_parser(context).parse_args(list(arguments))
    settings = []
    for parameter in command.params:
        given = typed.get(str(parameter.name))
        texts = [text for text in (given if isinstance(given, list | tuple) else [given]) if isinstance(text, str)]
        if parameter.param_type_name == "argument":
            settings += [_Setting(None, text) for text in texts]
            continue
        flag = max(parameter.opts, key=len)
        if isinstance(given, bool):
            settings.append(_Setting(flag if given else parameter.secondary_opts[0], None))
        metavar = parameter.metavar or ""
        is_output = getattr(parameter, "rich_help_panel", None) == "Output" and metavar.startswith(("FILE", "DIR"))
        settings += [_Setting(flag, text, metavar, is_output) for text in texts]
    return sorted(settings, key=lambda setting: setting.flag is None), context.params


def _load(values: Mapping[str, Any], may_fail: bool) -> RunConfig | None:
    """Run the loaders. They `may_fail` here if they could need something that only the cluster has."""
    tolerated = (InputError,) if may_fail else ()
    for plugin in values["plugins"] or ():
        with suppress(*tolerated):
            load_plugins([Path(plugin)])
    with suppress(*tolerated):
        Machine.load(values["machine"])
    with suppress(*tolerated):
        return Problem.take_from(dict(values)).laid_over(values["config"])
    return None


def _texts(value: object) -> Iterator[str]:
    """The texts among the values of a JSON document, at any depth."""
    if isinstance(value, str | os.PathLike):
        yield os.fspath(value)
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(each)


def _possibly_named(files: Sequence[str]) -> Iterator[str]:
    """For a config that cannot be loaded here: each text in the JSON files, as a path from here and from its file."""
    for file in filter(os.path.isfile, files):
        with suppress(InputError):
            for text in _texts(read_document(Path(file))):
                yield text
                yield os.path.join(os.path.dirname(file), text)


@contextmanager
def _recording_reads() -> Iterator[list[str]]:
    """Gives a list, which after the block holds the user's files that it opened."""
    seen: list[str] = []
    recording = True

    def hook(event: str, details: tuple[Any, ...]) -> None:
        if recording and event == "open":
            file, _, flags = details
            if not isinstance(file, int) and flags & os.O_ACCMODE == os.O_RDONLY:
                seen.append(os.fsdecode(file))

    opened: list[str] = []
    sys.addaudithook(hook)  # It cannot be removed again.
    try:
        yield opened
    finally:
        recording = False
    sources = dict.fromkeys(map(_source, seen))
    opened += [file for file in sources if os.path.isfile(file) and not _is_installed(absolute(file))]


def _source(file: str) -> str:
    """An import opens only the module's cached bytecode, if there is any."""
    with suppress(ValueError):
        return importlib.util.source_from_cache(file) if file.endswith(".pyc") else file
    return file


def _is_installed(path: Path) -> bool:
    """Whether a file belongs to the system, to Python or to a package, so that the cluster has its own."""
    places = ["/proc", "/sys", "/dev", sysconfig.get_path("stdlib"), *ipusim.__path__, *ipusim.solvers.__path__]
    return any(map(path.is_relative_to, places)) or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
