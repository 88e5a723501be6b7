"""The flags that describe a linear system, declared once for all the commands that take them."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from ipusim.cli.solve_options import option
from ipusim.errors import InputError

if TYPE_CHECKING:
    from ipusim.solvers.config import RunConfig

_flag = functools.partial(option, "Problem")
# Each of these flags replaces the config's field of the same name.
_PLAIN = ("x0", "read_as", "block_size", "near_null_space", "null_space", "fields")


@dataclasses.dataclass(frozen=True)
class Problem:
    """The values of the flags."""

    matrix: Annotated[str | None, _flag("-m", "--matrix", metavar="FILE", help="The matrix.")] = None
    poisson: Annotated[
        str | None, _flag("-p", "--poisson", metavar="NX,NY,NZ", help="Generate a 7-point Poisson matrix.")
    ] = None
    rhs: Annotated[str | None, _flag(metavar="FILE", help="The right-hand side.", show_default="A·1")] = None
    x0: Annotated[str | None, _flag(metavar="FILE", help="The first guess.", show_default="0")] = None
    read_as: Annotated[
        str | None, _flag(metavar="WORD,...", help="Settle how an ambiguous file is read. Its refusal names the word.")
    ] = None
    block_size: Annotated[
        int | None, _flag(metavar="N", min=1, help="Unknowns at each node.", show_default="detected")
    ] = None
    near_null_space: Annotated[
        str | None, _flag(metavar="FILE", help="Vectors for multigrid, such as rigid-body modes.")
    ] = None
    null_space: Annotated[
        str | None, _flag(metavar="constant|FILE", help="Null vectors, to project out of b and x.")
    ] = None
    fields: Annotated[str | None, _flag(metavar="FILE", help="Each row's field, counting from 0.")] = None
    like_graphene: Annotated[
        bool, _flag("--like-graphene", help="Order rows, count sweeps and restart as Graphene does.")
    ] = False

    @classmethod
    def take_from(cls, values: dict[str, Any]) -> "Problem":
        """The flags among a command's values, from which they are removed."""
        return cls(**{field.name: values.pop(field.name) for field in dataclasses.fields(cls)})

    def laid_over(self, config: str | None) -> "RunConfig":
        """A config, from its file or its preset's name, with the flags that were given in place of its own keys."""
        from ipusim.solvers.config import load_config

        if self.matrix is not None and self.poisson is not None:
            raise InputError("Give --matrix or --poisson, not both.")
        changes = {name: getattr(self, name) for name in _PLAIN if getattr(self, name) is not None}
        if self.matrix is not None or self.poisson is not None:
            changes |= {"matrix": self.matrix, "poisson": self.poisson}
        if self.rhs is not None:
            changes |= {"b": self.rhs, "x": None}
        if self.like_graphene:
            changes["like_graphene"] = True
        return load_config(config).model_copy(update=changes)


def with_problem_flags(command: Callable[..., None]) -> Callable[..., None]:
    """A decorator for a command whose keyword-only parameter `problem` then stands for all the flags."""

    @functools.wraps(command)
    def call(**arguments: Any) -> None:
        problem = Problem.take_from(arguments)
        command(problem=problem, **arguments)

    parameters = []
    for own in inspect.signature(command).parameters.values():
        stands_for = inspect.signature(Problem).parameters.values() if own.name == "problem" else [own]
        parameters += [each.replace(kind=own.kind) for each in stands_for]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call
