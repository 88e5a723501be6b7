"""`ipusim sweep`."""

import functools
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ipusim.cli import solve_options as shared
from ipusim.cli import studying
from ipusim.cli.problem_flags import Problem, with_problem_flags
from ipusim.cli.solve_options import option

if TYPE_CHECKING:
    import pyarrow as pa

    from ipusim.cluster.tasks import CarriedFile

__all__ = ["register"]


def register(app: typer.Typer) -> None:
    app.command()(sweep)


@with_problem_flags
def sweep(
    configs: Annotated[
        list[str] | None, typer.Argument(help="JSON files or presets.", show_default="chosen from the matrix")
    ] = None,
    *,
    problem: Problem,
    tiles: Annotated[
        list[str] | None, option("Device", "-t", "--tiles", metavar="N,N,...", help="Numbers of tiles. Repeatable.")
    ] = None,
    machines: studying.Machines = None,
    partition: shared.Partition = None,
    directory: studying.Directory = None,
    picture: studying.Picture = None,
    as_json: studying.AsJson = False,
    runtime: Annotated[
        shared.Runtime, option("Host", help="In parallel on Ray, or one by one in this process.")
    ] = shared.Runtime.auto,
    address: studying.Address = None,
    jobs: Annotated[int | None, option("Host", min=1, help="Solves at a time.", show_default="one per CPU")] = None,
    wait: Annotated[
        float | None,
        option("Host", min=0, metavar="SECONDS", help="Queue this long for a CPU or an autoscaler.", show_default="10"),
    ] = None,
    plugins: shared.Plugins = None,
) -> None:
    """Solve with every combination of configs, machines and tiles, and set the results side by side.

    Exit status: 0 done, also if some did not fit or converge; 1 a solve failed; 2 bad input, or none could run.
    """
    from ipusim import report
    from ipusim.cluster.tasks import CarriedFile
    from ipusim.report.sweeping import config_names

    shared.load_plugins(plugins)
    sources: list[Any] = configs or [None]
    override = {"partition": partition} if partition else {}
    settings = [problem.laid_over(each).model_copy(update=override) for each in sources]
    counts = studying.counts(tiles, "--tiles", "64,256,1472")
    models = studying.machine_names(machines)
    total = len(sources) * len(models) * max(len(counts), 1)
    outputs = studying.Outputs("sweep", directory, picture, as_json)

    def on_result(table: "pa.Table") -> None:
        print(f"{len(table)} of {total} done", file=sys.stderr)
        outputs.keep(table)

    table = report.sweep(
        None,
        None,
        dict(zip(config_names(sources), settings, strict=True)),
        tiles=counts or None,
        machines=models,
        runtime=runtime.value,
        address=address,
        jobs=jobs,
        wait=wait,
        setup=functools.partial(_load_carried, [CarriedFile.read(path) for path in plugins]) if plugins else None,
        on_result=on_result,
    )
    outputs.finish(table)


def _load_carried(plugins: list["CarriedFile"]) -> None:
    for plugin in plugins:
        with plugin.here() as path:
            shared.load_plugins([path])
