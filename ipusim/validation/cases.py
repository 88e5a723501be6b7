"""The file of measurements: a JSON list of cases."""

import functools
import json
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ipusim.errors import InputError
from ipusim.machine import Machine

MAX_FILE_BYTES = 1 << 24
MEASUREMENTS = Path(__file__).with_name("measurements.json")
ESTIMATES = Path(__file__).with_name("poplibs-estimates.json")


class Case(BaseModel):
    """One measurement. Its `id` starts with the name of its family, and `machine` reads like "4x GC200, 1.33 GHz"."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    id: str
    machine: str
    parameters: dict[str, Any] = Field(default_factory=dict)
    value: float
    unit: str

    def hardware(self) -> Machine:
        """The preset that `machine` names, at the clock that it states.

        "Mk2-class" leaves the chip open. With no clock it is taken for a Bow, which PopSparse's authors name elsewhere.
        """
        chip = re.search(r"\b(gc200|gc2|bow|mk2)\b", self.machine.lower())
        clock = re.search(r"(\d+(?:\.\d+)?) *GHz", self.machine)
        if chip is None:
            raise InputError(f"machine '{self.machine}' names none of GC2, GC200, Bow and Mk2.")
        preset = chip[1] if chip[1] != "mk2" else "gc200" if clock else "bow"
        return Machine.load(_preset(preset), clock=float(clock[1]) * 1e9) if clock else _preset(preset)


@functools.cache
def _preset(name: str) -> Machine:
    return Machine.load(name)


def read_cases(path: str | Path = MEASUREMENTS) -> list[Case]:
    """The cases of a file, or else the published measurements that come with ipusim."""
    try:
        with open(path, "rb") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than {MAX_FILE_BYTES:,} bytes, so hardly a list of measurements.")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}.") from None
    if not isinstance(document, list):
        raise InputError(f"{path}: expected a JSON list of cases in square brackets.")
    cases = []
    for number, entry in enumerate(document, 1):
        try:
            cases.append(Case.model_validate(entry))
        except ValidationError as error:
            raise InputError(f"{path}: case {number}: {first_problem(error)}") from None
    return cases


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return ": ".join([*map(str, problem["loc"]), problem["msg"]]) + "."
