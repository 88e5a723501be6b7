"""The reference as Markdown, from the running code: docstrings, the commands' parser and the configs' models.

Importing, unlike reading the source, sees the signatures that decorators complete and the names that load lazily.
"""

import dataclasses
import enum
import importlib
import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import typer
from pydantic import BaseModel

from ipusim.cli import build_app
from ipusim.dsl import DType
from ipusim.dsl.code import codelets
from ipusim.machine import Machine
from ipusim.solvers.config import SOLVER_TYPES, IterativeConfig, Options, RunConfig, SolverConfig, fields_by_key

MODULES = (
    "ipusim",
    "ipusim.dsl",
    "ipusim.solvers",
    "ipusim.solvers.files",
    "ipusim.ops",
    "ipusim.ops.blas",
    "ipusim.ops.floats",
    "ipusim.ops.nn",
    "ipusim.ops.random",
    "ipusim.ops.sparse",
    "ipusim.report",
)
_OTHER_PAGES = {"commands": "Commands and flags", "configs": "Config keys", "machines": "Machine keys"}
_LINE_LENGTH = 76
_LIMITS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def pages() -> dict[str, str]:
    """Each page's text by its path in the site."""
    blocks = {"commands": _commands(), "configs": _configs(), "machines": _machine_keys()}
    blocks |= {name: _module(name) for name in MODULES}
    return {
        f"reference/{name}.md": "\n\n".join([f"# {_OTHER_PAGES.get(name, name)}", *filter(None, parts)]) + "\n"
        for name, parts in blocks.items()
    }


def contents() -> str:
    titles = _OTHER_PAGES | {name: f"`{name}`" for name in MODULES}
    return "## Pages\n\n" + "".join(f"- [{title}]({name}.md)\n" for name, title in titles.items())


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(" ".join(cell.split()) for cell in row) for row in rows]
    rule = " | ".join("---" for _ in headings)
    return "\n".join(f"| {line} |" for line in [" | ".join(headings), rule, *lines]) if lines else ""


def _in_cell(text: str) -> str:
    """Prose for a table, in which a bar would end the cell."""
    return text.replace("|", "&#124;")


# Python names


def _module(name: str) -> Iterator[str]:
    module = importlib.import_module(name)
    yield _docstring(module)
    constants = {}
    for public in sorted(module.__all__, key=str.lower):
        value = getattr(module, public)
        if inspect.isclass(value):
            yield from _class(public, value)
        elif inspect.isroutine(value):
            yield from (f"## `{public}`", _signature(public, value), _docstring(value))
        elif not inspect.ismodule(value):
            constants[public] = value
    if constants:
        yield "## Constants"
        rows = ([f"`{public}`", _constant(public, value)] for public, value in constants.items())
        yield _table(["Name", "Meaning"], rows)


def _constant(name: str, value: object) -> str:
    if isinstance(value, DType):
        return f"An element type of {value.itemsize} byte{'s' * (value.itemsize > 1)}."
    return _described_attributes(codelets).get(name, f"`{value!r}`")


