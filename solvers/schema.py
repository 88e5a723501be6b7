"""The JSON Schema of configurations, for editors.

Each model has two forms: the complete one, and a change to a base, in which any key may be left out or be null.
"""

import inspect
from typing import Any

from ipusim.documents import preset_names
from ipusim.notices import log

from .config import SOLVER_TYPES, Options, RunConfig, fields_by_key, holds_solver, load_installed_solvers

_Schema = dict[str, Any]
_IGNORED_KEYS = r"^[_$]|_XXX$"


def config_schema() -> dict[str, Any]:
    """A schema for a solver object or a wrapper around one. It includes registered and installed solvers."""
    for failure in load_installed_solvers():
        log.warning(failure)
    models = {f"{name}Solver": solver.Config for name, solver in SOLVER_TYPES.items()}

    definitions = {"run": _complete(RunConfig, "run")}
    for name in SOLVER_TYPES:
        definitions[f"{name}Solver"] = _complete_solver(name)
    definitions["solver"] = {"oneOf": [_reference(definition) for definition in models]}
    definitions["solverChange"] = {"anyOf": [_change(model, definition) for definition, model in models.items()]}
    definitions["extendedSolver"] = _reference("solverChange") | {"required": ["extends"]}
    definitions["name"] = {
        "type": "string",
        "description": "A preset, or a config file relative to this one.",
        "examples": preset_names("solvers"),
    }
    extended_run = _change(RunConfig, "run") | {"required": ["extends"]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "ipusim solver configuration",
        "anyOf": [_reference("solver"), _reference("run"), _reference("extendedSolver"), extended_run],
        "$defs": definitions,
    }


def _complete_solver(name: str) -> _Schema:
    solver = SOLVER_TYPES[name]
    docstring = inspect.getdoc(solver) or ""
    schema = _complete(solver.Config, f"{name}Solver")
    schema["title"] = name
    schema["description"] = docstring.split("\n\n")[0]
    schema["properties"]["type"] = {"const": name}
    return schema


def _complete(model: type[Options], definition: str) -> _Schema:
    """The schema that will stand in $defs under `definition`."""
    schema = model.model_json_schema(ref_template=f"#/$defs/{definition}/$defs/{{model}}")
    # A plug-in's own enumerations and models stay inside its definition.
    own_definitions = schema.pop("$defs", {})
    own_definitions.pop("SolverConfig", None)
    if own_definitions:
        schema["$defs"] = own_definitions
    for key, field in fields_by_key(model).items():
        if holds_solver(field.annotation):
            choices = [_reference("solver"), _reference("extendedSolver"), _reference("name")]
            if not field.is_required():
                choices.append({"type": "null"})
            schema["properties"][key] = {"anyOf": choices, "description": field.description or ""}
    schema["patternProperties"] = {_IGNORED_KEYS: {}}
    return schema


def _change(model: type[Options], definition: str) -> _Schema:
    """The schema of a change to a config whose complete form is `definition`."""
    properties = {"extends": _reference("name")}
    for key, field in fields_by_key(model).items():
        if holds_solver(field.annotation):
            choices = [_reference("solverChange"), _reference("name")]
        else:
            choices = [_reference(f"{definition}/properties/{key}")]
        if key != "type":
            choices.append({"type": "null"})
        properties[key] = {"anyOf": choices, "description": field.description or ""}
    return {
        "type": "object",
        "properties": properties,
        "patternProperties": {_IGNORED_KEYS: {}},
        "additionalProperties": False,
    }


def _reference(definition: str) -> _Schema:
    return {"$ref": f"#/$defs/{definition}"}
