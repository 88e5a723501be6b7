"""What the installed ipusim offers, as dictionaries from a name to a short description.

The files in surface/ hold the same dictionaries for the first release, a line for each entry.
"""

import dataclasses
import enum
import importlib
import inspect
import json
import tempfile
from pathlib import Path
from unittest import mock

import pyarrow.parquet as pq
import pydantic
import typer
from release.command import ipusim
from release.problems import PROGRAM_INPUTS, running_totals

import ipusim as ipu

SURFACE = Path(__file__).with_name("surface")
MODULES = ["ipusim", "ipusim.dsl", "ipusim.solvers", "ipusim.report", "ipusim.ops"]
MODULES += [f"ipusim.ops.{name}" for name in ("blas", "floats", "nn", "random", "sparse")]
SMALL_PROBLEM = ["-p", "4,4,4", "-t", "2"]

# The keys of these objects depend on the run.
_FREE_FORM = {"config", "reasons", "versions"}
# Python and pydantic put these in classes, and which of them varies with their versions.
_MACHINERY = {"__init__", "__new__", "__repr__", "__hash__", "__setattr__", "__delattr__", "__replace__"}
_MACHINERY |= {"__subclasshook__", "__annotate__", "__annotate_func__"}


def released(part):
    lines = (SURFACE / f"{part}.txt").read_text().splitlines()
    return dict(line.split(": ", 1) for line in lines)


def python_names():
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            found |= _described(f"{module.__name__}.{name}", getattr(module, name))

    # Classes that have no public name, but whose objects users are handed.
    result = ipu.solve(ipu.solvers.Poisson(4, 4, 4), tiles=2)
    handed_out = {
        "result.levels[]": result.levels[0],
        "result.attempts[]": result.attempts[0],
        "result.partition": result.partition,
        "codelet(function)": ipu.codelet(_clear),
    }
    for name, value in handed_out.items():
        found |= _members(name, type(value))
    return found


def _clear(x: ipu.Out):
    x[0] = 0


def _described(name, value):
    if inspect.isfunction(value) or inspect.ismethod(value):
        return {name: signature_text(inspect.signature(value))}
    if not inspect.isclass(value):
        return {name: "value"}
    plain = not issubclass(value, enum.Enum | pydantic.BaseModel) and inspect.isfunction(value.__init__)
    found = {name: signature_text(inspect.signature(value)) if plain else "class"}
    for base in value.__mro__[1:]:
        if _is_public(base):
            found[f"{name} is a {base.__name__}"] = "yes"
    return found | _members(name, value)


def _is_public(cls):
    exported = any(cls.__name__ in importlib.import_module(module).__all__ for module in MODULES)
    return exported or (cls.__module__ == "builtins" and issubclass(cls, Exception))


def _members(name, cls):
    found = {f"{name}.{field}": "value" for field in _fields(cls)}
    own_classes = [base for base in cls.__mro__ if base.__module__.partition(".")[0] == "ipusim"]
    for member in sorted({member for base in own_classes for member in vars(base)}):
        value = getattr(cls, member, None)
        is_method = inspect.isfunction(value) or inspect.ismethod(value)
        if member.startswith("__") and is_method and member not in _MACHINERY:
            found[f"{name}.{member}"] = "value"
        elif not member.startswith(("_", "model_")):
            found[f"{name}.{member}"] = signature_text(inspect.signature(value)) if is_method else "value"
    if hasattr(cls, "exit_status"):
        found[f"{name}.exit_status"] = str(cls.exit_status)
    return found


def _fields(cls):
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
    else:
        names = getattr(cls, "model_fields", ())
    return [name for name in names if not name.startswith("_")]


def signature_text(signature):
    """The signature without annotations, as Python source."""
    parameters = [
        each.replace(annotation=each.empty, default=_literal(each.default)) for each in signature.parameters.values()
    ]
    return str(inspect.Signature(parameters))


def _literal(default):
    if default is inspect.Parameter.empty or isinstance(default, int | float | tuple | None):
        return default
    if isinstance(default, str | Path | enum.Enum):
        return str(default)
    return f"a {type(default).__name__}"