def _class(name: str, kind: type) -> Iterator[str]:
    yield f"## `{name}`"
    if inspect.isfunction(kind.__init__) and not issubclass(kind, BaseModel | enum.Enum):
        yield _signature(name, kind)
    bases = [f"`{base.__name__}`" for base in kind.__bases__ if _is_public(base) or issubclass(base, Exception)]
    yield f"A subclass of {' and '.join(bases)}." if bases else ""
    yield _docstring(kind)
    if issubclass(kind, enum.Enum):
        yield "Members: " + ", ".join(f"`{member.name}`" for member in kind) + "."
    if issubclass(kind, Options):
        yield "Its fields are among the [config keys](configs.md)."

    members = _members(kind)
    attributes = {field.name: "" for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
    attributes |= _described_attributes(kind)
    attributes |= {key: _docstring(value) for key, value in members.items() if _is_property(value)}
    attributes = {f"`{key}`": text for key, text in attributes.items() if not key.startswith("_")}
    yield _table(["Attribute", "Meaning"], ([key, _in_cell(text)] for key, text in attributes.items() if text))
    if plain := [key for key, text in attributes.items() if not text]:
        yield f"It {'also ' * any(attributes.values())}has {', '.join(plain)}."
    for key, value in members.items():
        if not _is_property(value) and inspect.isroutine(method := getattr(kind, key)):
            yield from (f"### `{name}.{key}`", _signature(key, method), _docstring(method))


def _members(kind: type) -> dict[str, Any]:
    """Those of a class and of its private bases. A public base has an entry of its own."""
    members: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if base is kind or (base.__module__.startswith("ipusim.") and not _inherited_publicly(kind, base)):
            members |= {key: value for key, value in vars(base).items() if key == "__call__" or key[0] != "_"}
    return {key: members[key] for key in sorted(members) if not key.startswith("model_")}


def _inherited_publicly(kind: type, base: type) -> bool:
    return any(_is_public(parent) and issubclass(parent, base) for parent in kind.__mro__[1:])


def _is_public(kind: type) -> bool:
    return any(kind.__name__ in importlib.import_module(name).__all__ for name in MODULES)


def _is_property(value: object) -> bool:
    return isinstance(value, property | cached_property)


def _described_attributes(holder: Any) -> dict[str, str]:
    """The attributes that have a docstring on the line below them. Python keeps those only in the source."""
    found = re.findall(
        r'^ *(?:self\.)?(\w+)(?::| =)[^\n]*[^:\n]\n *"""(.*?)"""', inspect.getsource(holder), re.M | re.S
    )
    return dict(found)


def _signature(name: str, function: Any) -> str:
    """The call with its defaults. Annotations are left out, since most name private types."""
    signature = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    text = name + str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    text = re.sub(r"=[A-Z]\w+\([^()]*\)", "=...", text)  # a default that is a whole object
    text = re.sub(r"<function (?:[\w.<>]*\.)?([\w<>]+) at \w+>", r"\1", text)
    wrapped = textwrap.fill(text, _LINE_LENGTH, subsequent_indent="    ", break_on_hyphens=False)
    return f"```python\n{wrapped}\n```"


def _docstring(value: Any) -> str:
    return "\n\n".join(map(_paragraph, (inspect.getdoc(value) or "").split("\n\n")))


def _paragraph(text: str) -> str:
    if text.startswith(">>>"):
        return f"```pycon\n{text}\n```"
    if text.startswith("Options:\n"):  # as `shows_options` lists them
        entries = re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", text, re.MULTILINE)
        return _table(["Option", "Meaning"], ([f"`{name}`", _in_cell(meaning)] for name, meaning in entries))
    return text


# Commands


def _commands() -> Iterator[str]:
    yield from _command("ipusim", typer.main.get_command(build_app()))


def _command(words: str, command: Any) -> Iterator[str]:
    yield f"## `{words}`"
    yield inspect.cleandoc(command.help or "")
    context = command.make_context(words, [], resilient_parsing=True)
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    yield _table(["Argument or flag", "Meaning"], ([f"`{spelt}`", _in_cell(text)] for spelt, text in records))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{words} {name}", subcommand)


# Keys


def _configs() -> Iterator[str]:
    yield "A config is a solver object, or a wrapper around one. Any object may also have `extends`."
    yield from ("## The wrapper", _docstring(RunConfig), _keys(RunConfig))
    yield from ("## Every solver", _keys(SolverConfig))
    yield from ("## Solvers that iterate", _docstring(IterativeConfig), _keys(IterativeConfig, SolverConfig))
    for name, solver in sorted(SOLVER_TYPES.items(), key=lambda pair: pair[0].lower()):
        iterates = issubclass(solver.Config, IterativeConfig)
        yield from (f"## `{name}`", _docstring(solver))
        yield "It also has the keys of [solvers that iterate](#solvers-that-iterate)." if iterates else ""
        yield _keys(solver.Config, IterativeConfig if iterates else SolverConfig)


def _keys(model: type[Options], base: type[Options] = Options) -> str:
    """The keys that a model adds to its base, or whose default it changes."""
    inherited = fields_by_key(base)
    schemas = model.model_json_schema()["properties"]
    rows = []
    for key, field in fields_by_key(model).items():
        if key not in inherited or inherited[key].default != field.default:
            default = "Required" if field.is_required() else _json(schemas[key].get("default"))
            rows.append([f"`{key}`", _values(schemas[key]), default, _in_cell(field.description or "")])
    return _table(["Key", "Values", "Default", "Meaning"], rows)


def _values(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return ", or ".join(_values(choice) for choice in schema["anyOf"] if choice.get("type") != "null")
    if "$ref" in schema:
        return "a solver" if schema["$ref"].endswith("/SolverConfig") else "an object"
    if "enum" in schema or "const" in schema:
        return ", ".join(map(_json, schema.get("enum") or [schema["const"]]))
    limits = [f"{sign} {schema[key]:,}" for key, sign in _LIMITS.items() if schema.get(key, 2**31) < 2**31 - 1]
    return " ".join([schema.get("type", "any"), " and ".join(limits)]).strip()


def _json(value: object) -> str:
    return "" if value is None else f"`{json.dumps(value)}`"


def _machine_keys() -> Iterator[str]:
    yield "The keys of a machine file, with their values in `gc200`. The [cost model](../cost-model.md) uses them."
    yield _table(["Key", "Unit", "In `gc200`"], _constants(Machine.load("gc200"), ""))


def _constants(section: BaseModel, prefix: str) -> Iterator[list[str]]:
    for key, field in type(section).model_fields.items():
        value = getattr(section, key)
        if isinstance(value, BaseModel):
            yield from _constants(value, f"{prefix}{key}.")
        else:
            yield [f"`{prefix}{key}`", (field.json_schema_extra or {}).get("unit", ""), _json(value)]
