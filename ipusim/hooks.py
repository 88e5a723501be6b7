"""What a lower layer needs from a higher one, which it may not import. `ipusim/__init__.py` connects the two."""

from collections.abc import Callable
from typing import Any

load_matmul: Callable[[], Callable[..., Any]]
"""Gives the product behind `a @ b` on matrices. It is written in the DSL, and so lives above it."""
