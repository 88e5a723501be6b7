"""Tile memory: who shares storage with whom, how full each tile gets, and whether the program fits."""

from ipusim.compiler.memory.fit import check_fit
from ipusim.compiler.memory.slots import assign_slots
from ipusim.compiler.memory.usage import bytes_on, measure_memory

__all__ = ["assign_slots", "bytes_on", "check_fit", "measure_memory"]
