"""For each family of cases: its parameters, its program, and how its quantity follows from that program's cost."""

import math
import re
from collections.abc import Callable
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from ipusim.compiler.costs.work import RESOURCES
from ipusim.dsl import DType, Program
from ipusim.errors import InputError
from ipusim.ir.code import Style
from ipusim.launch import Estimate, estimate, run
from ipusim.machine import Machine
from ipusim.validation import dense, library, loops, stencils
from ipusim.validation.blur import blur_program
from ipusim.validation.convolution import convolution_program

_Count = Annotated[int, Field(gt=0, lt=1 << 31)]
_Tiles = Annotated[int, Field(gt=0, le=1 << 16)]
_Float = Literal["float16", "float32"]
_FLOPS = {"TFLOP/s": 1e12, "GFLOP/s": 1e9}
_BANDWIDTHS = {"TB/s": 1e12, "GB/s": 1e9, "MB/s": 1e6}
_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6}
_CYCLES = {"cycles": 1.0}
_ON_CHIP_EXCHANGE = ("latency", "tile_rate", "local_copy_rate", "fragment")
# Reductions along axes are planned element by element on the host.
_MOST_REDUCED = 1 << 26


class Cost(NamedTuple):
    """The cycles that a case measures, and what they are charged for."""

    cycles: float
    charges: dict[str, float]


def _whole(program: Program) -> Cost:
    found = estimate(program)
    return Cost(found.cycles, found.range.charges)


def _compute_only(program: Program) -> Cost:
    found = estimate(program)
    return _part(found, found.compute_cycles, RESOURCES)


def _part(found: Estimate, cycles: float, kept: tuple[str, ...]) -> Cost:
    return Cost(cycles, {name: amount for name, amount in found.range.charges.items() if name in kept})


class Family(BaseModel):
    """A case's parameters. A quantity in one of the `rates` is `amount()` divided by the time."""

    times: ClassVar[dict[str, float]] = _CYCLES
    rates: ClassVar[dict[str, float]] = {}
    ipus: int = Field(default=1, gt=0, le=256)

    def cost(self, machine: Machine) -> Cost:
        raise NotImplementedError

    def amount(self) -> float:
        """Floating-point operations or bytes."""
        raise NotImplementedError

    def _require_room(self, machine: Machine, elements: int, dtype: str) -> None:
        """Refuses a case far too large before its halos or segments are planned."""
        needed, room = elements * DType(dtype).itemsize, self.ipus * machine.tiles_per_ipu * machine.tile_bytes
        if needed > room:
            raise InputError(f"its data alone takes {needed:,} bytes, but {self.ipus} x {machine.name} has {room:,}.")


class Heat(Family):
    times = _SECONDS
    rates = _FLOPS
    stencil: ClassVar[stencils.Stencil] = stencils.HEAT
    style: ClassVar[Style] = "vectors"
    grid: list[Annotated[int, Field(ge=3)]] = Field(min_length=2, max_length=3)
    steps: _Count
    dtype: Literal["float32"] = "float32"
    flops_per_point: _Count | None = None

    def cost(self, machine: Machine) -> Cost:
        self._require_room(machine, math.prod(self.grid), self.dtype)
        program, _ = stencils.stencil_program(machine, self.ipus, self.grid, self.steps, self.stencil, self.style)
        return _whole(program)

    def amount(self) -> float:
        return math.prod(self.grid) * (self.flops_per_point or 2 * len(self.grid) + 2) * self.steps


class PlainHeat(Heat):
    style = "plain"


class Diffusion(PlainHeat):
    rates = {}
    stencil = stencils.DIFFUSION
    halo: Literal[2] = 2


class AlievPanfilov(PlainHeat):
    stencil = stencils.ALIEV_PANFILOV
    flops_per_point: _Count | None = 28


class _Image(Family):
    times = _SECONDS
    width: _Count
    height: _Count
    channels: int = Field(default=4, gt=0, le=64)
    sweeps: _Count

    @model_validator(mode="before")
    @classmethod
    def _read_image(cls, given: dict[str, object]) -> dict[str, object]:
        """The size may be given as "image": "WIDTHxHEIGHT"."""
        size = re.fullmatch(r"\s*(\d+)\s*[x×]\s*(\d+)\s*", str(given.get("image")))
        return {"width": size[1], "height": size[2]} | given if size else given

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels


class Blur(_Image):
    kernel: Literal["float", "float2", "half4"]

    def cost(self, machine: Machine) -> Cost:
        dtype = "float16" if self.kernel == "half4" else "float32"
        self._require_room(machine, math.prod(self.shape), dtype)
        program, _ = blur_program(machine, self.ipus, *self.shape, self.sweeps, DType(dtype), self.kernel != "float")
        return _whole(program)


class ConvolutionBlur(_Image):
    dtype: _Float

    def cost(self, machine: Machine) -> Cost:
        self._require_room(machine, math.prod(self.shape), self.dtype)
        program, _ = convolution_program(machine, self.ipus, *self.shape, self.sweeps, DType(self.dtype))
        return _whole(program)


class Pi(Family):
    tiles: _Tiles = 1
    passes_per_tile: _Count
    unroll: int = Field(default=1, gt=0, le=256)
    dtype: Literal["float32"] = "float32"

    def cost(self, machine: Machine) -> Cost:
        return _compute_only(loops.pi_program(machine, self.tiles, self.passes_per_tile, self.unroll))


class Add(Family):
    elements_per_tile: _Count
    dtype: _Float = "float32"

    def cost(self, machine: Machine) -> Cost:
        return _compute_only(loops.add_program(machine, self.elements_per_tile, DType(self.dtype)))


