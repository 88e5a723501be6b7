"""The options of a solve: those of any run, and a few of its own."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from ipusim.machine import Machine
from ipusim.options import About, Place, RunOptions
from ipusim.runtime.stages import StageListener

from ..methods.logs import Observer


class SolveOptions(RunOptions, total=False):
    """The keywords of `solve`, `prepare` and `build_program`."""

    tiles: Annotated[int | None, About(None, "The number of tiles. By default, as many as the matrix needs.")]
    machine: Annotated[Machine | str | Path, About("gc200", "The simulated machine: a preset, a file or a `Machine`.")]
    partition: Annotated[
        Place | ArrayLike | None,
        About(None, "fast, fast-weighted, metis, metis-weighted, blocks, or each row's tile as an array or a file."),
    ]
    read_as: Annotated[
        str | None, About(None, 'Words that settle how an ambiguous file is read, such as "dense,decimal-comma".')
    ]
    block_size: Annotated[int | None, About(None, "Unknowns at each node, numbered node by node. By default detected.")]
    near_null_space: Annotated[
        Place | ArrayLike | None,
        About(None, "For multigrid, an (n, k) array or file of vectors that A nearly annihilates: rigid-body modes."),
    ]
    null_space: Annotated[
        Place | ArrayLike | None,
        About(None, '"constant", or an (n, k) array or file of null vectors. They are projected out of b and x.'),
    ]
    fields: Annotated[Place | ArrayLike | None, About(None, "Each row's field, counting from 0: an array or a file.")]
    rtol: Annotated[float | None, About(None, "Stop at this norm of the residual relative to b, whatever the config.")]
    atol: Annotated[float | None, About(None, "Stop at this norm of the residual, whatever the config.")]
    maxiter: Annotated[int | None, About(None, "The most iterations of the outermost solver, whatever the config.")]
    callback: Annotated[
        Callable[[np.ndarray], object] | None,
        About(None, "Called with x after each iteration of the outermost solver."),
    ]
    fetch: Annotated[
        bool | None,
        About(None, "Whether the spmv benchmark brings its product back. By default only one of up to 2^22 rows."),
    ]
    on_note: Annotated[
        Callable[[str], None] | None,
        About(None, "Called with a line of text for each choice that is made when there is no config."),
    ]
    on_stage: Annotated[
        StageListener | None,
        About(
            None,
            "Called with a stage's name, its finished blocks and all its blocks, as a large set-up goes.",
        ),
    ]
    on_iteration: Annotated[
        Observer | None,
        About(None, "Called with a solver's path, its iteration and its relative residual, as the solve goes."),
    ]
