"""`ipusim schema`."""

import json

import typer

from ipusim.cli.solve_options import Plugins, load_plugins

__all__ = ["register"]


def register(app: typer.Typer) -> None:
    app.command()(schema)


def schema(plugins: Plugins = None) -> None:
    """Print the JSON Schema of solver configs."""
    from ipusim.solvers import config_schema

    load_plugins(plugins)
    print(json.dumps(config_schema(), indent=2))
