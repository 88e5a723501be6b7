"""Numbers and names as the text, the page and the charts all write them."""

from ipusim.solvers.words import counted as counted

_TIME_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))
_BYTE_UNITS = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1.0))


def time_unit(seconds: float) -> tuple[str, float]:
    """The unit in which a time is at least 1, and its size in seconds."""
    return next((unit for unit in _TIME_UNITS if seconds >= unit[1]), _TIME_UNITS[-1])


def byte_unit(size: float) -> tuple[str, float]:
    """The unit in which a size is at least 1, and its size in bytes."""
    return next((unit for unit in _BYTE_UNITS if size >= unit[1]), _BYTE_UNITS[-1])


def duration(seconds: float) -> str:
    name, scale = time_unit(seconds)
    return f"{seconds / scale:,.3f} {name}"


def byte_size(size: float) -> str:
    name, scale = byte_unit(size)
    return f"{size / scale:.3g} {name}".replace("1e+03", "1,000")


def stage_name(stage: str) -> str:
    return stage.replace("/", " › ")


def printable(text: str) -> str:
    """The text with its control characters spelt out."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
