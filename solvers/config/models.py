"""The keys of a config, each declared once with its type, default and description."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from pydantic.fields import FieldInfo

from ipusim.machine.model import MAX_TILES

MAX_NESTING = 8
MAX_COUNT = 2**31 - 1

FloatType = Literal["float32", "twofloat32", "float64"]
WorkingType = Literal["float16", "float32", "twofloat32", "float64"]
Multicolor = bool | Literal["on", "off", "auto"]
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]
Positive = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Tolerance = Annotated[float, Field(ge=0)]
ConstantOrFile = Annotated[float | str | None, Field(union_mode="left_to_right")]


class Options(BaseModel):
    """A group of keys. Its fields are written in camelCase in JSON, and their descriptions appear in the schema."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=to_camel, allow_inf_nan=False, defer_build=True
    )

    def document(self) -> dict[str, Any]:
        """The keys that were given, as JSON would hold them."""
        document = {}
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            says_nothing = value is None and field.default is None
            if name in self.model_fields_set and not says_nothing:
                document[field.alias or name] = value.document() if isinstance(value, Options) else value
        return document


def option(default: Any, description: str, **limits: Any) -> Any:
    """A field with its description and pydantic's limits, such as `ge=1`. A default of `...` makes it required."""
    return Field(default, description=description, **limits)


class SolverConfig(Options):
    """The keys of every solver. A field of this type in a subclass holds a nested solver."""

    type: str = option(..., "The method's name, such as CG.")
    working_type: WorkingType | None = option(
        None, "Type of the arithmetic; float16 only for nested solvers. Default: the parent's, or float32."
    )


class IterativeConfig(SolverConfig):
    """The keys of a solver that iterates. Meeting any one tolerance ends the solve. A tolerance of 0 is off."""

    abs_tolerance: Tolerance = option(0, "Stop when the residual's norm is at most this.")
    rel_tolerance: Tolerance = option(0, "Stop when the residual's norm is at most this times the norm of b.")
    rel_residual: Tolerance = option(0, "Stop when the residual's norm is at most this times its first value.")
    min_iterations: Count = option(0, "Do not stop for a tolerance or for stagnation before this many iterations.")
    max_iterations: Count = option(10_000, "Stop after this many iterations.")
    stagnation_iterations: Positive = option(1000, "Stop after this many iterations without a smaller residual.")
    stagnation_factor: float = option(0.999, "A residual is smaller if below this share of the last such.", gt=0, le=1)
    divergence_factor: float = option(1e8, "Stop when the residual is this many times its first value.", gt=1)
    norm: Literal["L1", "L2", "LINF"] = option("L2", "The norm in which residuals are measured.")
    print_performance_after_solve: bool = option(False, "Print a line on standard error after each solve.")
    print_performance_each_iteration: bool = option(False, "Print a line on standard error after each iteration.")
    verbose: bool = option(False, "Print both, and each restart.")

    @property
    def has_tolerance(self) -> bool:
        """Whether any of the tolerances is on."""
        return max(self.abs_tolerance, self.rel_tolerance, self.rel_residual) > 0

    def target(self, b_norm: float, first_norm: float) -> float:
        """The largest norm of the residual that meets a tolerance."""
        return max(self.abs_tolerance, self.rel_tolerance * b_norm, self.rel_residual * first_norm)


class RunConfig(Options):
    """A solver with its problem, as in Graphene's benchmark program. Command-line flags override these keys."""

    benchmark: Literal["solve", "spmv"] = option("solve", "Solve A x = b, or only multiply A by x.")
    solver: SolverConfig | None = option(None, "Default: chosen from the matrix.")
    matrix: str | None = option(None, "A matrix file.")
    read_as: str | None = option(None, "Words that settle how an ambiguous file is read, such as dense,decimal-comma.")
    poisson: str | None = option(None, "NX,NY,NZ of a seven-point Poisson matrix.")
    tiles: int | None = option(None, "Default: chosen from the matrix's size.", ge=1, le=MAX_TILES)
    partition: str | None = option(
        None, "fast, fast-weighted, metis, metis-weighted, blocks, or a file with each row's tile."
    )
    scaling: Literal["none", "equilibrate", "match"] = option(
        "none", "Scale rows and columns by powers of two; match also permutes large entries onto the diagonal."
    )
    like_graphene: bool = option(False, "Order rows, share out workers, count sweeps and restart as Graphene does.")
    least_squares: bool = option(False, "Minimise ||b - A x|| for a square matrix too, as for any other shape.")
    row_scaled_tolerance: Tolerance = option(
        0, "The relative residual must be at most this too when each row is divided by its own size. 0 is off."
    )
    b: ConstantOrFile = option(None, "The right-hand side: a constant or a file.")
    x: ConstantOrFile = option(None, "A solution from which b is computed: a constant or a file. Default: 1.")
    x0: ConstantOrFile = option(None, "The initial guess: a constant or a file. Default: 0.")
    block_size: Positive | None = option(None, "Unknowns at each node, numbered node by node. Default: detected.")
    near_null_space: str | None = option(None, "A file of vectors that A nearly annihilates, for multigrid.")
    null_space: str | None = option(None, "constant, detect, or a file of vectors to project out of b and x.")
    fields: str | None = option(None, "A file with each row's field, counting from 0.")
    profile_directory: str | None = option(None, "Where to write the run's record; may hold %matrix% and %tiles%.")


ConfigLike = str | Path | Mapping[str, Any] | RunConfig | None


def fields_by_key(model: type[Options]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


def holds_solver(annotation: Any) -> bool:
    return SolverConfig in (annotation, *get_args(annotation))


def nested_solvers(config: Options) -> dict[str, SolverConfig]:
    """The solvers directly inside a solver or a wrapper, by key."""
    fields = type(config).model_fields
    values = {field.alias or name: getattr(config, name) for name, field in fields.items()}
    return {key: value for key, value in values.items() if isinstance(value, SolverConfig)}
