"""Print each requirement of ipusim pinned to its lowest version. One that has none is an error."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    floor = re.match(r"(?P<name>[\w.\[\]-]+)>=(?P<version>[\d.]+)", requirement)
    if floor is None:
        sys.exit(f"pyproject.toml: '{requirement}' has no lowest version. Give it one with >=.")
    print(f"{floor['name']}=={floor['version']}")
