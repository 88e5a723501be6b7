"""`ipusim scaling`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ipusim.cli import solve_options as shared
from ipusim.cli import studying
from ipusim.cli.problem_flags import Problem, with_problem_flags
from ipusim.cli.solve_options import option

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["register"]


def register(app: typer.Typer) -> None:
    app.command()(scaling)


@with_problem_flags
def scaling(
    configs: Annotated[list[str] | None, typer.Argument(help="JSON files or presets.", show_default="mpir")] = None,
    weak: Annotated[
        bool, option("Problem", "--weak/--strong", help="Grow the grid with the IPUs, or keep the problem as it is.")
    ] = False,
    *,
    problem: Problem,
    ipus: Annotated[
        list[str] | None, option("Device", metavar="N,N,...", help="Numbers of IPUs.", show_default="1,2,4,...,256")
    ] = None,
    machines: studying.Machines = None,
    directory: studying.Directory = None,
    picture: studying.Picture = None,
    as_json: studying.AsJson = False,
    solve_seconds: Annotated[
        float, option("Host", min=0, metavar="SECONDS", help="The time for all solves. Other sizes are only priced.")
    ] = 120,
    runtime: Annotated[shared.Runtime, option("Host", help="Where each solve runs.")] = shared.Runtime.auto,
    address: studying.Address = None,
    plugins: shared.Plugins = None,
) -> None:
    """Study a solver's strong or weak scaling over numbers of IPUs.

    With --weak, -p is the grid of one IPU. With no problem, the grid gives each tile of one IPU 8 × 8 × 8 cells.

    Exit status: 0 done, also if some sizes did not fit; 1 a solve failed; 2 bad input, or no size could be priced.
    """
    from ipusim import report
    from ipusim.report.sweeping import config_names

    shared.load_plugins(plugins)
    sources = configs or ["mpir"]
    settings = [problem.laid_over(each) for each in sources]
    counts = studying.counts(ipus, "--ipus", "1,4,16")
    outputs = studying.Outputs("scaling", directory, picture, as_json)
    told: set[str] = set()

    def on_result(table: "pa.Table") -> None:
        outputs.keep(table)
        for line in map(_progress, table.to_pylist()):
            if line not in told:
                print(line, file=sys.stderr)
                told.add(line)

    table = report.scaling(
        None,
        dict(zip(config_names(sources), settings, strict=True)),
        weak=weak,
        ipus=counts or None,
        machines=studying.machine_names(machines),
        solve_seconds=solve_seconds,
        runtime=runtime.value,
        address=address,
        on_result=on_result,
    )
    outputs.finish(table)


def _progress(row: dict[str, Any]) -> str:
    from ipusim.report.wording import counted, printable

    return printable(f"{row['config']} on {counted(row['ipus'], 'IPU')} of {row['machine']}: {row['reason']}")
