"""The refusal of a program that needs more memory than the machine has."""

import numpy as np

from ipusim.compiler.executable import Executable
from ipusim.compiler.memory.usage import bytes_on
from ipusim.errors import DoesNotFitError
from ipusim.ir.program import Variable

_TENSORS_NAMED = 6


def check_fit(executable: Executable) -> None:
    _check_remote_memory(executable)
    _check_tile_memory(executable)


def _check_remote_memory(executable: Executable) -> None:
    machine = executable.machine
    remote = [variable for variable in executable.variables if variable.space == "remote"]
    needed = sum(variable.nbytes for variable in remote)
    capacity = machine.remote_bytes * (machine.ipus or 1)
    if needed > capacity:
        largest = max(remote, key=lambda variable: variable.nbytes)
        if not capacity:
            raise DoesNotFitError(
                f"Machine '{machine.name}' has no remote memory for '{largest.name}' ({largest.where}). "
                "Use a host tensor, or a machine such as gc200."
            )
        raise DoesNotFitError(
            f"The remote tensors need {needed:,} bytes, {needed - capacity:,} more than the machine's {capacity:,}. "
            f"The largest is '{largest.name}' ({largest.where}). Use more IPUs, or keep some data in host tensors."
        )


def _check_tile_memory(executable: Executable) -> None:
    memory = executable.memory
    room = executable.machine.tile_bytes
    worst_step = int(memory.fullest.argmax())
    if memory.fullest[worst_step] <= room:
        return

    live = executable.live_at(worst_step)
    used = memory.overhead.copy()
    for variable in live:
        used += bytes_on(variable, range(executable.tiles))
    tile = int(used.argmax())
    needed = memory.peak[tile]
    tiles_over = np.count_nonzero(memory.peak > room)
    lines = [
        f"The program does not fit: tile {tile} needs {needed:,} bytes, {needed - room:,} more than its {room:,}, at "
        f"{executable.steps[worst_step].where}. {tiles_over:,} of {executable.tiles:,} tiles are over. "
        "Its largest tensors, in bytes:",
        *_largest_on(tile, live),
        f"  {memory.overhead[tile]:>11,}  code and stack",
        "Use more tiles, a more even mapping or narrower types.",
    ]
    raise DoesNotFitError("\n".join(lines))


def _largest_on(tile: int, variables: list[Variable]) -> list[str]:
    sizes = {variable: int(bytes_on(variable, range(tile, tile + 1))[0]) for variable in variables}
    present = [variable for variable in variables if sizes[variable]]
    largest = sorted(present, key=lambda variable: -sizes[variable])[:_TENSORS_NAMED]
    return [f"  {sizes[each]:>11,}  {each.name} ({each.dtype}, {each.where})" for each in largest]
