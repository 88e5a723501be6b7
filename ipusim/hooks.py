"""What a lower layer needs from a higher one, which it may not import. `ipusim/__init__.py` connects the two."""

from collections.abc import Callable
from typing import Any, NoReturn

load_op: Callable[[str], Callable[..., Any]]
"""Gives an op by name, such as the product behind `a @ b`. Ops are written in the DSL, and so live above it."""

refuse_conversion: Callable[[Any, Any], NoReturn]
"""Raises the error for a value that a type cannot take. Only the DSL knows the user's line."""
