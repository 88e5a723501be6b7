"""The description of a machine, and the file format that holds it."""

import os
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ipusim.documents import as_unicode, is_ignored_key, locate, nearest, read_document
from ipusim.errors import InputError

MAX_TILES = 1 << 21


def _constant(unit: str, **limits: Any) -> Any:
    return Field(json_schema_extra={"unit": unit}, **(limits or {"ge": 0, "le": 1e6}))


def _rate(unit: str) -> Any:
    return _constant(unit, ge=1e-3, le=1e18)


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ComputeCosts(_Section):
    """A worker issues once in `Machine.workers` tile cycles; that period is a worker cycle."""

    issue: float = _constant("worker cycles")
    second_issue: float = _constant("worker cycles")
    library_issue: float = _constant("worker cycles")
    vertex_launch: float = _constant("tile cycles")
    worker_launch: float = _constant("tile cycles")
    divide: float = _constant("worker cycles")
    sqrt: float = _constant("worker cycles")
    exp: float = _constant("worker cycles")
    log: float = _constant("worker cycles")
    trigonometric: float = _constant("worker cycles")
    library_function: float = _constant("worker cycles")
    integer_divide: float = _constant("worker cycles")
    native_float64: bool = Field(json_schema_extra={"unit": "true or false"})
    float64_convert: float = _constant("worker cycles")
    float64_add: float = _constant("worker cycles")
    float64_multiply: float = _constant("worker cycles")
    float64_divide: float = _constant("worker cycles")
    float64_function: float = _constant("worker cycles")
    matrix_panel: float = _constant("tile cycles")
    matrix_float16: float = _rate("multiply-adds per tile cycle")
    matrix_float32: float = _rate("multiply-adds per tile cycle")


class ExchangeCosts(_Section):
    """The rates of links are for one link in one direction."""

    tile_rate: float = _rate("bytes per tile cycle")
    efficiency: float = _constant("share of tile_rate", ge=1e-3, le=1)
    local_copy_rate: float = _rate("bytes per tile cycle")
    latency: float = _constant("tile cycles")
    fragment: float = _constant("tile cycles")
    sync: float = _constant("tile cycles")
    global_sync: float = _constant("tile cycles")
    sync_per_ipu: float = _constant("tile cycles")
    link_rate: float = _constant("bytes per second", ge=1e3, le=1e24)
    pair_links: int = _constant("links", gt=0, le=1_000_000)
    rail_links: int = _constant("links", gt=0, le=1_000_000)
    link_fragment: float = _constant("bytes")
    link_latency: float = _constant("seconds", ge=0, le=1)
    hop_latency: float = _constant("seconds", ge=0, le=1)
    rack_ipus: int = _constant("IPUs", gt=0, le=1 << 16, multiple_of=2)
    gateway_rate: float = _constant("bytes per second", ge=1e3, le=1e24)
    gateway_latency: float = _constant("seconds", ge=0, le=1)
    host_rate: float = _constant("bytes per second", ge=1e3, le=1e24)
    host_latency: float = _constant("seconds", ge=0, le=1)
    remote_rate: float = _constant("bytes per second", ge=1e3, le=1e24)
    remote_latency: float = _constant("seconds", ge=0, le=1)
    # A file that lacks this key gives its rates for the whole machine.
    transfer_ipus: int | None = _constant("IPUs", default=None, gt=0, le=MAX_TILES)


class MemoryCosts(_Section):
    reserved: int = _constant("bytes")
    stack: int = _constant("bytes")
    control_code: int = _constant("bytes")
    instruction: int = _constant("bytes")
    argument: int = _constant("bytes")
    exchange_fragment: int = _constant("bytes")
    transfer_code: int = _constant("bytes")


