"""Generates the parts of the manual that come from other files. mkdocs.yml loads it."""

import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from typer.main import get_command
from typer.testing import CliRunner

from shiftgraph.cli.app import app

ROOT = Path(__file__).parent.parent
PAGE_BY_ROOT_FILE = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
COMMANDS_MARKER = "<!-- commands -->"
HELP_WIDTH = 88


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the README and the changelog as pages."""
    for file_name, page_name in PAGE_BY_ROOT_FILE.items():
        text = (ROOT / file_name).read_text("utf-8")
        content = re.sub(r'(\]\(|src=")docs/', r"\1", text)
        files.append(File.generated(config, page_name, content=content))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Point links at those two pages, and insert the command reference."""
    for file_name, page_name in PAGE_BY_ROOT_FILE.items():
        markdown = re.sub(rf"\]\((\.\./)?{re.escape(file_name)}", f"]({page_name}", markdown)
    if COMMANDS_MARKER in markdown:
        markdown = markdown.replace(COMMANDS_MARKER, render_command_reference())
    return markdown


def render_command_reference() -> str:
    """Return a section with the `--help` of each command."""
    sections = []
    for name in get_command(app).commands:
        result = CliRunner().invoke(
            app,
            [name, "--help"],
            prog_name="shiftgraph",
            terminal_width=HELP_WIDTH,
            catch_exceptions=False,
        )
        sections.append(f"## {name}\n\n```text\n{result.output}```\n")
    return "\n".join(sections)


class SplitSharedParameters(griffe.Extension):
    """Rewrites a docstring entry such as `data, domain: As for predict.` as one per parameter."""

    _SHARED_ENTRY = re.compile(r"^    (\w+(?:, \w+)+):(.*(?:\n        .*)*)", re.MULTILINE)

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        def split_entry(match: re.Match[str]) -> str:
            return "\n".join(f"    {name}:{match[2]}" for name in match[1].split(", "))

        if obj.docstring is not None:
            obj.docstring.value = self._SHARED_ENTRY.sub(split_entry, obj.docstring.value)
