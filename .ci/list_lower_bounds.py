"""Print pyproject.toml's lower bounds as exact pins, for use as pip constraints."""

import re
import tomllib
from itertools import chain
from pathlib import Path

if __name__ == "__main__":
    pyproject = Path(__file__).parent.parent / "pyproject.toml"
    project = tomllib.loads(pyproject.read_text(encoding="utf-8"))["project"]
    for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
        if match := re.fullmatch(r"([\w-]+)(?:\[.*\])?>=([\w.]+)", requirement):
            print(f"{match[1]}=={match[2]}")
