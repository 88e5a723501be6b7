"""Which variables take turns in one piece of the host's memory."""

from collections import defaultdict

import numpy as np

from ipusim.compiler.liveness import as_table
from ipusim.compiler.memory.usage import size_class
from ipusim.ir.program import Variable


def assign_slots(variables: list[Variable], live: list[int]) -> dict[Variable, int]:
    """The slot of each variable that is ever live on the tiles.

    A variable takes the first slot of its size class that is free all its life, or else a new one.
    """
    slots: dict[Variable, int] = {}
    # For each slot, the lives of its variables together.
    occupied: list[int] = []
    slots_of_class: dict[tuple[str, int], list[int]] = defaultdict(list)
    for variable, life in zip(variables, _lives(len(variables), live), strict=True):
        if not life or variable.space != "tile":
            continue
        candidates = slots_of_class[size_class(variable)]
        slot = next((slot for slot in candidates if not occupied[slot] & life), None)
        if slot is None:
            slot = len(occupied)
            candidates.append(slot)
            occupied.append(0)
        slots[variable] = slot
        occupied[slot] |= life
    return slots


def _lives(variables: int, live: list[int]) -> list[int]:
    """For each variable, an integer with a bit for each distinct live set that it is in.

    Two variables are live at once if these share a bit.
    """
    is_live = as_table(list(set(live)), variables)
    packed_columns = np.packbits(is_live, axis=0).T
    return [int.from_bytes(column.tobytes()) for column in packed_columns]
