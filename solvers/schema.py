"""The JSON Schema of configurations, for editors."""

import inspect
from typing import Any

from .config import SOLVER_TYPES, Options, RunConfig, holds_solver

_IGNORED_KEYS = r"^[_$]|_XXX$"


def config_schema() -> dict[str, Any]:
    """A schema for a solver object or a wrapper around one. It includes the solvers that the user has registered."""
    definitions = {"run": _object_schema(RunConfig)}
    for name, solver in SOLVER_TYPES.items():
        schema = definitions[f"{name}Solver"] = _object_schema(solver.Config)
        schema["properties"]["type"] = {"const": name}
        schema |= {"title": name, "description": (inspect.getdoc(solver) or "").split("\n\n")[0]}
    definitions["solver"] = {"oneOf": [_reference(f"{name}Solver") for name in SOLVER_TYPES]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "ipusim solver configuration",
        "anyOf": [_reference("solver"), _reference("run")],
        "$defs": definitions,
    }


def _object_schema(model: type[Options]) -> dict[str, Any]:
    schema = model.model_json_schema()
    schema.pop("$defs", None)
    for name, field in model.model_fields.items():
        if holds_solver(field.annotation):
            choices = [_reference("solver")] + [{"type": "null"}] * (not field.is_required())
            schema["properties"][field.alias or name] = {"anyOf": choices, "description": field.description}
    return schema | {"patternProperties": {_IGNORED_KEYS: {}}}


def _reference(name: str) -> dict[str, str]:
    return {"$ref": f"#/$defs/{name}"}
