"""Library messages name Python parameters, which only the command rewrites as options."""

import ast
import re
from pathlib import Path

import shiftgraph

PACKAGE_DIRECTORY = Path(shiftgraph.__file__).parent
# A flag in a complete shell command, such as `pip install --upgrade x`, is correct anywhere.
SHELL_COMMAND = re.compile(r"\b(shiftgraph|pip) [a-z][^`\n]*")


def iterate_library_strings():
    """Yield (location, text) for each string literal outside `cli` that is not a docstring."""
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        relative_path = path.relative_to(PACKAGE_DIRECTORY)
        if relative_path.parts[0] == "cli":
            continue
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            is_string = isinstance(node, ast.Constant) and isinstance(node.value, str)
            if is_string and node not in docstrings:
                yield f"{relative_path}:{node.lineno}", node.value


def test_library_strings_contain_no_command_line_flag():
    locations = [
        location
        for location, text in iterate_library_strings()
        if re.search(r"(?<![\w-])--[a-z]", SHELL_COMMAND.sub("", text))
    ]
    assert locations == []
