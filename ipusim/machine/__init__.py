"""The simulated hardware: its sizes, its costs and its links."""

from ipusim.machine.model import Machine

__all__ = ["Machine"]
