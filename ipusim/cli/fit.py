"""`ipusim fit`."""

import json
import os
import shlex
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ipusim.cli import solve_options as shared
from ipusim.cli.problem_flags import Problem, with_problem_flags
from ipusim.cli.solve_options import option
from ipusim.errors import DoesNotFitError

if TYPE_CHECKING:
    from ipusim.options import Place
    from ipusim.report import Fit
    from ipusim.solvers.config import RunConfig

__all__ = ["register"]

_TENSORS_SHOWN = 15


def register(app: typer.Typer) -> None:
    app.command()(fit)


@with_problem_flags
def fit(
    config: shared.Config = None,
    *,
    problem: Problem,
    tiles: shared.Tiles = None,
    machine: shared.MachineName = "gc200",
    partition: shared.Partition = None,
    profile: Annotated[
        str | None, option("Output", "-d", "--profile", metavar="DIR", help="Save a record for `ipusim report`.")
    ] = None,
    as_json: Annotated[bool, option("Output", "--json", help="Print one JSON object.")] = False,
    plugins: shared.Plugins = None,
) -> None:
    """Show a solve's memory per tile and the fewest IPUs that hold it, without solving.

    Exit status: 0 it fits; 2 it does not, or bad input.
    """
    from ipusim import report
    from ipusim.runtime.records.folder import claim

    shared.load_plugins(plugins)
    settings = problem.laid_over(config)
    if profile:
        claim(profile)
    result = report.fit(None, None, settings, tiles=tiles, machine=machine, partition=partition, on_trial=_tell)
    print(json.dumps(_document(result), indent=2) if as_json else _text(result))
    sys.stdout.flush()
    if profile and result.record:
        result.record.save(profile)
    if not result.fits:
        raise typer.Exit(DoesNotFitError.exit_status)


def record_overflow(
    directory: "Place | None", config: "RunConfig", tiles: int | None, machine: str, partition: str | None
) -> None:
    """Give a solve that did not fit the record that `fit` would, if it was to keep one."""
    template = directory or config.profile_directory
    if not template:
        return
    from ipusim import report

    result = report.fit(None, None, config, tiles=tiles, machine=machine, partition=partition, search=False)
    if result.record and not result.fits:
        summary = result.record.summary
        path = os.fspath(template).replace("%tiles%", str(summary["tiles"])).replace("%matrix%", summary["problem"])
        result.record.save(path)
        print(f"`ipusim report {shlex.quote(path)}` shows what fills the tiles.", file=sys.stderr)


def _tell(ipus: int) -> None:
    from ipusim.report.wording import counted

    print(f"Trying {counted(ipus, 'IPU')}.", file=sys.stderr)


def _document(result: "Fit") -> dict[str, Any]:
    from ipusim.report import views

    document = {"format": 1, "fits": result.fits, "fewest_ipus": result.fewest_ipus, "refusal": result.refusal}
    document["partition_ipus"] = result.partition_ipus
    if not (record := result.record):
        return document
    document |= {key: record.summary[key] for key in ("tiles", "ipus", "peak_tile_bytes", "tile_bytes", "fullest_tile")}
    return document | {"overhead_bytes": views.overhead_bytes(record), "tensors": views.tensors(record)}


def _text(result: "Fit") -> str:
    from ipusim.report import text, views

    count = f"{result.fewest_ipus:,}" if result.fewest_ipus else "none found"
    if result.partition_ipus not in (None, result.fewest_ipus):
        count += f", or {result.partition_ipus:,} in a pod, whose partitions are powers of two"
    fewest = ("Fewest IPUs", count)
    if not (record := result.record):
        return f"{text.table([('Fits', 'no'), fewest], '<<')}\n\n{result.refusal}"
    peaks = record["tiles"]["peak_bytes"].to_numpy()
    room = record.summary["tile_bytes"]
    over = f"no: {(peaks > room).sum():,} of {len(peaks):,} tiles are over, by up to {peaks.max() - room:,} bytes"
    facts = [
        ("Fits", "yes" if result.fits else over),
        ("Problem", f"{views.title(record)} on {views.device(record)}"),
        ("Solver", views.method(record.summary["config"]) or "the first that `ipusim solve` would try"),
        ("Fullest tile", text.fullest_tile(record)),
        ("Mean tile", f"{peaks.mean():,.0f} bytes"),
        fewest,
    ]
    return f"{text.table(facts, '<<')}\n\n{text.memory(record, _TENSORS_SHOWN)}"
