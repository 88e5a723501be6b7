"""Solver configurations: the base models, the registry of solver types, and strict parsing with helpful errors."""

import math
import numbers
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Protocol, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel
from pydantic.fields import FieldInfo

from ipusim.documents import is_ignored_key, locate, nearest, read_document
from ipusim.errors import InputError
from ipusim.machine.model import MAX_TILES

MAX_NESTING = 8
MAX_COUNT = 2**31 - 1
_MATRIX_SUFFIXES = (".mtx", ".npz", ".parquet", ".rb", ".rsa", ".rua", ".tar")

FloatType = Literal["float32", "twofloat32", "float64"]
WorkingType = Literal["float16", "float32", "twofloat32", "float64"]
Multicolor = bool | Literal["on", "off", "auto"]
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]
Positive = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Tolerance = Annotated[float, Field(ge=0)]
ConstantOrFile = Annotated[float | str | None, Field(union_mode="left_to_right")]

_Model = TypeVar("_Model", bound="Options")
_SolverClass = TypeVar("_SolverClass", bound=type)


class Options(BaseModel):
    """Fields are written in camelCase in JSON, and their descriptions appear in the schema."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=to_camel, allow_inf_nan=False, defer_build=True
    )

    def document(self) -> dict[str, Any]:
        """The keys that were given, as JSON would hold them."""
        fields = type(self).model_fields
        given = {fields[name].alias or name: getattr(self, name) for name in fields if name in self.model_fields_set}
        return {key: v.document() if isinstance(v, Options) else v for key, v in given.items() if v is not None}


def option(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class SolverConfig(Options):
    """The keys of every solver. A field of this type in a subclass holds a nested solver."""

    type: str
    working_type: WorkingType | None = option(
        None, "Type of the arithmetic; float16 only for nested solvers. Default: the parent's, or float32."
    )


class IterativeConfig(SolverConfig):
    """Meeting any one tolerance ends the solve. A tolerance of 0 is off."""

    abs_tolerance: Tolerance = option(0, "Stop when the residual's norm is at most this.")
    rel_tolerance: Tolerance = option(0, "Stop when the residual's norm is at most this times the norm of b.")
    rel_residual: Tolerance = option(0, "Stop when the residual's norm is at most this times its first value.")
    min_iterations: Count = option(0, "Do not stop for a tolerance or for stagnation before this many iterations.")
    max_iterations: Count = option(10_000, "Stop after this many iterations.")
    stagnation_iterations: Positive = option(1000, "Stop after this many iterations without a smaller residual.")
    divergence_factor: float = option(1e8, "Stop when the residual is this many times its first value.", gt=1)
    norm: Literal["L1", "L2", "LINF"] = option("L2", "The norm in which residuals are measured.")
    print_performance_after_solve: bool = option(False, "Print a line on standard error after each solve.")
    print_performance_each_iteration: bool = option(False, "Print a line on standard error after each iteration.")
    verbose: bool = option(False, "Print both, and each restart.")

    @property
    def has_tolerance(self) -> bool:
        return max(self.abs_tolerance, self.rel_tolerance, self.rel_residual) > 0

    def target(self, b_norm: float, first_norm: float) -> float:
        return max(self.abs_tolerance, self.rel_tolerance * b_norm, self.rel_residual * first_norm)


class RunConfig(Options):
    """A solver with its problem, as in Graphene's benchmark program. Command-line flags override these keys."""

    benchmark: Literal["solve", "spmv"] = option("solve", "Solve A x = b, or only multiply A by x.")
    solver: SolverConfig | None = option(None, "Default: chosen from the matrix.")
    matrix: str | None = option(None, "A matrix file.")
    poisson: str | None = option(None, "NX,NY,NZ of a seven-point Poisson matrix.")
    tiles: int | None = option(None, "Default: chosen from the matrix's size.", ge=1, le=MAX_TILES)
    partition: str | None = option(None, "metis, metis-weighted, blocks, or a file with each row's tile.")
    scaling: Literal["none", "equilibrate", "match"] = option(
        "none", "Scale rows and columns by powers of two; match also permutes large entries onto the diagonal."
    )
    row_scaled_tolerance: Tolerance = option(
        0, "The relative residual must be at most this too when each row is divided by its own size. 0 is off."
    )
    b: ConstantOrFile = option(None, "The right-hand side: a constant or a file.")
    x: ConstantOrFile = option(None, "A solution from which b is computed: a constant or a file. Default: 1.")
    x0: ConstantOrFile = option(None, "The initial guess: a constant or a file. Default: 0.")
    profile_directory: str | None = option(None, "Where to write the run's record; may hold %matrix% and %tiles%.")