class Machine(_Section):
    """A system of identical IPUs. Get one with `Machine.load`.

    `ipus` is None for a machine that has as many IPUs as a program's tiles need.
    """

    format: Literal[1] = 1
    name: str
    ipus: int | None = Field(default=None, gt=0, le=MAX_TILES)
    tiles_per_ipu: int = _constant("tiles", gt=0, le=MAX_TILES)
    workers: int = _constant("workers", gt=0, le=64)
    tile_bytes: int = _constant("bytes", gt=0, le=1 << 30)
    remote_bytes: int = _constant("bytes per IPU", ge=0, le=1 << 60)
    clock: float = _constant("Hz", ge=1e3, le=1e12)
    compute: ComputeCosts
    exchange: ExchangeCosts
    memory: MemoryCosts

    @classmethod
    def load(cls, source: "str | Path | Machine" = "gc200", **changes: Any) -> "Machine":
        """A preset or a machine file, with `changes` laid over it.

        >>> machine = ipu.Machine.load("bow", ipus=4)
        >>> machine.ipus * machine.tiles_per_ipu
        5888
        """
        if isinstance(source, Machine):
            if not changes:
                return source
            where, values = source.name, source.model_dump()
        else:
            where, values = str(source), _read(locate(source, "machines"), ())
        try:
            return cls.model_validate(_merge(values, _plain(changes, cls, where, "")))
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            hint = ' Give it, or start from a preset with "extends": "gc200".' if problem["type"] == "missing" else ""
            raise InputError(f"{where}: {key}: {problem['msg']}.{hint}") from None

    def ipus_for(self, tiles: int) -> int:
        """The number of IPUs that this many tiles take."""
        return -(-tiles // self.tiles_per_ipu)

    def holding(self, tiles: int) -> Self:
        """This machine with its number of IPUs settled, given the tiles that a program uses."""
        if not 1 <= tiles <= MAX_TILES:
            raise InputError(f"The number of tiles must be between 1 and {MAX_TILES:,}, not {tiles:,}.")
        if self.ipus is None:
            return self.model_copy(update={"ipus": self.ipus_for(tiles)})
        if self.ipus_for(tiles) > self.ipus:
            raise InputError(
                f"{tiles:,} tiles need {self.ipus_for(tiles)} IPUs, but machine '{self.name}' has {self.ipus}. "
                "Use fewer tiles, or a machine without a fixed size such as gc200."
            )
        return self


def _read(path: Path, seen: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in seen:
        raise InputError(f"{path}: 'extends' leads back to this file.")
    document = read_document(path)
    parent = document.pop("extends", None)
    values = {"name": as_unicode(path.stem)} | _plain(document, Machine, str(path), "")
    if parent is None:
        return values
    beside = path.parent / str(parent)
    try:
        base = beside if os.path.isfile(beside) else locate(str(parent), "machines")
    except InputError as error:
        raise InputError(f"{path}: in 'extends': {error}") from None
    return _merge(_read(base, (*seen, path.resolve())), values)


def _plain(document: dict[str, Any], model: type[BaseModel], where: str, prefix: str) -> dict[str, Any]:
    """Reduce each `{"value", "unit", "source"}` to its value, checking keys and units on the way."""
    values = {}
    for key, value in document.items():
        if is_ignored_key(key):
            continue
        if key not in model.model_fields:
            raise InputError(
                f"{where}: unknown key '{prefix}{key}'. Did you mean '{nearest(key, model.model_fields)}'?"
            )
        field = model.model_fields[key]
        if isinstance(value, dict) and isinstance(field.json_schema_extra, dict):
            unit = field.json_schema_extra["unit"]
            if value.get("unit", unit) != unit:
                raise InputError(f"{where}: '{prefix}{key}' must be given in {unit}, not in {value['unit']}.")
            value = value.get("value")
        elif isinstance(value, dict) and isinstance(field.annotation, type) and issubclass(field.annotation, _Section):
            value = _plain(value, field.annotation, where, f"{prefix}{key}.")
        values[key] = value
    return values


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if nested else value
    return merged
