"""How an ILU(0) BiCGStab iteration scales with tile groups and with rows."""

import contextlib
import json
import tempfile
from pathlib import Path

from measuring import iteration_timer, medians, show, solve_process

from ipusim.solvers import Poisson

CONFIG = {"type": "PBiCGStab", "maxIterations": 10, "preconditioner": {"type": "ILU"}}


def main() -> None:
    small, large = Poisson(100, 100, 100), Poisson(200, 200, 250)
    cases = {"1": (small, 1472, 1), "2": (small, 1472, 2), "4": (small, 1472, 4), "large": (large, 14720, 2)}
    with contextlib.ExitStack() as stack:
        seconds = medians({name: stack.enter_context(iteration_timer(*case)) for name, case in cases.items()})
    show("1 group", seconds["1"], seconds["2"], "ms", "2 groups", "at least 1.7")
    show("4 groups", seconds["4"], seconds["2"], "ms", "2 groups", "1.5")
    show("10^7 rows", seconds["large"], seconds["2"], "ms", "10^6 rows", "12")
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        config.write_text(json.dumps(CONFIG))
        memory = [
            solve_process(str(config), "-p", str(grid), "-t", str(tiles), "--runtime", "inline")["total"]
            for grid, tiles, _ in (cases["large"], cases["2"])
        ]
    show("Memory of 10^7 rows", memory[0], memory[1], "GiB", "10^6 rows", "11")


if __name__ == "__main__":
    main()
