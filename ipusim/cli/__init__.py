"""The `ipusim` command. Each module here registers its commands, and imports the rest only when one runs."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from ipusim import __version__
from ipusim.cli import doctor, dump, fit, jobs, report, reprice, scaling, schema, solve, sweep, validate
from ipusim.errors import IpusimError

__all__ = ["main"]


def build_app() -> typer.Typer:
    # Collecting garbage on the way out would take a seventh of a small solve's time.
    atexit.register(gc.freeze)
    # Importing and tracing make many objects that live on, and searching them for garbage takes a tenth of that time.
    gc.set_threshold(50_000)
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    for commands in (solve, report, fit, dump, sweep, scaling, reprice, schema, jobs, doctor, validate):
        commands.register(app)
    return app


def main() -> None:
    try:
        build_app()(prog_name="ipusim")
    except IpusimError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: this host ran out of memory. Use a smaller problem, or a cluster (--address).")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"ipusim {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Simulate Graphcore IPU systems."""