class Configurable(Protocol):
    """What the registry knows of a solver's class."""

    Config: ClassVar[type[SolverConfig]]


SOLVER_TYPES: dict[str, type[Configurable]] = {}
ConfigLike = str | Path | Mapping[str, Any] | RunConfig | None


def register_solver(name: str) -> Callable[[_SolverClass], _SolverClass]:
    """A class decorator that makes `{"type": name}` mean this solver, anywhere in a config."""

    def register(solver: _SolverClass) -> _SolverClass:
        known = _known_name(name)
        # Running a notebook's cell again defines the same solver again; anything else is a clash.
        if known and _qualified_name(SOLVER_TYPES[known]) != _qualified_name(solver):
            raise InputError(f"The solver type '{known}' is taken by {_qualified_name(SOLVER_TYPES[known])}.")
        SOLVER_TYPES[known or name] = solver
        return solver

    return register


def load_config(source: ConfigLike) -> RunConfig:
    """From a preset's name, a file or a dictionary that holds a solver object or a wrapper around one.

    A relative path in a file is looked up in the working directory first, then beside the file.
    """
    if source is None or isinstance(source, RunConfig):
        return source or RunConfig.model_validate({})
    if isinstance(source, Mapping):
        return _parse_run(source, "config")
    if not isinstance(source, str | Path):
        raise InputError(f"config: expected a preset's name, a path or a dictionary, not a {type(source).__name__}.")
    if str(source).lstrip().startswith("{") and not os.path.exists(source):
        raise InputError("config: this is JSON text. Save it in a file and give its name, or pass a dictionary.")
    if Path(str(source).lower().removesuffix(".gz")).suffix in _MATRIX_SUFFIXES:
        raise InputError(f"{source}: this looks like a matrix, but stands where a config does. Put -m before it.")
    path = locate(source, "solvers")
    config = _parse_run(read_document(path), str(source))
    given = {key: getattr(config, key) for key in ("matrix", "partition", "b", "x", "x0")}
    beside = {
        key: path.parent / name for key, name in given.items() if isinstance(name, str) and not os.path.exists(name)
    }
    return config.model_copy(update={key: str(file) for key, file in beside.items() if os.path.isfile(file)})


def parse_solver(document: Any, where: str = "config", path: tuple[str, ...] = (), depth: int = 1) -> SolverConfig:
    if depth > MAX_NESTING:
        raise InputError(f"{where}: solvers are nested more than {MAX_NESTING} deep at '{'.'.join(path)}'.")
    types = ", ".join(SOLVER_TYPES)
    if not isinstance(document, Mapping):
        raise InputError(f'{where}: \'{".".join(path)}\' must be an object such as {{"type": "ILU"}}.')
    given = document.get("type")
    if not isinstance(given, str):
        raise InputError(f"{where}: '{_key_path(path, 'type')}' must name a solver, one of: {types}.")
    name = _known_name(given)
    if name is None:
        raise InputError(
            f"{where}: unknown solver '{given}' at '{_key_path(path, 'type')}'. "
            f"Did you mean '{nearest(given, SOLVER_TYPES)}'? The solvers are: {types}."
        )
    return _parse(SOLVER_TYPES[name].Config, {**document, "type": name}, where, path, depth)