def parser():
    """The command line's parser, taken where it would start."""
    with mock.patch.object(typer.Typer, "__call__", autospec=True) as call:
        ipusim()
    return typer.main.get_command(call.call_args.args[0])


def commands():
    return _command("ipusim", parser())


def _command(name, command):
    found = {name: "command"}
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for parameter in command.params:
        if parameter in arguments:
            spellings = [f"argument {arguments.index(parameter) + 1}"]
        else:
            spellings = parameter.opts + parameter.secondary_opts
        for spelling in spellings:
            found[f"{name} {spelling}"] = _usage(parameter)
        variables = [parameter.envvar] if isinstance(parameter.envvar, str) else parameter.envvar or []
        found |= {f"{name} ${variable}": f"sets {spellings[0]}" for variable in variables}
    for word, subcommand in getattr(command, "commands", {}).items():
        found |= _command(f"{name} {word}", subcommand)
    return found


def _usage(parameter):
    if getattr(parameter, "is_flag", False):
        return "switch"
    amount = "many values" if parameter.multiple or parameter.nargs == -1 else "one value"
    return f"{amount}, required" if parameter.required else f"{amount}, default {_literal(parameter.default)}"


def config_keys():
    found = {}
    for name, definition in ipu.solvers.config_schema()["$defs"].items():
        owner = "wrapper" if name == "run" else name.removesuffix("Solver")
        for key, schema in definition.get("properties", {}).items():
            found[f"{owner}.{key}"] = f"default {json.dumps(schema['default'])}" if "default" in schema else "key"
            for alternative in schema.get("anyOf", [schema]):
                found |= {f"{owner}.{key} {choice}": "choice" for choice in alternative.get("enum", ())}
    return found


def outputs():
    """The keys of all JSON that ipusim prints or stores, and the columns of its tables."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        case = {"id": "add", "machine": "Bow", "parameters": {"elements_per_tile": 96}, "value": 400, "unit": "cycles"}
        (folder / "cases.json").write_text(json.dumps([case]))
        arguments = {
            "solve": [*SMALL_PROBLEM, "-d", folder / "solve"],
            "fit": ["mpir", *SMALL_PROBLEM, "-d", folder / "fit"],
            "sweep": ["mpir", *SMALL_PROBLEM, "--runtime", "inline", "-d", folder / "sweep"],
            "report": [folder / "solve"],
            "reprice": [folder / "solve", "--set", "clock=2e9"],
            "validate": [folder / "cases.json"],
        }
        found = {}
        for command, words in arguments.items():
            outcome = ipusim(command, *words, "--json")
            assert outcome.status == 0, outcome.stderr
            found |= _keys(f"{command} --json ", json.loads(outcome.stdout))

        ipu.run(running_totals(), PROGRAM_INPUTS, record=folder / "program")
        for kind in ("solve", "fit", "program"):
            summary = json.loads((folder / kind / "summary.json").read_text())
            found |= _keys(f"{kind}/summary.json ", summary)
        for path in sorted([*folder.glob("solve/*.parquet"), *folder.glob("sweep/*.parquet")]):
            for column in pq.read_schema(path):
                # The other columns of `work` follow the cost model.
                if path.stem != "work" or column.name == "row":
                    found[f"{path.name} {column.name}"] = str(column.type)
        return found


def _keys(path, value):
    """Paths as jq writes them: {"a": [{"b": 1}]} has `.a`, a list, and `.a[].b`, a number."""
    found = {}
    if isinstance(value, list) and value:
        found |= _keys(f"{path}[]", value[0])
    if isinstance(value, dict):
        for key, item in value.items():
            found[f"{path}.{key}"] = _json_type(item)
            if key not in _FREE_FORM:
                found |= _keys(f"{path}.{key}", item)
    return found


def _json_type(value):
    names = {dict: "object", list: "list", str: "string", bool: "boolean", int: "number", float: "number"}
    return names.get(type(value), "value")


PARTS = {"python": python_names, "commands": commands, "configs": config_keys, "outputs": outputs}