class ScaledAdd(Add):
    def cost(self, machine: Machine) -> Cost:
        return _compute_only(loops.scaled_add_program(machine, self.elements_per_tile, DType(self.dtype)))


class Rotation(Add):
    def cost(self, machine: Machine) -> Cost:
        return _compute_only(loops.rotation_program(machine, self.elements_per_tile, DType(self.dtype)))


class Triad(Family):
    times = _SECONDS
    rates = _BANDWIDTHS
    elements: _Count
    repeats: _Count
    dtype: _Float = "float32"

    def cost(self, machine: Machine) -> Cost:
        return _whole(loops.triad_program(machine, self.ipus, self.elements, self.repeats, DType(self.dtype)))

    def amount(self) -> float:
        return 3 * self.elements * DType(self.dtype).itemsize * self.repeats


class Amp(Family):
    rates = _FLOPS
    N: _Count
    tiles: _Count
    dtype: _Float = "float16"
    partials: _Float = "float16"

    def cost(self, machine: Machine) -> Cost:
        return _compute_only(dense.amp_program(machine, self.tiles, self.N, DType(self.dtype), DType(self.partials)))

    def amount(self) -> float:
        return 2 * self.tiles * self.N * dense.AMP_SIDE**2


class _Product(Family):
    times = _CYCLES | _SECONDS
    rates = _FLOPS
    m: _Count
    k: _Count
    n: _Count
    dtype: _Float

    def amount(self) -> float:
        return 2 * self.m * self.k * self.n


class Matmul(_Product):
    """Partial sums have the operands' type, unless the case says otherwise."""

    build: ClassVar[Callable[..., Program]] = staticmethod(library.matmul_program)
    partials: _Float | None = None

    def cost(self, machine: Machine) -> Cost:
        self._require_room(machine, self.m * self.k + self.k * self.n + self.m * self.n, self.dtype)
        types = (DType(self.dtype), DType(self.partials or self.dtype))
        return _whole(type(self).build(machine, self.ipus, self.m, self.k, self.n, *types))


class Gemm(Matmul):
    build = staticmethod(library.gemm_program)


class StaticSparse(_Product):
    dynamic: ClassVar[bool] = False
    ipus: Literal[1] = 1
    block: _Count = 1
    density: float = Field(gt=0, le=1)

    @model_validator(mode="after")
    def _has_whole_blocks(self) -> Self:
        if self.m % self.block or self.k % self.block:
            raise ValueError("m and k must be multiples of block")
        return self

    def cost(self, machine: Machine) -> Cost:
        self._require_room(machine, int(self.m * self.k * self.density) + (self.k + self.m) * self.n, self.dtype)
        matrix = library.random_blocks(self.m, self.k, self.block, self.density)
        program, inputs = library.sparse_program(machine, matrix, self.n, DType(self.dtype), self.dynamic)
        if not self.dynamic:
            return _whole(program)
        return _by_running(program, inputs | {"x": np.zeros((self.k, self.n), self.dtype)})

    def amount(self) -> float:
        return super().amount() * self.density


class DynamicSparse(StaticSparse):
    dynamic = True


def _by_running(program: Program, inputs: dict[str, np.ndarray]) -> Cost:
    """For a program whose loops depend on its data."""
    result = run(program, inputs, runtime="inline")
    return Cost(result.cycles, result.range.charges)


class _Matvec(Family):
    ipus: Literal[1] = 1
    rows: _Count
    cols: _Count
    column_split: _Count
    dtype: _Float = "float32"

    def _estimate(self, machine: Machine) -> Estimate:
        self._require_room(machine, self.rows * (self.cols + 4 * self.column_split), self.dtype)
        return estimate(dense.matvec_program(machine, self.rows, self.cols, self.column_split, DType(self.dtype)))


class MatvecCompute(_Matvec):
    def cost(self, machine: Machine) -> Cost:
        found = self._estimate(machine)
        return _part(found, float(found.tile_cycles.mean()), RESOURCES)


class MatvecExchange(_Matvec):
    def cost(self, machine: Machine) -> Cost:
        found = self._estimate(machine)
        return _part(found, found.exchange_cycles, _ON_CHIP_EXCHANGE)


class Reduction(Family):
    shape: list[_Count] = Field(min_length=1, max_length=8)
    axes: list[int]
    dtype: _Float
    operation: Literal["add", "max", "square_add"]
    tiles: _Tiles | None = None

    def cost(self, machine: Machine) -> Cost:
        if math.prod(self.shape) > _MOST_REDUCED:
            raise InputError(f"a reduction may have at most {_MOST_REDUCED:,} elements.")
        tiles = self.tiles or machine.tiles_per_ipu
        return _whole(
            library.reduction_program(machine, tiles, self.shape, self.axes, DType(self.dtype), self.operation)
        )


class Cholesky(Family):
    batch: _Count
    n: _Count
    block: _Count
    lower: bool = True
    dtype: _Float

    def cost(self, machine: Machine) -> Cost:
        self._require_room(machine, self.batch * self.n**2, self.dtype)
        program = library.cholesky_program(machine, self.batch, self.n, self.block, self.lower, DType(self.dtype))
        return _by_running(program, {"a": np.tile(np.eye(self.n, dtype=self.dtype), (self.batch, 1, 1))})


class Embedding(Family):
    shape: tuple[_Count, _Count]
    indices: _Count
    dtype: _Float

    def cost(self, machine: Machine) -> Cost:
        self._require_room(machine, (self.shape[0] + self.indices) * self.shape[1], self.dtype)
        program = library.embedding_program(machine, self.shape, self.indices, DType(self.dtype))
        return _by_running(program, {"table": np.zeros(self.shape, self.dtype)})
