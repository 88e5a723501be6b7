"""Finds a case's family, and sets its prediction beside its measurement."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import ValidationError

from ipusim.compiler.costs.ranges import factors_of
from ipusim.errors import InputError
from ipusim.machine import Machine
from ipusim.validation import families
from ipusim.validation.cases import Case, first_problem


class _Entry(NamedTuple):
    """Cases whose id starts with a match of `ids` are built by `workload`, and reported under `family`."""

    ids: str
    workload: type[families.Family]
    family: str


_HARDWARE = (
    _Entry("pi", families.Pi, "pi"),
    _Entry("heatsimple[23]d|heat[23]d.*-simple", families.PlainHeat, "plain stencils"),
    _Entry("diffusion13", families.Diffusion, "plain stencils"),
    _Entry("aliev-panfilov", families.AlievPanfilov, "plain stencils"),
    _Entry("heat[23]d", families.Heat, "tuned stencils"),
    _Entry("blur-(strong|weak)", families.Blur, "blur"),
    _Entry("convblur", families.ConvolutionBlur, "convolution"),
    _Entry("add", families.Add, "vector updates"),
    _Entry("scaledadd|axpy", families.ScaledAdd, "vector updates"),
    _Entry("rotation", families.Rotation, "vector updates"),
    _Entry("triad", families.Triad, "vector updates"),
    _Entry("amp", families.Amp, "matrix unit"),
    _Entry("matmul", families.Matmul, "dense matmul"),
    _Entry("popsparse-static", families.StaticSparse, "sparse matmul"),
    _Entry("popsparse-dynamic", families.DynamicSparse, "sparse matmul"),
    _Entry("matvec-hw-compute", families.MatvecCompute, "matvec"),
    _Entry("matvec-hw-exchange", families.MatvecExchange, "matvec"),
)
_ESTIMATES = (
    _Entry("poplibs-.*reduce.*", families.Reduction, "reduction"),
    _Entry("poplibs-.*gemm.*", families.Gemm, "gemm"),
    _Entry("poplibs-.*cholesky.*", families.Cholesky, "cholesky"),
    _Entry("poplibs-.*embedding.*", families.Embedding, "embedding"),
)

_FIRST_HAND = ("measured", "measured, read from a plot")
_WITHOUT_A_PROGRAM = {
    "blur-phase": "one phase of a run whose total is a case; Poplar's profile draws other lines between phases",
    "babelstream": "timed on the host around one short launch, and the model has no price for launching a program",
    "popsparse-speedup": "a ratio of the best of several batch sizes, which the source does not list",
    "matvec-hw-(total|host|sync)": "mostly the loading of inputs from the host, which the model does not price",
}


@dataclass(frozen=True)
class Comparison:
    """A case's `predicted` value and its range from `low` to `high`, all in `unit`.

    `hardware` is False where `measured` is only PopLibs' own estimate. `charges` has the cycles behind the prediction.
    """

    id: str
    family: str
    hardware: bool
    measured: float
    predicted: float
    low: float
    high: float
    unit: str
    charges: dict[str, float] = field(repr=False, compare=False)

    @property
    def error(self) -> float | None:
        return self.predicted / self.measured - 1 if self.measured else None

    def summary(self) -> dict[str, Any]:
        """For JSON."""
        return {"id": self.id, "error": self.error} | vars(self)


def family_of(case: Case) -> str | None:
    entry = _entry_of(case)
    return entry.family if entry else None


def why_left_out(case: Case) -> str | None:
    """The reason why the validation makes no prediction for a case, or None if it does make one."""
    entry = _entry_of(case)
    evidence = case.parameters.get("evidence", "measured")
    if entry in _ESTIMATES:
        return None
    if evidence not in _FIRST_HAND:
        return f"not a first-hand measurement, but {evidence!r}"
    if entry is None:
        reasons = (reason for ids, reason in _WITHOUT_A_PROGRAM.items() if _starts_with(ids, case))
        return next(reasons, "its id starts with the name of no known workload")
    return None


def is_covered(case: Case) -> bool:
    """Whether the case is of a known family, and was measured on hardware at first hand."""
    return why_left_out(case) is None and _entry_of(case) in _HARDWARE


def predict(case: Case, machine: Machine | None = None) -> float:
    """The model's value for a case, in the case's unit, on the machine that it names unless another is given."""
    return compare(case, machine).predicted


def compare(case: Case, machine: Machine | None = None) -> Comparison:
    """`predict`, with a range, and beside the measurement."""
    entry = _entry_of(case)
    if entry is None:
        raise InputError("its id starts with the name of no known workload. docs/cost-model.md lists them.")
    units = entry.workload.rates | entry.workload.times
    if case.unit not in units:
        raise InputError(f"its unit must be {' or '.join(units)}, not '{case.unit}'.")
    stated = re.match(r"\s*(\d+)\s*x", case.machine)
    try:
        workload = entry.workload.model_validate(({"ipus": int(stated[1])} if stated else {}) | case.parameters)
    except ValidationError as error:
        raise InputError(f"parameters: {first_problem(error)}") from None

    machine = machine or case.hardware()
    cost = workload.cost(machine)

    def in_unit(cycles: float) -> float:
        if case.unit == "cycles":
            return cycles
        seconds = cycles / machine.clock
        quantity = workload.amount() / seconds if case.unit in workload.rates else seconds
        return quantity / units[case.unit]

    low, high = sorted(in_unit(cost.cycles * factor) for factor in factors_of(cost.charges))
    is_hardware = entry in _HARDWARE
    return Comparison(
        case.id, entry.family, is_hardware, case.value, in_unit(cost.cycles), low, high, case.unit, cost.charges
    )


def _entry_of(case: Case) -> _Entry | None:
    return next((entry for entry in _HARDWARE + _ESTIMATES if _starts_with(entry.ids, case)), None)


def _starts_with(ids: str, case: Case) -> bool:
    return re.match(f"(?:{ids})-", f"{case.id}-") is not None
