"""Compiles a program and runs it, in this process or on Ray."""

from ipusim.launch.result import Result
from ipusim.launch.session import Session, run

__all__ = ["Result", "Session", "run"]
