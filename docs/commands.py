"""A hook for MkDocs, which puts the help of every command into the manual."""

from typer.main import get_command
from typer.testing import CliRunner

from mldcbp.cli import app

MARK = "<!-- commands -->"


def describe_commands() -> str:
    """Give each command a heading, followed by its help."""
    runner = CliRunner()
    parts = []
    for name in get_command(app).commands:
        printed = runner.invoke(app, [name, "--help"], prog_name="mldcbp", terminal_width=100)
        parts.append(f"### {name}\n\n```text\n{printed.output}```\n")
    return "\n".join(parts)


def on_page_markdown(markdown: str, **_: object) -> str:
    """Replace the mark on a page."""
    return markdown.replace(MARK, describe_commands()) if MARK in markdown else markdown
