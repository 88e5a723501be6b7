"""What a lower layer needs from a higher one, which it may not import. `ipusim/__init__.py` connects the two."""

from collections.abc import Callable
from typing import Any, NoReturn

load_matmul: Callable[[], Callable[..., Any]]
"""Gives the product behind `a @ b` on matrices. It is written in the DSL, and so lives above it."""

refuse_conversion: Callable[[Any, Any], NoReturn]
"""Raises the error for a value that a type cannot take. Only the DSL knows the user's line."""
