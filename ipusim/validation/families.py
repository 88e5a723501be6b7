"""For each family of cases: its parameters, and how its quantity follows from the estimate of its program."""

import math
import re
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, Field, ValidationError, model_validator

from ipusim.dsl import DType
from ipusim.errors import InputError
from ipusim.launch import Estimate, estimate
from ipusim.machine import Machine
from ipusim.validation import dense
from ipusim.validation.blur import blur_program
from ipusim.validation.cases import Case, first_problem
from ipusim.validation.heat import heat_program

_Count = Annotated[int, Field(gt=0, lt=1 << 31)]
_Float = Literal["float16", "float32"]
_FLOPS = {"TFLOP/s": 1e12, "GFLOP/s": 1e9}
_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6}
_CYCLES = {"cycles": 1.0}


class _Family(BaseModel):
    units: ClassVar[dict[str, float]]
    ipus: int = Field(default=1, gt=0, le=256)

    def quantity(self, machine: Machine) -> float:
        """In floating-point operations per second, seconds or cycles."""
        raise NotImplementedError

    def _require_room(self, machine: Machine, elements: int, dtype: str) -> None:
        """Refuses a case far too large before its halos or segments are planned."""
        needed, room = elements * DType(dtype).itemsize, self.ipus * machine.tiles_per_ipu * machine.tile_bytes
        if needed > room:
            raise InputError(f"its data alone takes {needed:,} bytes, but {self.ipus} x {machine.name} has {room:,}.")


class _Heat(_Family):
    units = _FLOPS
    grid: list[Annotated[int, Field(ge=3)]] = Field(min_length=2, max_length=3)
    steps: _Count
    dtype: Literal["float32"] = "float32"
    flops_per_point: _Count | None = None

    def quantity(self, machine: Machine) -> float:
        self._require_room(machine, math.prod(self.grid), self.dtype)
        seconds = estimate(heat_program(machine, self.ipus, self.grid, self.steps)[0]).device_seconds
        return math.prod(self.grid) * (self.flops_per_point or 2 * len(self.grid) + 2) * self.steps / seconds


class _Blur(_Family):
    units = _SECONDS
    width: _Count
    height: _Count
    channels: int = Field(default=4, gt=0, le=64)
    kernel: Literal["float", "float2", "half4"]
    sweeps: _Count

    @model_validator(mode="before")
    @classmethod
    def _read_image(cls, given: dict[str, object]) -> dict[str, object]:
        """The size may be given as "image": "WIDTHxHEIGHT"."""
        size = re.fullmatch(r"\s*(\d+)\s*[x×]\s*(\d+)\s*", str(given.get("image")))
        return {"width": size[1], "height": size[2]} | given if size else given

    def quantity(self, machine: Machine) -> float:
        dtype, shape = "float16" if self.kernel == "half4" else "float32", (self.height, self.width, self.channels)
        self._require_room(machine, math.prod(shape), dtype)
        program, _ = blur_program(machine, self.ipus, *shape, self.sweeps, DType(dtype), self.kernel != "float")
        return estimate(program).device_seconds


class _Add(_Family):
    units = _CYCLES
    elements_per_tile: _Count
    dtype: _Float = "float32"

    def quantity(self, machine: Machine) -> float:
        return estimate(dense.add_program(machine, self.elements_per_tile, DType(self.dtype))).compute_cycles


class _Amp(_Family):
    units = _FLOPS
    N: _Count
    tiles: _Count
    dtype: _Float = "float16"
    partials: _Float = "float16"

    def quantity(self, machine: Machine) -> float:
        program = dense.amp_program(machine, self.tiles, self.N, DType(self.dtype), DType(self.partials))
        return 2 * self.tiles * self.N * dense.AMP_SIDE**2 * machine.clock / estimate(program).compute_cycles


class _Matmul(_Family):
    units = _FLOPS
    m: _Count
    k: _Count
    n: _Count
    dtype: _Float

    def quantity(self, machine: Machine) -> float:
        self._require_room(machine, self.m * self.k + self.k * self.n + self.m * self.n, self.dtype)
        program = dense.matmul_program(machine, self.ipus, self.m, self.k, self.n, DType(self.dtype))
        return 2 * self.m * self.k * self.n / estimate(program).device_seconds


class _Matvec(_Family):
    units = _CYCLES
    ipus: Literal[1] = 1
    rows: _Count
    cols: _Count
    column_split: _Count
    dtype: _Float = "float32"

    def _estimate(self, machine: Machine) -> Estimate:
        self._require_room(machine, self.rows * (self.cols + 4 * self.column_split), self.dtype)
        return estimate(dense.matvec_program(machine, self.rows, self.cols, self.column_split, DType(self.dtype)))


class _MatvecCompute(_Matvec):
    def quantity(self, machine: Machine) -> float:
        return float(self._estimate(machine).tile_cycles.mean())


class _MatvecExchange(_Matvec):
    def quantity(self, machine: Machine) -> float:
        return self._estimate(machine).exchange_cycles


_FAMILIES: dict[str, type[_Family]] = {
    "heat2d": _Heat,
    "heat3d": _Heat,
    "blur-strong": _Blur,
    "blur-weak": _Blur,
    "add": _Add,
    "amp": _Amp,
    "matmul": _Matmul,
    "matvec-hw-compute": _MatvecCompute,
    "matvec-hw-exchange": _MatvecExchange,
}
FAMILY_NAMES = tuple(_FAMILIES)


def is_covered(case: Case) -> bool:
    """Whether the case is of a known family, and was measured at first hand."""
    return _family(case) is not None and case.parameters.get("evidence", "measured") == "measured"


def predict(case: Case, machine: Machine | None = None) -> float:
    """The model's value for a case, in the case's unit, on the machine that it names unless another is given."""
    family = _family(case)
    if family is None:
        raise InputError(f"its id starts with none of {', '.join(_FAMILIES)}.")
    if case.unit not in family.units:
        raise InputError(f"its unit must be {' or '.join(family.units)}, not '{case.unit}'.")
    stated = re.match(r"\s*(\d+)\s*x", case.machine)
    try:
        workload = family.model_validate(({"ipus": int(stated[1])} if stated else {}) | case.parameters)
    except ValidationError as error:
        raise InputError(f"parameters: {first_problem(error)}") from None
    return workload.quantity(machine or case.hardware()) / family.units[case.unit]


def _family(case: Case) -> type[_Family] | None:
    return next((family for name, family in _FAMILIES.items() if f"{case.id}-".startswith(f"{name}-")), None)