def with_limits(
    solver: SolverConfig, rtol: float | None = None, atol: float | None = None, maxiter: int | None = None
) -> SolverConfig:
    """The solver with these limits in place of its own. One that is None stays as the config has it."""
    keywords = {"rtol": rtol, "atol": atol, "maxiter": maxiter}
    given = {name: _checked_limit(name, value) for name, value in keywords.items() if value is not None}
    if not given:
        return solver
    if not isinstance(solver, IterativeConfig):
        inner = getattr(solver, "inner_solver", None)
        if isinstance(inner, SolverConfig):
            return solver.model_copy(update={"inner_solver": with_limits(inner, rtol, atol, maxiter)})
        raise InputError(
            f"{' and '.join(given)} cannot apply to {solver.type}, which does not iterate. Make it the preconditioner "
            f'of a solver that does: {{"type": "GMRES", "preconditioner": {{"type": "{solver.type}"}}}}.'
        )
    document = solver.document()
    document.pop("numFixedIterations", None)
    if rtol is not None:
        document["relTolerance"] = given["rtol"]
        document.pop("relResidual", None)
    if atol is not None:
        document["absTolerance"] = given["atol"]
    if maxiter is not None:
        document["maxIterations"] = given["maxiter"]
        if solver.min_iterations > maxiter:
            document["minIterations"] = given["maxiter"]
    return parse_solver(document)


def _checked_limit(name: str, value: Any) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if name == "maxiter":
        if not (is_number and 0 <= value <= MAX_COUNT and value == int(value)):
            raise InputError(f"maxiter must be a whole number from 0 to {MAX_COUNT:,}, not {value!r:.60}.")
        return int(value)
    if not (is_number and 0 <= value < math.inf):
        raise InputError(f"{name} must be a finite number that is at least 0, not {value!r:.60}.")
    return float(value)


def holds_solver(annotation: Any) -> bool:
    return SolverConfig in (annotation, *get_args(annotation))


def _parse_run(document: Mapping[str, Any], where: str) -> RunConfig:
    keys = {key for key in document if not is_ignored_key(str(key))}
    if "type" in keys or (keys & _solver_keys() and not keys & _keys(RunConfig).keys()):
        return RunConfig.model_validate({"solver": parse_solver(document, where)})
    config = _parse(RunConfig, document, where, (), 0)
    for first, second in (("b", "x"), ("matrix", "poisson")):
        if getattr(config, first) is not None and getattr(config, second) is not None:
            raise InputError(f"{where}: give '{first}' or '{second}', not both.")
    return config


def _parse(model: type[_Model], document: Mapping[str, Any], where: str, path: tuple[str, ...], depth: int) -> _Model:
    fields, values = _keys(model), {}
    for key, value in document.items():
        if is_ignored_key(str(key)):
            continue
        if key not in fields:
            owner = "" if model is RunConfig else f" for {document['type']}"
            raise InputError(f"{where}: unknown key '{_key_path(path, key)}'{owner}. {_key_advice(str(key), model)}")
        annotation = fields[key].annotation
        if holds_solver(annotation) and value is not None:
            value = parse_solver(value, where, (*path, key), depth + 1)
        elif isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
            raise InputError(f"{where}: '{_key_path(path, key)}' cannot be true or false.")
        values[key] = os.fspath(value) if isinstance(value, os.PathLike) else value
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[-1 if "multicolor" in str(error.errors()[0]["loc"]).lower() else 0]
        key = _key_path(path, *problem["loc"][:1]) or "solver"
        if problem["type"] == "missing":
            raise InputError(f"{where}: '{key}' is required.") from None
        found = f", not {problem['input']!r:.60}" if problem["loc"] else ""
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
        raise InputError(f"{where}: '{key}' {message}{found}.") from None


def _keys(model: type[Options]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _solver_keys() -> set[str]:
    return {key for solver in SOLVER_TYPES.values() for key in _keys(solver.Config)}


def _key_advice(key: str, model: type[Options]) -> str:
    """A key of the wrapper in a solver, or the reverse, is misplaced rather than misspelt."""
    if model is not RunConfig and key in _keys(RunConfig).keys() - {"solver"}:
        return f'It belongs in a wrapper around the solver: {{"{key}": ..., "solver": {{"type": ...}}}}.'
    if model is RunConfig and nearest(key, _solver_keys()).lower() == key.lower():
        return f"Did you mean '{nearest(key, _solver_keys())}', inside the object 'solver'?"
    return f"Did you mean '{nearest(key, _keys(model))}'?"


def _key_path(path: tuple[str, ...], *keys: Any) -> str:
    return ".".join(map(str, (*path, *keys)))


def _known_name(name: str) -> str | None:
    return next((known for known in SOLVER_TYPES if known.lower() == name.lower()), None)


def _qualified_name(solver: type) -> str:
    return f"{solver.__module__}.{solver.__qualname__}"
