"""What one run has to do: a compiled program, its data, and the host's ends of its channels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ipusim.compiler.executable import Executable
from ipusim.dsl.program import Channel
from ipusim.ir.program import Source, Variable

Data = np.ndarray | Source


@dataclass(frozen=True)
class Purpose:
    """What a library runs a program for, so that a checkpoint can outlive the way in which it does that.

    `fingerprint` stands for the user's problem, and must be the same in every release. `notes` are plain data, from
    which any later release can make sense of this program's results.
    """

    fingerprint: str
    notes: dict[str, Any]


@dataclass(frozen=True)
class Work:
    """`contents` has the initial data and the inputs. `given` lists the variables that the user's own code made.

    Work is `adopted` if it comes from the checkpoint of a release that traced another program. Its variables are then
    not those of the session's program.
    """

    executable: Executable
    contents: Mapping[Variable, Data]
    channels: Sequence[Channel]
    given: Sequence[Variable]
    notes: dict[str, Any] = field(default_factory=dict)
    adopted: bool = False
