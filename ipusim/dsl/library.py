"""What ipusim's own libraries need of a program beyond the public names."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ipusim.dsl.algebra import copy_blocks
from ipusim.dsl.mappings import Mapping
from ipusim.dsl.program import Channel, current
from ipusim.dsl.tensors import Tensor
from ipusim.dsl.view import arranged
from ipusim.errors import TraceError
from ipusim.ir.halos import HaloBlocks
from ipusim.ir.layout import Blocks
from ipusim.ir.program import Call, Copy, Emit, Exchange, all_steps, variables_written


def refuse_caller(message: str) -> TraceError:
    """An error that names the innermost line outside ipusim, which is the user's."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in (
        "ipusim",
        "contextlib",
        "functools",
    ):
        frame = frame.f_back
    return TraceError(f"{frame.f_code.co_filename}:{frame.f_lineno}: {message}")


def listen(listener: Callable[..., object], *values: Tensor) -> None:
    """Like `record` with a listener, but the values are not kept."""
    program = current()
    variables = tuple(arranged(value) for value in values)
    program._emit(Emit(program._channel(Channel(listener)), variables, tuple(value.shape for value in values)))


def fill_halo(x: Tensor, halo: Tensor, blocks: Blocks) -> None:
    """`copy_blocks` into a halo. Blocks that are planned already are neither checked nor copied."""
    if isinstance(blocks, HaloBlocks) and x._is_whole and x._variable.layout == blocks.layout:
        current()._emit(Exchange((Copy(x._variable, halo._variable, blocks, True),)))
    else:
        copy_blocks(x, halo, blocks.source, blocks.target, blocks.length, halo=True)


def reset_for_each_run(tensor: Tensor) -> None:
    """Have a persistent tensor start each run from its data. It can still be used anywhere in the program."""
    tensor._storage.persistent = False


def has_mapping(tensor: Tensor, mapping: Mapping) -> bool:
    return tensor._layout() == mapping._rule(tensor.shape)


@contextmanager
def repeatable() -> Iterator[Callable[[], None]]:
    """Gives a function that later runs the block's steps again, on the very same tensors.

    The steps become a subroutine. Unlike those of a `function`, the tensors that it makes outlive it.
    """
    program = current()
    block = program._blocks[-1]
    first_step = len(block.steps)
    first_variable = len(program._graph.variables)
    calls: list[int] = []

    def again() -> None:
        if block.closed:
            raise refuse_caller(f"this was set up inside the {block.kind} at {block.where}, and does not outlive it.")
        functions = program._graph.functions
        for variable in variables_written(all_steps(functions[calls[0]], functions)):
            if variable.pinned and not variable.persistent and variable.id >= first_variable:
                raise refuse_caller(
                    f"the set-up cannot be run again, because it changes '{variable.name}' (made at {variable.where}) "
                    "in place, so its data would be gone. Change a .copy() of it instead."
                )
        program._blocks[-1].used.add(block)
        program._emit(Call(calls[0]))

    yield again
    calls.append(len(program._graph.functions))
    program._graph.functions.append(block.steps[first_step:])
    del block.steps[first_step:]
    program._emit(Call(calls[0]))
