"""How surface/ and stored/ were made: by `python -m release.writing`, with release 0.1.0 (a30af7c) installed.

Never write them again. Checkpoints hold the names of source files, so this ran from a copy in /opt/ipusim.
"""

import inspect
import json
import lzma
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
from release import describing
from release.command import ipusim
from release.problems import PROGRAM_INPUTS, SOLVES, STORED, running_totals

import ipusim as ipu

# Late enough that a refinement has finished a step, so that its iterate is no longer the first guess.
INTERRUPTED_AT = 0.65


def write_surface():
    for part, describe in describing.PARTS.items():
        entries = describe()
        if part == "python":
            entries |= spelt_out_options()
        lines = [f"{name}: {description}\n" for name, description in entries.items()]
        (describing.SURFACE / f"{part}.txt").write_text("".join(lines))


def spelt_out_options():
    """The signatures that end in `**options`, with the keywords that they really take in its place."""
    solvers = ipu.solvers
    of_session = keywords(ipu.Session)
    of_solver = keywords(solvers.PreparedSolver) | of_session
    del of_solver["reusable"]
    takers = {
        "ipusim.run": (ipu.run, of_session),
        "ipusim.solve": (ipu.solve, of_solver),
        "ipusim.solvers.solve": (solvers.solve, of_solver),
        "ipusim.solvers.prepare": (solvers.prepare, of_solver),
        "ipusim.solvers.build_program": (solvers.build_program, of_solver),
        "ipusim.solvers.PreparedSolver": (solvers.PreparedSolver, of_solver),
    }
    entries = {}
    for name, (function, options) in takers.items():
        parameters = dict(inspect.signature(function).parameters) | options
        del parameters["options"]
        entries[name] = describing.signature_text(inspect.Signature(list(parameters.values())))
    return entries


def keywords(function):
    parameters = inspect.signature(function).parameters
    return {name: each for name, each in parameters.items() if each.kind == each.KEYWORD_ONLY}


def write_program_checkpoint(folder):
    half = ipu.run(running_totals(), PROGRAM_INPUTS).supersteps // 2
    with ipu.Session(running_totals(), checkpoint=folder, checkpoint_every=0) as session:
        session.start(PROGRAM_INPUTS)
        session.step(half)
    store_checkpoint("program", folder)


def write_solve_checkpoint(name, folder):
    problem = SOLVES[name]
    whole = problem.run()
    np.savez(STORED / f"{name}.npz", x=whole.x, supersteps=whole.supersteps)
    supersteps = int(INTERRUPTED_AT * whole.supersteps)
    started = []
    finish = ipu.Session.finish

    def interrupted(session):
        if not started:
            return finish(session)
        session.step(supersteps)
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt), mock.patch.object(ipu.Session, "finish", interrupted):
        problem.run(lambda: started.append(True), checkpoint=folder, checkpoint_every=0)
    store_checkpoint(name, folder)


def store_checkpoint(name, folder):
    """Packing the whole archive shrinks its hundreds of tiny members, and keeps its every byte."""
    content = (folder / "checkpoint.zip").read_bytes()
    (STORED / f"{name}.zip.xz").write_bytes(lzma.compress(content))


def write_documents(folder):
    ipusim("solve", "mpir", "-p", "4,4,4", "-t", "2", "-d", STORED / "record")
    ipusim("sweep", "mpir", "mpir-cg", "-p", "4,4,4", "-t", "2,4", "--runtime", "inline", "-d", folder)
    shutil.copyfile(folder / "sweep.parquet", STORED / "sweep.parquet")
    machine = ipu.Machine.load("gc200", name="fast", clock=2e9, exchange={"link_rate": 64e9})
    (STORED / "machine.json").write_text(machine.model_dump_json(indent=2) + "\n")
    config = SOLVES["automatic"].run().config
    (STORED / "config.json").write_text(json.dumps(config, indent=2) + "\n")


if __name__ == "__main__":
    write_surface()
    with tempfile.TemporaryDirectory() as temporary:
        write_documents(Path(temporary, "documents"))
        write_program_checkpoint(Path(temporary, "program"))
        for name in SOLVES:
            write_solve_checkpoint(name, Path(temporary, name))
